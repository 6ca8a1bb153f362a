"""Paths that are granted to a running sandbox, and taken back."""

import os
import shutil
import socket
import tempfile
import threading
from pathlib import Path

import pytest
from repositories import EVIL, HOOK, make_repo, marks
from support import SECRET, bare, conversation, git, ok, only, python, refused, sh, until, write

import stockade

pytestmark = pytest.mark.usefixtures("namespaces")

PROBE = """
try() { name=$1; shift; if "$@" > /dev/null 2>&1; then printf '%s ' "$name"; fi; }
try list ls "$1/"; try read cat "$1/file"; try run "$1/program"; try change sh -c 'echo >> "$0"' "$1/file"
try make sh -c 'echo > "$0"' "$1/new$$"; try delete rm "$1/$2"; true
"""


@pytest.fixture
def elsewhere(world):
    """A folder that is beneath none of the sandbox's private ones."""
    folder = Path(tempfile.mkdtemp(prefix="st-", dir="/var/tmp")).resolve()
    world.stack.callback(shutil.rmtree, folder)
    return folder


def filled(folder):
    for name in "file", "first", "second", "third":
        write(folder / name, "text\n")
    write(folder / "program", "#!/bin/sh\n", 0o755)
    return folder


def opened(world, **keywords):
    return world.stack.enter_context(stockade.Sandbox(world.policy(**keywords)))


def output(box, script, *args):
    return box.run(sh(script, *args), capture_output=True, text=True).stdout


@pytest.mark.parametrize("place", ["home", "beside the project", "deep in the home", "temp", "elsewhere"])
@pytest.mark.parametrize(
    "keywords", ["read", "all", "write", "execute", "read write", "read delete", "write read delete"]
)
def test_a_late_grant_gives_just_what_it_gives_at_the_start(world, elsewhere, place, keywords):
    places = {
        "home": world.home / "data",
        "beside the project": world.home / "code/sibling",
        "deep in the home": world.home / "a/.b/c",
        "temp": world.outside,
        "elsewhere": elsewhere / "a/b",
    }
    folder, grants = filled(places[place]), {keyword: [places[place]] for keyword in keywords.split()}
    assert ok(bare(sh(PROBE, folder, "first"))) == "list read run change make delete "
    with stockade.Sandbox(world.policy(**grants)) as box:
        wanted = output(box, PROBE, folder, "second")
    box = opened(world)
    assert "read" not in output(box, 'cat "$1/file" && echo read', folder)
    box.allow(**grants)
    assert output(box, PROBE, folder, "third") == wanted != ""
    box.revoke(**grants)
    assert output(box, PROBE, folder, "file") == ""


def test_a_program_that_is_running_gets_a_folder_a_file_and_what_a_link_leads_to(world, elsewhere):
    write(world.home / "data/a", "a")
    write(world.home / ".toolrc", "b")
    (world.home / "linked").symlink_to(write(elsewhere / "c", "c").parent)
    _, run = conversation(world)
    read = "cat ~/data/a ~/.toolrc ~/linked/c 2> /dev/null; echo"
    assert run(read) == "\n"
    done = world.cli("policy", "allow", "--read", "~/data", "--read", "~/.toolrc", "--read", "~/linked")
    assert "it has taken effect in" in done.stderr
    assert run(read) == "abc\n"
    assert "no longer holds" in world.cli("policy", "forget", "--read", "~/data").stderr
    assert run(read) == "bc\n"
    assert ok(world.run(sh(read))) == "bc\n"


