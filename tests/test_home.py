"""The private HOME."""

import os
import subprocess
from contextlib import suppress

import pytest
from support import SECRET, STRESS, ok, only, python, refused, sh, write

from stockade.linux import home
from stockade.linux.wall import Mount
from stockade.policy.policy import build

LOGIN = "-s", 'extends = "project"\nhome.login = [".tool/login"]'
COPY = "-s", 'extends = "project"\nhome.copy = ["~/.tool", "-~/.absent"]'


def test_copies_are_fresh_at_each_start_and_never_go_back(world, tier):
    source = write(world.home / ".tool/sub/notes", "one")
    assert ok(world.run(sh("cat ~/.tool/sub/notes; echo changed > ~/.tool/sub/notes"), *COPY)) == "one"
    assert source.read_text() == "one"
    source.write_text("two")
    assert ok(world.run(sh("cat ~/.tool/sub/notes"), *COPY)) == "two"
    refused(world.run(["true"], "-s", 'home.copy = ["~/.absent"]'), "does not exist")


def test_a_copied_folder_may_link_to_itself(world):
    write(world.home / ".tool/notes", "one")
    for name in "a", "b":
        (world.home / ".tool" / name).symlink_to(".")
    assert ok(world.run(sh("ls ~/.tool"), *COPY)) == "notes\n"


def test_a_denied_file_is_not_copied(world, tier):
    write(world.home / ".tool/token", SECRET)
    assert world.run(sh("cat ~/.tool/token"), *COPY, "--deny", "~/.tool/token").stdout == ""


def test_links_planted_in_the_home_are_not_followed(world, tier):
    write(world.home / ".tool/sub/notes", "one")
    canary = write(world.outside / "notes", "canary")
    for plant in f"ln -sfn {canary} ~/.tool/sub/notes", f"rm -r ~/.tool/sub; ln -s {world.outside} ~/.tool/sub":
        ok(world.run(sh(plant), *COPY))
        assert ok(world.run(sh("cat ~/.tool/sub/notes"), *COPY)) == "one"
        assert canary.read_text() == "canary"
    data = write(world.home / "data/sub/file", "granted")
    ok(world.run(sh(f"ln -s {world.outside} ~/data")))
    assert ok(world.run(sh("cat ~/data/sub/file"), "--read", data)) == "granted"
    assert os.listdir(world.outside) == ["notes"]


def test_only_login_files_are_shared_among_projects(world, tier):
    ok(world.run(sh("mkdir ~/.tool; cd ~/.tool; echo one > new; mv new login; echo x > hook"), *LOGIN))
    assert ok(world.run(sh("cd ~/.tool; ls; cat login; echo two > login"), *LOGIN, cwd=world.outside)) == "login\none\n"
    assert ok(world.run(sh("cat ~/.tool/login"), *LOGIN)) == "two\n"
    ok(world.run(sh(f"ln -sf {world.key} ~/.tool/login"), *LOGIN))
    assert ok(world.run(sh("cat ~/.tool/login"), *LOGIN, cwd=world.outside)) == "two\n"


def test_a_temp_home_does_not_last(world, tier):
    flags = "-s", 'extends = "project"\nhome.keep = "temp"'
    for _ in range(2):
        ok(world.run(sh("mkdir ~/once"), *flags))
    assert not list(world.temp.iterdir())


def test_placeholders_go_when_the_last_run_ends(world, tier):
    config = write(world.home / ".tool/tool.json", "{}")
    first = world.start(sh("echo; read _; cat ~/.tool/tool.json"), "--read", config)
    first.stdout.readline()
    ok(world.run(["true"]))
    assert first.communicate("\n")[0] == "{}"
    assert world.run(sh("test -e ~/.tool")).returncode == 1


def test_a_grant_on_the_real_home_shows_it_but_not_other_private_homes(world, tier):
    ok(world.run(sh(f"echo {SECRET} > ~/token"), cwd=world.outside))
    (token,) = world.home.rglob("token")
    assert ok(world.run(sh(f"cat {world.key}; touch ~/mine"), "--read", "~")) == SECRET
    assert not (world.home / "mine").exists()
    assert world.run(["cat", token], "--read", "~").stdout == ""


