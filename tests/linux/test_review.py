"""`run --review` and `stockade review`."""

import os
import random
import shutil
import stat
import sys

import pytest
from repositories import IDENTITY, add_submodule, make_repo
from reviews import operations, review, snapshot, under_review
from support import PYTHON, SECRET, bare, git, missing, need, ok, refused, sh, write

import stockade
from stockade.system import files
from stockade.workspace import disk


@pytest.fixture(autouse=True)
def namespaces(world):
    if stockade.capabilities()["tier"] != "namespaces":
        missing("the namespaces tier")
    write(world.home / ".gitconfig", IDENTITY)


@pytest.fixture
def repo(world):
    return make_repo(world.project, a="a\n", b="b\n", **{"sub/c": "c\n"})


@pytest.mark.parametrize("seed", range(int(os.environ.get("STOCKADE_SEEDS", "12"))))
def test_random_operations_under_review_then_apply_give_the_same_tree(world, seed):
    chance = random.Random(seed)
    ok(bare(operations(chance, 80)))
    direct, patched = (world.outside / name for name in ("direct", "patched"))
    for copy in direct, patched:
        ok(bare(["cp", "-a", world.project, copy]))
    before, command = snapshot(world.project), operations(chance, 60)
    ok(bare(command, cwd=direct))
    ok(world.run(command, "--review"))
    assert snapshot(world.project) == before != snapshot(direct)
    patch = ok(review(world, "diff", text=False))
    # A patch knows no empty folder, so git cannot put a file where one is.
    ok(bare(["find", patched, "-mindepth", "1", "-type", "d", "-empty", "-delete"]))
    git("apply", "--allow-empty", cwd=patched, input=patch, text=False)
    assert snapshot(patched, for_git=True) == snapshot(direct, for_git=True)
    ok(review(world, "apply"))
    assert snapshot(world.project) == snapshot(direct)
    assert not list(world.home.glob(".local/state/stockade/reviews-v1/*"))


def test_the_diff_is_a_patch_with_what_runs_later_and_the_commits_first(world, repo):
    script = """echo x >> a; git commit -qam 'say \x1b[2J'; rm b; chmod +x sub/c; ln -s a l
    printf '\\0' > bin; : > empty
    mkdir .vscode; printf '\x1b[2J' > .vscode/tasks.json; echo x > 'é "'
    echo x > .envrc; git add .envrc; git commit -qm env; rm .envrc"""
    assert "added .vscode/tasks.json" in under_review(world, script).stderr
    patch = ok(review(world, "diff"))
    assert patch.splitlines()[1:3] == ["#   committed .envrc", "#   added .vscode/tasks.json"]
    assert (
        patch.index("Pat Example: say \\x1b[2J") < patch.index("a/.vscode/tasks.json") == patch.index("diff --git") + 11
    )
    coloured = ok(review(world, "diff", "--color"))
    assert ("\x1b[32m+x\x1b[m" in coloured, "\x1b[2J" in coloured) == (True, False)
    git("apply", input=patch)
    assert "diff --git" not in ok(review(world, "diff"))
    ok(review(world, "apply"))
    assert git("log", "-1", "--format=%s") == "env\n"


def test_every_writable_grant_is_reviewed(world):
    folder, file, log = (
        write(world.outside / "d/x").parent,
        write(world.outside / "f", "0"),
        write(world.outside / "log", "0"),
    )
    untouched = write(world.outside / "untouched")
    before = snapshot(world.outside)
    flags = "--all", folder, "--write", file, "--append", log, "--write", untouched
    under_review(world, f"rm {folder}/x; printf 1 > {file}; printf 1 >> {log}; touch here", *flags)
    assert (snapshot(world.outside), snapshot(world.project)) == (before, {})
    write(untouched, "mine")
    git("apply", "--check", input=ok(review(world, "diff")))
    ok(review(world, "apply"))
    assert (os.listdir(folder), file.read_text(), log.read_text(), untouched.read_text()) == ([], "1", "01", "mine")