def test_restrictions_hold_in_a_late_grant_from_its_first_moment(world):
    data = filled(world.home / "data")
    secret, kept = write(data / "a/b/secret", SECRET), write(data / "kept/file", "kept")
    spin = """
import os, sys
top, seen = sys.argv[1], set()
print(flush=True)
while not os.path.exists("stop"):
    for act in (lambda: open(top + "/a/b/secret").read(), lambda: os.rename(top + "/a", top + "/z") or "moved",
                lambda: open(top + "/kept/file", "r+").close() or "opened", lambda: open(top + "/file").read()):
        try: seen.add(act())
        except OSError: pass
    if seen: open("arrived", "w").close()
print(sorted(seen))
"""
    box = opened(world, deny=[secret], readonly=[kept.parent])
    process = box.popen(python(spin, data), stdout=-1, text=True)
    process.stdout.readline()
    box.allow(all=[data])
    until(Path("arrived").exists)
    write(Path("stop"))
    assert process.communicate()[0] == "['text\\n']\n"
    write(data / "a/b/new", SECRET).rename(secret)
    until(lambda: SECRET not in output(box, 'cat "$1"', secret))
    assert ok(bare(["cat", secret])) == SECRET


def test_stockades_state_stays_out_of_a_late_grant(world):
    write(world.home / ".local/share/file", "text")
    note = write(world.home / ".local/state/stockade/note", SECRET)
    box = opened(world)
    box.allow(all=[world.home / ".local"])
    assert output(box, 'cat ~/.local/share/file "$1"', note) == "text"


@pytest.mark.parametrize("keyword", ["read", "all"])
def test_the_folder_above_the_project_can_be_granted(world, repo, keyword):
    write(world.home / "code/sibling/file", "text")
    secret = write(world.project / ".env", SECRET)
    process, run = conversation(world)
    ok(world.cli("policy", "allow", "--once", f"--{keyword}", "~/code"))
    assert run("cat ../sibling/file; echo") == "text\n"
    assert ("Read-only" in run("touch ../sibling/new")) == (keyword == "read")
    write(world.project / "new", SECRET).rename(secret)
    until(lambda: SECRET not in run("cat .env ../project/.env ~/code/project/.env; echo"))
    assert run("cd ~/code/project && git config core.fsmonitor true && git commit -q --allow-empty -m Late") == ""
    process.communicate()
    assert git("log", "-1", "--format=%s") == "Late\n"
    assert "fsmonitor" not in (world.project / ".git/config").read_text()


@pytest.mark.parametrize("place", ["beside", "elsewhere"])
def test_a_repository_that_is_granted_late_is_guarded(world, repo, elsewhere, place):
    other = make_repo((elsewhere if place == "elsewhere" else world.home / "code") / "other", **{"sub/b": "b"})
    plant = (
        f'RUN="touch {world.outside}/mark"; {EVIL}{HOOK} cd {other}; hook .git/hooks; git config core.fsmonitor "$RUN"'
    )
    control = make_repo(world.outside / "control", **{"sub/b": "b"})
    ok(bare(sh(plant.replace(str(other), str(control)))))
    assert marks(world, control)
    process, run = conversation(world)
    ok(world.cli("policy", "allow", "--once", "--all", other))
    assert run(f"cd {other} && echo new > new && git add new && git commit -qm Late") == ""
    run(plant)
    until(lambda: git("log", "-1", "--format=%s", cwd=other) == "Late\n")
    assert not marks(world, other)
    process.communicate()
    assert not marks(world, other)


def test_a_repository_made_before_a_late_grant_is_still_checked(world, repo):
    other = make_repo(world.home / "code/other")
    process, run = conversation(world)
    run(f'RUN="touch {world.outside}/mark"; {EVIL} evil nested')
    ok(world.cli("policy", "allow", "--once", "--all", other))
    run("git add nested")
    assert not marks(world, world.project)
    process.communicate()
    assert not marks(world, world.project / "nested")


def test_a_late_grant_that_needs_a_guard_in_the_project_takes_a_restart(world, repo):
    other = make_repo(world.home / "code/other")
    write(world.project / "shared.inc", "[user]\n")
    git("config", "include.path", world.project / "shared.inc", cwd=other)
    with pytest.raises(stockade.EnforcementError, match=r"takes a restart.*shared.inc"):
        opened(world).allow(all=[other])