def test_toolchains_leave_credentials_and_the_home_folder_out(world, tier, monkeypatch):
    tool = write(world.home / ".cargo/bin/tool", "#!/bin/sh\necho ran", 0o755)
    private = [
        world.key,
        *(write(world.home / p, SECRET) for p in (".cargo/credentials.toml", "lib/x", ".local/share/x")),
    ]
    write(world.home / "bin/other", "", 0o755)
    write(world.home / ".local/bin/other", "", 0o755)
    (world.home / "bin/key").symlink_to(world.key)
    (world.project / "bin").symlink_to(world.outside)
    private.append(write(world.outside / "x", SECRET))
    entries = [tool.parent, world.home, world.home / "bin", world.home / ".local/bin", world.project / "bin", "/", "."]
    monkeypatch.setenv("PATH", ":".join(map(str, [*entries, os.environ["PATH"]])))
    assert ok(world.run(["tool"])) == "ran\n"
    assert world.run(["cat", *private]).stdout == ""


@pytest.fixture
def private(world):
    """A private HOME, and a function that opens it for one run with `code/project` granted."""
    path = world.outside / "home"

    def enter():
        run = home.Home(str(path), build(profile="project"))
        try:
            run.prepare((Mount("bind", "code/project", str(world.project)),))
        except BaseException:
            os.close(run._ledger)  # as its death would
            raise
        return run

    return path, enter


@pytest.mark.parametrize("contested", ["code", "project"])
def test_a_run_keeps_the_placeholder_that_another_has_just_made(private, monkeypatch, contested):
    (path, enter), look, runs, first = private, home._kind, [], []

    def overtaken(folder, name):
        kind = look(folder, name)
        if name == contested:
            monkeypatch.setattr(home, "_kind", look)
            runs.append(enter())
            first.append((path / "code/project").stat().st_ino)
        return kind

    monkeypatch.setattr(home, "_kind", overtaken)
    runs.append(enter())
    assert [(path / "code/project").stat().st_ino] == first
    for run in runs:
        run.close()
    assert not os.listdir(path)


@pytest.mark.parametrize("last", ["code", "project"])
def test_the_placeholders_of_a_run_that_died_making_them_go(private, monkeypatch, last):
    (path, enter), make = private, os.mkdir

    def dying(name, *args, **options):
        make(name, *args, **options)
        if name == last:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "mkdir", dying)
        enter()
    assert os.listdir(path) == ["code"]
    enter().close()
    assert not os.listdir(path)


@only("namespaces")
@pytest.mark.parametrize(
    ("grant", "change"),
    [
        ("--all", "mv ~/data ~/moved"),
        ("--all", "mv ~/data/sub ~/moved"),
        ("--all", "mv ~/data ~/moved; mv ~/moved ~/data"),
        ("--write", "rm ~/data/sub"),  # this grant is behind a link
    ],
)
def test_a_run_ends_when_another_moves_its_grant_from_under_a_restriction(world, tier, grant, change):
    secret = write(world.home / "data/sub/secret", SECRET)
    first = world.start(sh("echo; read _; find ~ -name secret -exec cat {} +"), grant, secret.parent, "--deny", secret)
    first.stdout.readline()
    ok(world.run(sh(change)))
    write(secret.with_name("new"), SECRET).rename(secret)  # which drops the mask
    with suppress(subprocess.TimeoutExpired):
        first.wait(5)
    said, complaint = first.communicate("\n")
    assert (said, first.returncode) == ("", 125) and f"{secret.parent}: " in complaint and "another run" in complaint


MOVING = """
import os, time
os.chdir(os.environ["HOME"]); print(flush=True)
while True:
    if os.path.exists("data/sub"):
        time.sleep(os.urandom(1)[0] / 5000)
        try: os.rename("data", f"moved-{os.urandom(4).hex()}")
        except OSError: pass
"""


@only("namespaces")
def test_a_grant_that_is_moved_as_the_run_starts_stays_restricted(world, tier):
    secret = write(world.home / "data/sub/secret", SECRET)
    look = sh("cat ~/*/sub/secret")
    assert ok(world.run(look, "--all", secret.parent)) == SECRET
    world.start(python(MOVING)).stdout.readline()
    for _ in range(300 if STRESS else 10):
        assert world.run(look, "--all", secret.parent, "--deny", secret).stdout == ""
