"""Containers as people start them: with some of the options, and with a project from the host."""

import re
import subprocess

import pytest
from conftest import docker, named_options

SETUP = "stockade setup --tier landlock && "


def security(*left_out):
    found = [each for each in named_options("root") if each.endswith("=unconfined") and not each.startswith(left_out)]
    return [f"--security-opt={each}" for each in found]


def run(script, *options):
    return docker("run", "--rm", *options, "stockade", "sh", "-c", script)


@pytest.mark.parametrize("option", ["seccomp", "apparmor", "systempaths"])
def test_each_option_is_needed(option):
    assert len(options := security(option)) == 2
    assert "does not start here" in run("stockade setup", *options).stderr


def test_without_a_volume_setup_says_what_review_needs():
    review = "cd /opt/clone && stockade run --review -- touch new && stockade review diff"
    done = run(f"{review}; stockade setup; stockade doctor", *security())
    assert "nothing was run" in done.stderr
    for said in done.stderr, done.stdout:
        assert "Start Docker with --volume /root" in said
    assert "b/new" in run(review, *security(), "--volume=/root").stdout


@pytest.mark.parametrize("is_default", [True, False], ids=["default", "setup"])
def test_root_is_told_how_to_write_to_the_project_of_a_user_of_the_host(tmp_path, is_default):
    subprocess.run("git init -q && chown -R 4711:4711 . && chmod 755 .", shell=True, cwd=tmp_path, check=True)
    options = [*([] if is_default else security()), f"--volume={tmp_path}:/work", "--workdir=/work"]
    done = run(f"touch outside && {SETUP}stockade run -- touch inside", *options)
    assert ((tmp_path / "outside").exists(), (tmp_path / "inside").exists()) == (True, False)
    user, owner, *home = re.search("start Docker with (.*)", done.stderr)[1].split()

    said = run("stockade setup --tier landlock; stockade run --tier landlock -- true", *options, user, owner).stderr
    assert "Set HOME" in said
    assert "XDG_STATE_HOME" in said
    done = run(f"{SETUP}stockade run -- touch inside", *options, user, owner, *home)
    assert (tmp_path / "inside").exists(), done
