"""The private HOME."""

import os
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from support import SECRET, STRESS, conversation, git, ok, only, python, refused, sh, until, write

from stockade.home import homefiles
from stockade.home.mountpoints import MountPoints
from stockade.plan.model import HomeEntry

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
        path.mkdir(exist_ok=True)
        points = MountPoints(str(path), run := ExitStack())
        try:
            points.place((HomeEntry("code/project", str(world.project)),))
        except BaseException:
            os.close(points._made), os.close(points._mounted)  # as its death would
            raise
        return run

    return path, enter


@pytest.mark.parametrize("contested", ["code", "project"])
def test_a_run_keeps_the_placeholder_that_another_has_just_made(private, monkeypatch, contested):
    (path, enter), look, runs, first = private, homefiles.kind, [], []

    def overtaken(folder, name):
        kind = look(folder, name)
        if name == contested:
            monkeypatch.setattr(homefiles, "kind", look)
            runs.append(enter())
            first.append((path / "code/project").stat().st_ino)
        return kind

    monkeypatch.setattr(homefiles, "kind", overtaken)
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


@pytest.mark.parametrize("starts_first", [True, False])
@pytest.mark.parametrize(
    ("grant", "folder", "change"),
    [
        ("--all", "data", "rmdir ~/data"),
        ("--all", "data", "mv ~/data ~/moved"),
        ("--all", "data/sub", "mv ~/data ~/moved"),
        ("--all", ".tool/sub", "mv ~/.tool ~/moved"),
        ("--all", ".tool/sub", "rm -r ~/.tool"),
        ("--write", "data", "rm ~/data"),  # this grant is behind a link
        ("--write", "data", "touch ~/x; mv -T ~/x ~/data"),
    ],
)
def test_a_run_can_neither_take_anothers_grant_nor_end_it(world, namespaces, starts_first, grant, folder, change):
    secret = write(world.home / folder / "secret", SECRET)
    neighbour = conversation(world)[1] if starts_first else None
    process, inside = conversation(world, grant, secret.parent, "--deny", secret)
    assert "busy" in (neighbour or conversation(world)[1])(change)
    write(secret.with_name("new"), SECRET).rename(secret)  # which drops the mask
    until(lambda: SECRET not in inside(f"cat ~/{folder}/secret; echo"))
    assert (inside(f"echo mine > ~/{folder}/file"), secret.with_name("file").read_text()) == ("", "mine\n")
    assert process.poll() is None


def test_runs_that_need_a_link_and_a_mount_in_one_place(world, namespaces):
    deep, top = write(world.home / "data/sub/file", "deep").parent, write(world.home / "top/file", "top").parent
    first, inside = conversation(world, "--all", deep, "--all", top)
    ok(world.run(sh("echo > ~/data/sub/new"), "--write", deep))
    refused(world.run(["true"], "--write", top), "another run", top)
    assert inside("cat ~/data/sub/file ~/top/file; echo") == "deeptop\n"
    conversation(world)
    first.communicate("")
    ok(world.run(sh("echo > ~/top/new"), "--write", top))


def test_a_copy_does_not_replace_what_another_run_has_mounted_on(world, namespaces):
    notes = write(world.home / ".tool/notes", "mine\n")
    inside = conversation(world, "--write", notes, "--read", notes)[1]
    ok(world.run(["true"], *COPY))
    assert (inside("echo more >> ~/.tool/notes"), notes.read_text()) == ("", "mine\nmore\n")


def test_a_run_ends_if_one_of_the_landlock_tier_moves_its_grant_from_under_a_restriction(world, namespaces):
    secret = write(world.home / "data/sub/secret", SECRET)
    look = sh("echo; read _; find ~ -name secret -exec cat {} +")
    first = world.start(look, "--all", secret.parent, "--deny", secret)
    first.stdout.readline()
    ok(world.run(sh("mv ~/data ~/moved"), "--tier", "landlock"))
    write(secret.with_name("new"), SECRET).rename(secret)  # which drops the mask
    with suppress(subprocess.TimeoutExpired):
        first.wait(5)
    said, complaint = first.communicate("\n")
    assert (said, first.returncode) == ("", 125) and "another run" in complaint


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


@pytest.mark.parametrize("place", ["code/project", "code/team/project", ".tool/worktrees/project", "go/src/project"])
def test_a_worktree_beside_the_project_is_refused_and_explained(world, tier, repo, place):
    project = world.home / place
    git("clone", "-q", repo, project) if project != repo else None
    done = world.run(sh("mkdir -p ~/.tool/state ~/go/pkg && git worktree add ../side"), "--explain", cwd=project)
    assert done.returncode and f"--write {project.parent}" in done.stderr, done.stderr
    assert not list(world.home.rglob("side/a"))
    ok(world.run(sh("mkdir -p ~/.tool/state ~/go/pkg"), cwd=project))


def test_the_folders_that_lead_to_the_project_can_be_listed(world, namespaces):
    assert ok(world.run(["ls", ".."])) == "project\n"


def test_files_left_where_a_person_would_look_are_named(world, tier):
    script = "mkdir -p ~/Downloads ~/.cache ~/go/pkg; echo x | tee ~/Downloads/report.csv ~/.cache/x ~/go/pkg/x ~/top"
    said = world.run(sh(script)).stderr.splitlines()
    assert [line.split()[1] for line in said] == ["~/Downloads/report.csv", "~/top"]
    assert [Path(line.split()[-1]).read_text() for line in said] == ["x\n", "x\n"]
    time.sleep(0.05)  # past the tick of the file system's clock
    assert world.run(["true"]).stderr == ""
    assert "gone with it" in world.run(sh(script), "-s", 'extends = "project"\nhome.keep = "temp"').stderr


def test_files_that_a_grant_masks_in_the_home_are_named(world, namespaces):
    ok(world.run(sh("mkdir ~/data; echo x > ~/data/buried")))
    said = world.run(["true"], "--read", write(world.home / "data/file")).stderr
    assert "does not show" in said and Path(said.split()[-1]).read_text() == "x\n"


@pytest.mark.parametrize("then", ["stays", "changes", "goes"])
def test_what_a_run_saved_in_a_copied_file_is_set_aside(world, tier, then):
    source = write(world.home / ".tool/notes", "one\n")
    ok(world.run(sh("echo remembered >> ~/.tool/notes"), *COPY))
    {"stays": source.touch, "changes": lambda: source.write_text("two\n"), "goes": source.unlink}[then]()
    assert Path(world.run(["true"], *COPY).stderr.split()[-1]).read_text() == "one\nremembered\n"
    source.write_text("three\n")
    assert world.run(["true"], *COPY).stderr == ""


def test_a_cache_is_made_before_it_is_mounted_in_the_home(world, tier):
    ok(world.run(sh("touch $XDG_CACHE_HOME/x"), "-s", 'extends = "project"\nallow.cache = true'))


def test_clean_offers_to_remove_the_homes_and_caches_of_projects_that_have_gone(world):
    state = world.home / ".local/state/stockade"
    for project in world.project, world.outside:
        ok(
            world.run(
                sh("touch ~/.mark $XDG_CACHE_HOME/.mark"), "-s", 'extends = "project"\nallow.cache = true', cwd=project
            )
        )
    assert "nothing was left" in world.cli("clean").stderr
    world.outside.rmdir()
    said = world.cli("clean").stderr
    assert (said.count(f"{world.outside}: "), "--yes" in said, len(list(state.rglob(".mark")))) == (2, True, 4)
    ok(world.cli("clean", "--yes"))
    assert [path.parent.parent.name[:8] for path in state.rglob(".mark")] == ["project-"] * 2