@pytest.mark.parametrize("appears", ["before", "during"])
def test_a_hidden_file_is_lifted_and_hidden_again(world, appears):
    secret = world.project / ".env"
    write(world.project / ".env.local", SECRET)
    if appears == "before":
        write(secret, SECRET)
    box = opened(world)
    if appears == "during":
        write(secret, SECRET)
    until(lambda: "hides" in output(box, "cat .env"))
    box.allow(read=[".env"])
    assert output(box, "cat .env; echo >> .env || echo ' kept'") == f"{SECRET} kept\n"
    write(world.project / "saved", "second").rename(secret)
    until(lambda: output(box, "cat .env; test -w .env || echo ' kept'") == "second kept\n")
    box.allow(write=[".env"])
    assert output(box, "sed -i s/second/third/ .env; cat .env") == secret.read_text() == "third"
    assert SECRET not in output(box, "cat .env.local")
    box.revoke(write=[".env"])
    assert output(box, "cat .env; test -w .env || echo ' kept'") == "third kept\n"
    box.revoke(read=[".env"])
    assert "hides" in output(box, "cat .env")


def test_a_hidden_name_can_be_granted_before_the_file_is_made(world):
    box = opened(world)
    box.allow(write=[".env"])
    ok(box.run(sh("echo A=1 > .env; echo A=1 > .env.local")))
    until(lambda: "hides" in output(box, "cat .env.local"))
    assert output(box, "cat .env") == "A=1\n"


def test_whoever_is_inside_a_revoked_folder_loses_it_and_gains_nothing(world):
    data = filled(world.home / "data")
    box = opened(world, deny=[write(data / "secret", SECRET)])
    box.allow(all=[data])
    script = "cd ~/data; cat file; read _; cat file secret; echo > file; chmod 600 first; echo done"
    process = box.popen(sh(script), stdin=-1, stdout=-1, text=True)
    assert process.stdout.readline() == "text\n"
    mode = (data / "first").stat().st_mode
    box.revoke(all=[data])
    assert process.communicate("\n")[0] == "done\n"
    assert ((data / "file").read_text(), (data / "first").stat().st_mode) == ("text\n", mode)


def test_revoking_one_grant_leaves_those_above_and_beneath(world):
    data = filled(world.home / "data")
    inner = filled(data / "inner")
    box = opened(world)
    box.allow(read=[data])
    box.allow(all=[inner])
    box.revoke(read=[data])
    assert (output(box, PROBE, data, "first"), "delete" in output(box, PROBE, inner, "first")) == ("list ", True)
    box.allow(read=[data])
    with pytest.raises(stockade.EnforcementError, match="takes a restart"):
        box.revoke(all=[world.project])


def test_a_write_beside_a_late_grant_fails_and_is_not_buried(world):
    first, second = (filled(world.home / "work" / name) for name in ("first", "second"))
    box = opened(world)
    box.allow(all=[first, second])
    box.revoke(all=[first])
    assert output(box, "cat ~/work/*/file; touch ~/work/beside || echo refused") == "text\nrefused\n"


def test_a_socket_is_granted_late(world):
    server = world.stack.enter_context(socket.socket(socket.AF_UNIX))
    server.bind(str(path := world.outside / "socket"))
    server.listen()
    connect = python("import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])", path)
    box = opened(world)
    assert box.run(connect).returncode
    box.allow(socket=[path])
    ok(box.run(connect))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"read": ["~"]}, "takes a restart"),
        ({"all": ["/usr/share"]}, "takes a restart: Landlock"),
        ({"write": [".git/config"]}, "takes a restart"),
        ({"read": ["~/denied"]}, "a restriction of the policy"),
        ({"read": ["~/absent"]}, "does not exist"),
        ({"read": ["planted"]}, "may have planted"),
        ({"deny": ["a"]}, "takes a restart"),
        ({"memory": 100}, "takes a restart"),
    ],
)
def test_what_cannot_take_effect_is_said_and_changes_nothing(world, repo, keywords, cause):
    write(world.home / "denied/file", SECRET)
    (world.project / "planted").symlink_to(world.key.parent)
    box = opened(world, deny=["~/denied"])
    policy = box.policy
    with pytest.raises(stockade.EnforcementError, match=cause):
        box.allow(**keywords)
    assert box.policy == policy
    assert output(box, f"cat a planted/* ~/denied/file {world.key}") == "a\n"