def test_restrictions_hold_under_review(world, repo):
    write(repo / ".env", SECRET)
    before = snapshot(repo)
    done = world.run(sh("cat .env; rm -f .env; mv sub x; rm -rf sub; echo x > sub/c"), "--review", "--readonly", "sub")
    review(world, "apply")
    assert (SECRET in done.stdout, snapshot(repo)["sub"], snapshot(repo)[".env"]) == (
        False,
        before["sub"],
        before[".env"],
    )


def test_review_never_falls_back_to_the_real_files(world):
    refused(world.run(["touch", "x"], "--review", "--tier", "landlock", "--best-effort"), "needs the namespaces tier")
    refused(world.run(["touch", "x"], "--review", "--all", "~"), "holds Stockade's state")
    world.fake("unshare", "error=EPERM")
    refused(world.run(["touch", "x"], "--review", "--best-effort"), "nothing was run")
    assert (snapshot(world.project), ok(review(world, "list"))) == ({}, "")


@pytest.mark.parametrize("when", ["during", "after"])
def test_what_the_user_changed_meanwhile_is_not_overwritten(world, repo, when):
    process = world.start(sh("echo run | tee a new other; rm -r b sub; read x"), "--review")
    process.stdout.readline()
    if when == "after":
        process.communicate("\n")
    for name in "a", "b", "new", "sub/mine":
        write(repo / name, "mine")
    if when == "during":
        refused(review(world, "apply"), "is in use")
        process.communicate("\n")
    before = snapshot(repo)
    refused(review(world, "apply"), "nothing was applied", repo / "a", repo / "b", repo / "new")
    assert snapshot(repo) == before
    ok(review(world, "apply", "--skip-conflicts"))
    assert {(repo / name).read_text() for name in ("a", "b", "new", "sub/mine")} == {"mine"}
    assert ((repo / "other").read_text(), os.listdir(repo / "sub")) == ("run\n", ["mine"])


def test_a_review_can_be_applied_in_part_listed_and_discarded(world, repo):
    under_review(world, "echo 1 > a")
    under_review(world, "mkdir -p x/y; echo 2 | tee a b x/y/z x/other; git commit -qam two")
    assert "nothing to review" in under_review(world, "git status; touch a").stderr
    first, second = (line.split()[0] for line in ok(review(world, "list")).splitlines())
    refused(review(world, "apply", "--only", "sub"), "changes nothing at")
    ok(review(world, "apply", "--only", "../b", "--only", "../x/y", cwd=repo / "sub"))
    assert git("status", "-suall") == " M b\n?? x/y/z\n"
    assert ok(review(world, "diff", "--names")).splitlines()[-2:] == ["changed a", "added   x/other"]
    ok(review(world, "discard", second))
    refused(review(world, "diff", second), "there is no review")
    ok(review(world, "apply", first))
    assert ((repo / "a").read_text(), git("rev-list", "--count", "HEAD")) == ("1\n", "1\n")
    refused(review(world, "apply"), "this project has no review")


@pytest.mark.parametrize("place", ["clone", "worktree"])
def test_commits_arrive_and_nothing_else_of_git_does(world, repo, place):
    top = world.home / "code/linked" if place == "worktree" else repo
    git("worktree", "add", "-q", top) if place == "worktree" else None
    write(top / "b", "staged"), git("add", "b", cwd=top)
    config, hooks = (repo / ".git/config").read_text(), snapshot(repo / ".git/hooks")
    script = f"""echo 1 >> a; git commit -qm one a; git switch -qc topic; echo 2 >> a; git commit -qm two a
    git tag -am v v1
    git config core.fsmonitor evil; echo evil > {repo}/.git/hooks/pre-commit; git gc -q 2>&-; echo 3 >> a"""
    before = snapshot(repo)
    under_review(world, script, cwd=top)
    ok(review(world, "diff", cwd=top))
    assert snapshot(repo) == before
    ok(review(world, "apply", cwd=top))
    assert git("status", "-sb", cwd=top) == "## topic\n M a\nM  b\n"
    assert git("log", "--format=%s", "v1", cwd=top).split() == ["two", "one", "first"]
    assert ((repo / ".git/config").read_text(), snapshot(repo / ".git/hooks")) == (config, hooks)
    git("fsck", "--strict")


