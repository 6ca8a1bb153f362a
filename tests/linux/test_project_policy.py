"""What a project's runs get without a flag: remembered flags, and the project's own policy once it is trusted."""

import os

import pytest
from support import SECRET, git, ok, refused, sh, write


def variable(world, name="MARK", **options):
    return ok(world.run(sh(f"printf %s ${name}"), **options))


@pytest.fixture
def side(world, repo):
    git("worktree", "add", "-q", path := world.home / "code/side")
    return path


def test_remembered_flags_follow_the_repository_into_its_worktrees(world, namespaces, side):
    for tree in world.project, side:
        write(tree / ".env", f"IN={tree.name}")
        write(tree / "private/file", SECRET)
    ok(world.cli("policy", "allow", "--read", ".env", "--deny", "private", "--env", "MARK=1", cwd=side))
    for tree in world.project, side:
        assert world.run(sh("cat .env private/file; echo $MARK"), cwd=tree).stdout == f"IN={tree.name}1\n"
    (side / ".env").unlink()
    assert variable(world, cwd=side) == "1"
    ok(world.cli("policy", "forget", "--env", "MARK", "--read", ".env"))
    assert (variable(world, cwd=side), world.run(sh("cat .env private/file")).stdout[:10]) == ("", "# Stockade")


def test_a_git_file_alone_gains_no_flags_and_loses_no_restriction(world, namespaces, side):
    write(side / "private/file", SECRET)
    ok(world.cli("policy", "allow", "--env", "MARK=1", "--deny", "private", cwd=side))
    write(world.outside / ".git", (side / ".git").read_text())
    assert (variable(world, cwd=side), variable(world, cwd=world.outside)) == ("1", "")
    write(world.project / ".git/worktrees/side/gitdir", "/nowhere/.git\n")
    assert world.run(["cat", "private/file"], cwd=side).stdout == ""


def test_global_flags_hold_in_every_project_and_are_forgotten_one_by_one(world):
    ok(world.cli("policy", "allow", "--global", "--env", "MARK=1", "--host", "Example.com", cwd=world.home))
    ok(world.cli("policy", "forget"))
    assert variable(world, cwd=world.outside) == "1"
    assert "was not remembered" in world.cli("policy", "forget", "--host", "example.com").stderr
    assert "forgot --host" in world.cli("policy", "forget", "--global", "--host", "example.com").stderr
    banner = world.run(["true"], quiet=False).stderr
    assert "allowed  --env MARK=... (undo: stockade policy forget --global)" in banner


POLICY = 'extends = "project"\nenvironment.set.MARK = "1"\n'


def test_a_projects_policy_applies_only_while_it_is_what_was_trusted(world):
    file = write(world.project / "stockade.toml", POLICY)
    assert variable(world) == ""
    assert "stockade policy trust" in world.run(["true"], quiet=False).stderr
    ok(world.cli("policy", "trust"))
    assert (variable(world), ok(world.run(sh("printf %s $MARK"), "-s", 'extends = "project"'))) == ("1", "")
    for text in POLICY.replace("1", "2"), "not TOML":
        write(file, text)
        assert (variable(world), "has changed since you trusted it" in world.run(["true"]).stderr) == ("", True)
    refused(world.cli("policy", "trust"), "not valid TOML")
    write(file, POLICY)
    assert variable(world) == "1"
    file.unlink()
    assert "has gone" in world.run(["true"]).stderr
    ok(world.cli("policy", "trust", "--revoke"))
    assert world.run(["true"]).stderr == ""


def test_trust_covers_the_files_that_it_extends(world):
    write(world.project / "stockade.toml", 'extends = "./base.toml"\n')
    base = write(world.project / "base.toml", POLICY)
    ok(world.cli("policy", "trust"))
    assert variable(world) == "1"
    write(base, POLICY.replace("1", "2"))
    assert variable(world) == ""
    base.unlink()
    assert variable(world) == ""


def test_a_run_cannot_change_the_trusted_policy_or_trust_its_own(world, tier):
    write(world.project / "stockade.toml", POLICY)
    ok(world.cli("policy", "trust"))
    world.run(sh("sed s/1/2/ stockade.toml > new; cat new > stockade.toml; mv new stockade.toml"))
    assert variable(world) == "1"


def test_a_trusted_policy_holds_in_subfolders_and_worktrees(world, namespaces, side):
    for tree in world.project, side:
        write(tree / "stockade.toml", 'access.deny = ["private"]\n')
        write(tree / "private/file", SECRET)
    assert ok(world.run(["cat", "../private/file"], cwd=side / "sub")) == SECRET
    ok(world.cli("policy", "trust"))
    assert world.run(["cat", "../private/file"], cwd=side / "sub").stdout == ""


@pytest.mark.parametrize("how", ["trusted", "named"])
def test_a_file_that_extends_project_keeps_the_agents_profile(world, how, monkeypatch):
    agent = write(world.outside / "bin/claude", '#!/bin/sh\necho "$1 $# $MARK"; echo > ~/.used\n', 0o755)
    monkeypatch.setenv("PATH", f"{agent.parent}:{os.environ['PATH']}")
    write(world.project / "stockade.toml", POLICY)
    flags = ["-c", "stockade.toml"] if how == "named" else ok(world.cli("policy", "trust")).split()
    done = world.run(["claude"], *flags, quiet=False)
    assert (ok(done), "api.anthropic.com" in done.stderr) == ("--settings 2 1\n", True)
    assert os.path.exists(f"{ok(world.cli('home', 'path', '-p', 'claude')).strip()}/.used")
    write(world.project / "own.toml", "allow.system_dirs = true\nallow.toolchains = true\n")
    assert "api.anthropic.com" not in world.run(["claude"], "-c", "own.toml", quiet=False).stderr