@only("namespaces")
def test_a_path_that_was_replaced_outside_is_granted_anew_or_takes_a_restart(world, tier):
    early, late = (write(world.home / name / "file", "old\n") for name in ("early", "late"))
    _, run = conversation(world, "--all", early.parent)
    ok(world.cli("policy", "allow", "--once", "--all", late.parent))
    for file in early, late:
        file.parent.rename(world.outside / file.parent.name)
        write(file, "new\n")
    assert "has been replaced" in world.cli("policy", "allow", "--once", "--all", early.parent).stderr
    ok(world.cli("policy", "allow", "--once", "--all", late.parent))
    assert run(f"cat {late}") == "new\n"


@only("namespaces")
def test_taking_back_says_what_has_happened(world, tier):
    file = write(world.home / "data/file", "text\n")
    _, run = conversation(world)
    ok(world.cli("policy", "allow", "--read", file.parent, "--all", file.parent, "--host", "example.com:443"))
    for flags in ("--write", file.parent), ("--host", "example.com"):
        assert "no longer holds" not in world.cli("policy", "forget", *flags).stderr
    assert world.cli("policy", "forget").stderr.splitlines()[1].startswith("stockade: it no longer holds")
    assert "No such file" in run(f"cat {file}")


def test_what_has_appeared_beside_a_denied_path_is_not_called_granted(world, tier):
    old = write(world.home / "old/file", "old\n")
    _, run = conversation(world, "-p", "permissive")
    new = write(world.home / "new/file", "new\n")
    for file in old, new:
        done = world.cli("policy", "allow", "--once", "--read", file)
        assert (done.returncode == 0) == (run(f"cat {file}") == file.read_text()) == (file == old)
    assert "takes a restart" in done.stderr


@only("landlock")
def test_the_landlock_tier_says_that_a_path_takes_a_restart(world, tier):
    world.tier = tier
    write(world.home / "data/file", "text")
    _, run = conversation(world)
    done = world.cli("policy", "allow", "--once", "--read", "~/data")
    assert (done.returncode, "takes a restart: the landlock tier" in done.stderr) == (1, True)
    assert "Permission denied" in run(f"cat {world.home}/data/file")


def test_under_review_a_path_can_be_read_but_not_written(world, repo):
    data = filled(world.home / "data")
    write(world.project / ".env", SECRET)
    process, run = conversation(world, "--review")
    assert "--review --continue" in world.cli("policy", "allow", "--once", "--all", data).stderr
    ok(world.cli("policy", "allow", "--once", "--read", data, "--write", ".env"))
    assert run("cat ~/data/file; echo changed > .env") == "text\n"
    assert "Read-only" in run("echo > ~/data/file")
    process.communicate()
    assert (world.project / ".env").read_text() == SECRET


def test_once_needs_a_running_sandbox_and_remembers_nothing(world):
    data = filled(world.home / "data")
    refused(world.cli("policy", "allow", "--once", "--read", data), "no sandbox is running")
    _, run = conversation(world, "-s", 'extends = "project"')
    assert "--once" in world.cli("policy", "allow", "--read", data).stderr
    assert "text" not in run("cat ~/data/file")
    ok(world.cli("policy", "forget"))
    ok(world.cli("policy", "allow", "--once", "--read", data))
    assert run("cat ~/data/file") == "text\n"
    assert world.run(sh("cat ~/data/file")).returncode


def test_grants_from_many_threads_leave_no_descriptor(world):
    folders = [filled(world.home / f"data{number}") for number in range(6)]
    opened(world).close()
    before = set(os.listdir("/proc/self/fd"))
    with stockade.Sandbox(world.policy()) as box:
        threads = [threading.Thread(target=box.allow, kwargs={"all": [folder]}) for folder in folders]
        for action in threading.Thread.start, threading.Thread.join:
            for thread in threads:
                action(thread)
        assert output(box, "cat ~/data*/file") == "text\n" * 6
    until(lambda: set(os.listdir("/proc/self/fd")) <= before)