def test_commits_in_a_submodule_and_in_a_new_repository_arrive(world, repo):
    lib = add_submodule(world, repo)
    script = "cd lib; echo 1 >> a; git commit -qam inner; cd ..; git commit -qam outer"
    under_review(
        world, f"{script}; git init -q n; cd n; touch x; git add x; git commit -qm new; git config core.pager evil"
    )
    ok(review(world, "apply"))
    assert [git("log", "-1", "--format=%s", cwd=top) for top in (repo, lib, repo / "n")] == [
        "outer\n",
        "inner\n",
        "new\n",
    ]
    assert (git("status", "-s"), git("status", "-s", cwd=repo / "n")) == ("?? n/\n", "")
    assert "evil" not in (repo / "n/.git/config").read_text()


def test_a_branch_only_moves_forward_and_no_commit_is_lost(world, repo):
    under_review(world, "echo 1 >> a; git commit -qam theirs; echo 2 >> a; git stash -q")
    write(repo / "b", "mine"), git("commit", "-qam", "mine")
    assert "cannot just move forward" in review(world, "apply").stderr
    assert git("log", "--format=%s").split() == ["mine", "first"]
    assert git("for-each-ref", "--format=%(subject)", "refs/stockade").split("\n")[0] == "theirs"
    assert git("for-each-ref", "refs/stockade").count("stash") == 1


def test_commits_that_no_branch_of_the_project_holds_are_kept_too(world, repo):
    nested = make_repo(repo / "ignored")
    script = """for n in 1 2; do echo $n > a; git stash -qm stash$n; done
    git worktree add -q --detach /tmp/w; git -C /tmp/w commit -q --allow-empty -m detached
    cd ignored; git switch -qc topic; git commit -q --allow-empty -m nested; git switch -q main"""
    under_review(world, script)
    ok(review(world, "apply"))
    kept = git("for-each-ref", "--format=%(subject)", "refs/stockade").replace("On main: ", "").split()
    assert (sorted(kept), git("log", "-1", "--format=%s", "topic", cwd=nested)) == (
        ["detached", "stash1", "stash2"],
        "nested\n",
    )


def test_what_the_user_does_in_git_meanwhile_stands(world, repo):
    git("commit", "-q", "--allow-empty", "-m", "oops")
    process = world.start(sh("git pack-refs --all; touch x; echo up; read x"), "--review")
    process.stdout.readline()
    git("reset", "-q", "--hard", "HEAD~")
    process.communicate("\n")
    ok(review(world, "apply"))
    under_review(world, "echo run | tee a b; git commit -qam run")
    write(repo / "a", "mine"), git("add", "a")
    assert "you have staged" in review(world, "apply", "--skip-conflicts").stderr
    assert (git("log", "--format=%s"), git("status", "-s")) == ("first\n", "M  a\n M b\n?? x\n")


def test_a_folder_that_the_user_moves_in_is_not_deleted(world, repo):
    notes = write(world.home / "notes/mine").parent
    process = world.start(sh("rm -r sub; echo up; read x"), "--review")
    process.stdout.readline()
    notes.rename(repo / "sub/notes")
    process.communicate("\n")
    refused(review(world, "apply"), "sub/notes/mine")


def test_the_diff_hides_no_mode_and_no_script_and_is_short_for_a_long_file(world):
    write(world.project / "key", "k", 0o600)
    write(world.project / "lock", "".join(f"{{\n{n}\n}},\n" for n in range(20_000)))
    under_review(
        world,
        "echo x >> key; chmod 666 key; mkdir -m 777 d; touch d/x; printf 'evil #\\0' > .envrc; sed -i s/000$/x/ lock",
    )
    shown = ok(review(world, "diff", "--color"))
    assert all(text in shown for text in ("key (mode 666)", "d (mode 777)", "+evil #\\x00"))
    assert shown.count("@@ -") == 19 + 2
    git("apply", "--check", input=ok(review(world, "diff")))


def test_a_commit_that_would_write_into_git_fails_the_check(world, repo):
    script = """blob=$(echo evil | git hash-object -w --stdin)
    inner=$(printf "100644 blob $blob\\tconfig\\n" | git mktree)
    tree=$(printf "040000 tree $inner\\t.git\\n" | git mktree)
    git update-ref HEAD $(git commit-tree -p HEAD -m x $tree)"""
    under_review(world, script)
    before = snapshot(repo)
    assert "did not pass git's check" in review(world, "apply").stderr
    assert snapshot(repo) == before


def test_links_on_either_side_lead_nowhere(world, repo):
    canary = write(world.outside / "canary/c", SECRET)
    under_review(world, f"echo x | tee a sub/c sub/new; ln -s {canary} link; ln -sf {canary} b; ln -s {canary} .git/x")
    (repo / "a").unlink(), shutil.rmtree(repo / "sub")
    (repo / "a").symlink_to(canary), (repo / "sub").symlink_to(canary.parent)
    assert SECRET not in ok(review(world, "diff"))
    refused(review(world, "apply"), repo / "a", repo / "sub/c", repo / "sub/new")
    ok(review(world, "apply", "--skip-conflicts"))
    assert (snapshot(canary.parent).keys(), canary.read_text()) == ({"c"}, SECRET)
    assert os.readlink(repo / "link") == os.readlink(repo / "b") == str(canary)


def test_a_review_copes_with_odd_modes_and_files(world):
    write(world.project / "locked/old").parent.chmod(0o555)
    script = """chmod u+w locked; echo 1 > locked/new; chmod u-w locked; mkdir -p shut/in; echo 2 > shut/in/x
    chmod 0 shut/in/x shut/in shut; cp /bin/true suid; chmod 4755 suid; mkfifo pipe"""
    under_review(world, script)
    assert "pipe is a pipe" in ok(review(world, "diff"))
    ok(review(world, "apply"))
    found = snapshot(world.project)
    assert found["shut"] == (stat.S_IFDIR, {"in": (stat.S_IFDIR, {"x": (stat.S_IFREG, b"2\n")})})
    assert (found["locked"][0] & 0o777, found["locked"][1]["new"][1], found["suid"][0] & 0o7777) == (
        0o555,
        b"1\n",
        0o755,
    )


DIES = """
import os, sys, stockade.cli.main as m
left, pid = int(os.environ["STEPS"]), os.getpid()
def count(event, args):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.chmod") and not (left := left - 1):
        os.kill(pid, 9)
sys.addaudithook(count)
m.main()
"""


def test_apply_can_be_killed_at_every_step_and_run_again(world, repo):
    script = "echo 1 >> a; git commit -qam one; rm -r b sub; mkdir b; echo 2 > b/x; echo 3 > sub; ln -s a l"
    ok(bare(sh(script), cwd=shutil.copytree(repo, world.outside / "direct")))
    under_review(world, script)
    for steps in range(1, 200):  # each try gets one step further, or repeats some
        done = bare([sys.executable, "-c", DIES, "review", "apply"], env={**os.environ, "STEPS": str(steps // 2 + 1)})
        if done.returncode != -9:
            break
    assert steps > 5 and (done.returncode == 0 or "has no review" in done.stderr), done
    assert {**snapshot(repo), ".git": 0} == {**snapshot(world.outside / "direct"), ".git": 0}
    assert git("log", "--format=%s").split() == ["one", "first"]


@pytest.mark.parametrize("step", ["show-ref", "symbolic-ref", "merge-base", "read-tree", "index.lock"])
def test_a_killed_git_or_its_lock_does_not_set_commits_aside(world, repo, step):
    under_review(world, "echo 1 >> a; git commit -qam one")
    if step == "index.lock":
        lock = write(repo / ".git/index.lock")
        refused(review(world, "apply"), lock, "remove that lock")
        lock.unlink()
    else:
        dies = f'#!/bin/sh\ncase "$*" in *{step}*) kill -9 $$;; esac\nexec {need("git")} "$@"\n'
        write(world.home / "tools/bin/git", dies).chmod(0o755)
        env = {**os.environ, "PATH": f"{world.home}/tools/bin:{os.environ['PATH']}"}
        refused(review(world, "apply", env=env), "git was killed")
    ok(review(world, "apply"))
    assert git("log", "--format=%s").split() == ["one", "first"] and git("status", "--short") == ""


def test_the_changes_of_a_killed_run_can_be_reviewed(world, repo):
    process = world.start(sh("echo 1 >> a; git commit -qam one; echo up; sleep 60"), "--review")
    process.stdout.readline()
    process.kill()
    process.communicate()
    assert "was killed" in ok(review(world, "list"))
    assert "applied 1 file and 1 commit" in review(world, "apply").stderr


def test_the_cost_follows_the_change(world, repo):
    for n in range(50):
        write(repo / f"big/bystander{n}")
    trace = world.top / "trace"
    world.launcher[:0] = [need("strace"), "-f", "-e", "trace=file", "-o", trace]
    for step in (
        lambda: under_review(world, "echo 1 > big/new"),
        lambda: review(world, "diff"),
        lambda: review(world, "apply"),
    ):
        ok(step())
        assert ("big" in trace.read_text(), "bystander" in trace.read_text()) == (True, False)


def test_venv_pip_and_npm_work_under_review(world):
    need("npm")
    write(world.project / "dep/package.json", '{"name": "dep", "version": "1.0.0", "bin": {"dep": "index.js"}}')
    write(world.project / "dep/index.js", "#!/usr/bin/env node\nconsole.log('from npm')", 0o755)
    write(world.project / "package.json", "{}")
    wheel = world.outside / "wheel"
    write(wheel / "tiny/__init__.py", "print('from pip')")
    write(wheel / "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    write(wheel / "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    write(wheel / "tiny-1.dist-info/RECORD")
    os.rename(shutil.make_archive(wheel, "zip", wheel), world.project / "tiny-1-py3-none-any.whl")
    pip = ".venv/bin/pip install -q --no-index --disable-pip-version-check --force-reinstall tiny-*.whl"
    npm = "npm install --offline --no-audit --no-fund ./$(npm pack --silent ./dep)"
    for script in f"{PYTHON} -m venv .venv; {pip}; {npm}", f"{pip}; npm uninstall --offline --no-audit dep; {npm}":
        under_review(world, script)
        ok(review(world, "apply"))
        assert ok(bare(sh(".venv/bin/python -c 'import tiny'; node_modules/.bin/dep"))) == "from pip\nfrom npm\n"


def test_a_link_in_place_of_a_settings_folder_runs_later(world):
    assert "added .vscode" in under_review(world, "mkdir cfg; echo {} > cfg/tasks.json; ln -s cfg .vscode").stderr


def test_what_runs_later_does_not_depend_on_where_the_project_lies(world):
    project, settings = make_repo(world.home / ".codex/worktrees/1/app"), write(world.home / ".codex/config.toml")
    done = under_review(world, f"touch plain .envrc; echo x > {settings}", "--write", settings, cwd=project)
    assert ("added .envrc" in done.stderr, f"changed {settings}" in done.stderr) == (True, True)
    assert "plain" not in done.stderr


def test_each_folder_that_stays_is_named(world):
    write(world.project / "one/old"), write(world.project / "two/old")
    under_review(world, "rm -r one two")
    write(world.project / "one/mine"), write(world.project / "two/mine")
    said = review(world, "apply").stderr
    assert "one stays" in said and "two stays" in said, said


@pytest.mark.parametrize("put", [lambda path: files.put(path, 0o644, b"x"), lambda path: disk.write(path, "x")])
def test_a_failed_replacement_leaves_no_temporary_file(world, put):
    (folder := world.outside / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        put(str(folder))
    assert [*world.outside.iterdir()] == [folder]
