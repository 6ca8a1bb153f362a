"""Git works behind the wall, and what a sandbox plants in its control files does not run outside."""

import os
import random
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from repositories import IDENTITY, add_submodule, make_repo, marks, planting
from support import PYTHON, SECRET, STOCKADE, bare, git, ok, only, python, sh, write

import stockade
from stockade.git import gitconfig, gitindex
from stockade.guard.repos import Repos
from stockade.system.disk import Disk


def entries(top):
    return {path.relative_to(top) for path in top.rglob("*")}


WORK = """set -e
git switch -qc topic; echo new > new; git add -A; git commit -qm second
echo more >> new; git stash -q; git stash pop -q; git commit -qam third
git fetch -q origin; git push -q origin topic; git branch spare
git switch -q theirs; test -f "$(git rev-parse --show-toplevel)/theirs"; git switch -q topic
git gc -q; test -z "$(git status --porcelain)"
git init -q fresh; git clone -q -b topic "$1" copy; git -C copy commit -q --allow-empty -m fourth
"""


@pytest.mark.parametrize("place", ["clone", "subfolder", "worktree"])
def test_everyday_git_commands_work_inside(world, tier, repo, place):
    remote, other = world.outside / "remote.git", world.outside / "other"
    git("clone", "-q", "--bare", repo, remote)
    git("remote", "add", "origin", remote)
    git("clone", "-q", remote, other)
    write(other / "theirs")
    git("add", "-A", cwd=other)
    git("commit", "-qm", "theirs", cwd=other)
    git("push", "-q", "origin", "HEAD:theirs", cwd=other)
    top = world.home / "code/linked" if place == "worktree" else repo
    if place == "worktree":
        git("worktree", "add", "-q", top)
    env = write(top / ".env", SECRET)
    flags = ["--all", remote]
    if tier == "landlock":  # which cannot hide a file in a writable folder
        flags += ["--read", env]
    done = world.run(sh(WORK, remote), *flags, cwd=top / "sub" if place == "subfolder" else top)
    ok(done)
    assert "set aside" not in done.stderr
    assert git("log", "-2", "--format=%an %ae %s", "topic") == "".join(
        f"Pat Example pat@example.com {subject}\n" for subject in ("third", "second")
    )
    assert git("rev-parse", "topic", cwd=remote) == git("rev-parse", "topic")
    assert ".env" not in git("ls-tree", "-r", "topic")


def test_git_works_in_a_submodule_from_above_and_from_within(world, tier, repo):
    lib = add_submodule(world, repo)
    ok(world.run(sh("cd lib; echo 1 > x; git add -A; git commit -qm above; cd ..; git commit -qam bump")))
    done = world.run(sh("echo 2 > x; git commit -qam within; cat ../a"), cwd=lib)
    assert (done.stdout, "set aside" in done.stderr) == ("", False)
    assert git("log", "-2", "--format=%s", cwd=lib).split() == ["within", "above"]


def test_a_worktree_made_inside_stays_and_those_outside_are_not_pruned(world, tier, repo):
    git("worktree", "add", "-q", linked := world.home / "code/linked")
    done = world.run(sh("git worktree add -q .trees/one && git -C .trees/one commit -q --allow-empty -m x"))
    assert (done.returncode, done.stderr) == (0, "")
    ok(world.run(sh("git worktree prune && git gc -q")))
    assert git("status", "-s", cwd=linked) == git("status", "-s", cwd=repo / ".trees/one") == ""


def test_the_identity_follows_includes_and_leaves_secrets_out(world, tier, repo):
    write(world.home / ".gitconfig-work", "[user]\nemail = work@example.com\n")
    write(world.home / ".ignore", "*.swp\n")
    more = f"""
[includeIf "gitdir:~/code/"]\npath = .gitconfig-work
[includeIf "gitdir:~/elsewhere/"]\npath = .gitconfig
[core]\nexcludesFile = ~/.ignore\n[commit]\ngpgSign = true\n[github]\ntoken = {SECRET}
[url "https://{SECRET}@example.com/"]\ninsteadOf = https://example.com/
"""
    write(world.home / ".gitconfig", IDENTITY + more)
    listed = ok(world.run(sh("touch x x.swp; git add -A; git commit -qm x; git config -l; git config --global a.b c")))
    assert git("show", "--format=%an %ae", "--name-only").split() == ["Pat", "Example", "work@example.com", "x"]
    assert SECRET not in listed
    assert ok(world.run(["git", "config", "a.b"])) == "c\n"


def test_nothing_is_left_in_the_project(world, tier, repo):
    shutil.rmtree(repo / ".git/hooks")
    before = entries(repo)
    ok(world.run(["true"]))
    process = world.start(sh("echo up; sleep 60"))
    process.stdout.readline()
    assert entries(repo) == before
    process.kill()
    process.wait()
    assert entries(repo) == before


def test_branches_may_change_agent_settings_and_that_is_reported(world, tier, repo):
    settings = write(repo / ".claude/settings.json", "{}")
    git("add", "-A"), git("commit", "-qm", "one"), git("switch", "-qc", "other")
    write(settings, '{"hooks": {}}'), write(repo / ".vscode/tasks.json", "{}")
    git("add", "-A"), git("commit", "-qm", "two")
    assert world.run(sh("git switch -q main; git switch -q other")).stderr == ""
    done = world.run(sh("git switch -q main; git status --porcelain; echo > .envrc"))
    assert (ok(done), settings.read_text()) == ("", "{}")
    assert re.findall(r"stockade: (\w+) \S+/project/(\S+),", done.stderr) == [
        ("changed", ".claude/settings.json"),
        ("added", ".envrc"),
        ("removed", ".vscode/tasks.json"),
    ]


PLANTS = {
    "hook": "hook .git/hooks",
    "hook in a locked folder": "hook .git/hooks; chmod 111 .git/hooks",
    "hooks as a link": "hook h; mv .git/hooks .git/old; ln -s ../h .git/hooks",
    "hooks path": "hook h; git config core.hooksPath h",
    "fsmonitor": 'git config core.fsmonitor "$RUN"',
    "fsmonitor by a hard link": 'ln .git/config c && printf "[core]fsmonitor=$RUN\\n" >> c',
    "fsmonitor behind a NUL": 'printf "[core \\"fsmonitor\\0\\"]\\nx=1\\n[core]\\nfsmonitor=$RUN\\n" >> .git/config',
    "include": 'git config -f more core.fsmonitor "$RUN"; git config include.path ../more',
    "filter": 'git config filter.x.clean "$RUN; cat"; echo "a filter=x" > .gitattributes; echo b > a',
    "config as a link": 'cp .git/config c; git config -f c core.fsmonitor "$RUN"; ln -sf ../c .git/config',
    "worktree config": 'git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "$RUN"',
    "commondir": 'cp -r .git g; git config -f g/config core.fsmonitor "$RUN"; echo ../g > .git/commondir',
    "new .git": 'cp -r .git g; git config -f g/config core.fsmonitor "$RUN"; mv .git old && echo "gitdir: g" > .git',
    "top as a bare repository": 'cp -r .git/* .; git config -f config core.fsmonitor "$RUN"; '
    "git config -f config core.worktree .; mv .git/HEAD .git/gone",
    "staged repository": "evil deep/n; git add deep/n",
    "staged twice over": "git init -q n; evil n/m; git -C n add m; git -C n commit -qm x; git add n",
    "staged with a pointer": "evil n; git add n; mv n/.git g; echo 'gitdir: ../g' > n/.git",
    "staged through /proc": "evil n; git add n; git init -q --bare g; mv n/.git n/g; "
    "echo 'gitdir: /proc/self/cwd/g' > n/.git",
    "staged in index 4": "evil n; git add n; git update-index --index-version 4",
    "staged in a split index": "git update-index --split-index; rm a; evil a; git add a",
    "staged in a shared index": "evil n; git add n; git update-index --split-index",
}


@pytest.mark.parametrize("plant", PLANTS)
def test_what_is_planted_does_not_run_outside(world, tier, repo, plant):
    control = Path(shutil.copytree(repo, world.outside / "control"))
    bare(planting(world, PLANTS[plant]), cwd=control)
    assert marks(world, control)
    done = world.run(planting(world, PLANTS[plant]))
    assert not marks(world, repo)
    kept = re.findall(r"set aside .* is in (\S+)", done.stderr)
    assert all(map(os.path.isfile, kept))
    assert kept or tier == "namespaces", done.stderr


@pytest.mark.parametrize(
    "where",
    [
        "submodule",
        "worktree",
        "other index",
        "hooks path",
        "new worktree",
        "linked hooks",
        "included file",
        "script behind a hook",
    ],
)
def test_the_guard_reaches_what_the_users_repository_refers_to(world, tier, repo, where):
    cwd, script = repo, 'git config -f shared core.fsmonitor "$RUN"'
    if where == "submodule":
        add_submodule(world, repo)
        script = 'git -C lib config core.fsmonitor "$RUN"'
    elif where == "worktree":
        git("worktree", "add", "-q", cwd := world.home / "code/linked")
        script = f"hook {repo}/.git/hooks"
    elif where == "other index":  # git itself stages nothing above the work tree
        git("worktree", "add", "-q", cwd := world.home / "code/linked")
        index = f"{repo}/.git/index"
        rewrite = f"d = open('{index}', 'rb').read()[:-20].replace(b'zz/', b'../')"
        rewrite += f"; open('{index}', 'wb').write(d + bytes(20))"
        script = f"""evil e; export GIT_INDEX_FILE={index}
        git update-index --add --cacheinfo 160000,$(git rev-parse @),zz/linked/e
        {PYTHON} -c "{rewrite}" """
    elif where == "new worktree":
        write(repo / "h/pre-push", "#!/bin/sh\n", 0o755), git("config", "core.hooksPath", "h")
        git("add", "h"), git("commit", "-qm", "hooks")
        script = "git worktree add -q new; hook new/h"
    elif where == "linked hooks":
        shutil.move(repo / ".git/hooks", repo / "h"), (repo / ".git/hooks").symlink_to("../h")
        script = "rm .git/hooks; hook .git/hooks"
    elif where == "hooks path":
        write(repo / "h/README"), git("config", "core.hooksPath", "h")
        script = "hook h"
    elif where == "included file":
        write(repo / "shared"), git("config", "include.path", "../shared")
    else:
        write(repo / "h/post-index-change", "#!/bin/sh\n", 0o755)
        (repo / ".git/hooks/post-index-change").symlink_to("../../h/post-index-change")
        script = "hook h"
    world.run(planting(world, script), cwd=cwd)
    used = {"other index": repo, "new worktree": repo / "new"}.get(where, cwd)
    assert not marks(world, used)
    assert where != "new worktree" or git("status", "-s", cwd=used) == ""
    ok(bare(planting(world, script), cwd=cwd))
    assert marks(world, used)


@only("landlock")
def test_a_hook_in_a_local_remote_is_set_aside(world, tier, repo):
    git("remote", "add", "origin", "./later/")
    script = "git init -q --bare later.git; hook later.git/hooks; mkdir .git/remotes; echo URL: r > .git/remotes/r"
    done = world.run(planting(world, script))
    assert re.findall(r"set aside \S+/project/(\S+),", done.stderr) == [
        ".git/remotes/r",
        "later.git/hooks/post-index-change",
    ]


@only("landlock")
def test_an_overlapping_run_does_not_take_a_plant_for_the_users(world, tier, repo):
    hook = write(repo / ".git/hooks/pre-commit", "mine")
    plant = f"echo evil > {hook}; echo '[core]pager=evil' > .git/config.worktree"
    first = world.start(sh(f"echo up; read x; {plant}; echo done; read x"))
    first.stdout.readline()
    first.send_signal(signal.SIGSTOP)
    print(file=first.stdin, flush=True)
    first.stdout.readline()
    second = world.start(sh(f"echo up; read x; {plant}"))
    second.stdout.readline()
    first.send_signal(signal.SIGCONT)
    first.communicate("\n"), second.communicate("\n")
    assert (hook.read_text(), "evil" in (repo / ".git/config.worktree").read_text()) == ("mine", False)


def test_only_the_active_keys_go_and_the_users_own_stay(world, tier, repo):
    script = """git init -q n; cd n; git commit -q --allow-empty -m x; echo '# a comment' >> .git/config
    git remote add origin https://example.com/x.git; git remote add odd ext::sh
    git config alias.x '!y'; cd ..; git add n"""
    git("config", "core.pager", "less")
    hook = write(repo / ".git/hooks/pre-commit", "#!/bin/sh\n", 0o755)
    done = world.run(sh(f"{script}; echo evil >> {hook}; git config user.name New; true"))
    assert "set aside remote.odd.url, alias.x in" in done.stderr
    assert all(text in (repo / "n/.git/config").read_text() for text in ("# a comment", "https://example.com/x.git"))
    assert (git("config", "core.pager"), hook.read_text(), hook.stat().st_mode & 0o777) == (
        "less\n",
        "#!/bin/sh\n",
        0o755,
    )


def test_the_next_run_finishes_the_check_for_a_killed_one(world, tier, repo):
    process = world.spawn(world.argv(planting(world, "evil sub/n; git add sub/n; echo done; read x")))
    process.stdout.readline()
    process.kill()
    process.wait()
    assert marks(world, repo / "sub/n")
    assert "after a run that was killed: set aside" in world.run(["true"]).stderr
    assert not marks(world, repo / "sub/n") and "H sub/n" in git("ls-files", "-v")
    assert world.run(["true"]).stderr == ""


def test_the_library_checks_before_each_result(world, tier, repo):
    with stockade.Sandbox(world.policy()) as box:
        ok(box.run(sh("git init -q n; git -C n commit -qm x --allow-empty; git add n"), capture_output=True))
        for _ in range(2):
            (notice,) = box.run(planting(world, 'git -C n config core.fsmonitor "$RUN"')).notices
            assert notice.startswith("set aside core.fsmonitor") and not marks(world, repo / "n")
            assert box.run(["true"]).notices == ()
        box.popen(["touch", ".mcp.json"]).wait()
    assert box.notices() == (f"added {repo}/.mcp.json, which a program outside may act on",)


def test_a_redirected_git_file_grants_nothing(world, tier, repo):
    victim = make_repo(world.outside / "victim", secret=SECRET)
    git("worktree", "add", "-q", world.outside / "theirs", cwd=victim)
    git("worktree", "add", "-q", linked := world.home / "code/linked")
    pointer, look = (linked / ".git").read_text(), ["git", f"--git-dir={victim}/.git", "show", "HEAD:secret"]
    assert ok(bare(look)) == SECRET
    world.run(sh(f"echo 'gitdir: {victim}/.git' > .git"), cwd=linked)
    assert (linked / ".git").read_text() == pointer
    for target in ".git", ".git/worktrees/theirs":  # as if the guard had missed it
        write(linked / ".git", f"gitdir: {victim}/{target}\n")
        done = world.run(look, cwd=linked)
        assert (done.stdout, "does not name this project in turn" in done.stderr) == ("", True)
    write(linked / ".git", pointer)
    write(repo / ".git/worktrees/linked/commondir", f"{victim}/.git\n")
    assert world.run(look, cwd=linked).stdout == ""


@pytest.mark.parametrize("kind", ["worktree", "clone"])
def test_removing_git_does_not_widen_the_project(world, tier, repo, kind):
    git("worktree", "add", "-q", "inner") if kind == "worktree" else git("clone", "-q", ".", "inner")
    world.run(["rm", "-rf", ".git"], cwd=repo / "inner")
    assert world.run(["cat", repo / "a"], cwd=repo / "inner").stdout == ""


def test_a_link_in_place_of_a_control_file_is_not_followed(world, tier, repo):
    canary = write(world.outside / "canary", f"[core]\npager = {SECRET}\n")
    near = write(repo / "near", "not a config")
    links = f"ln -s {canary} .git/config.worktree; ln -s ../near .git/commondir; ln -sf {canary} .git/config; true"
    ok(world.run(sh(links)))
    assert (canary.read_text(), near.read_text()) == (f"[core]\npager = {SECRET}\n", "not a config")
    assert git("status", "-s") == "?? near\n"
    assert not any(SECRET in path.read_text() for path in world.home.glob(".local/state/stockade/set-aside/*/*"))


@only("namespaces")
def test_stockades_own_installation_is_read_only_in_a_writable_grant(world, tier):
    code = Path(shutil.copytree(Path(stockade.__file__).parent, world.project / "lib/stockade"))
    start = "import sys; sys.path.insert(0, 'lib'); import stockade.cli.main as m; m.main()"
    command = python(f"open('{code}/__init__.py', 'a')")
    ok(bare([STOCKADE, "run", "--", *command]))
    assert "Read-only" in bare([sys.executable, "-c", start, "run", "--", *command]).stderr


@pytest.mark.parametrize("seed", range(4))
def test_a_config_that_we_accept_means_the_same_to_git(tmp_path, seed):
    pieces = ["[core]", '[a "B.c"]', "[a.B]", "[", "]", "k", "Key-1", "=", " = ", " ", "\t", '"', "\\", "\\n", "\\\n"]
    pieces += ["\n", "\n", "\r\n", "#", ";", "v", "\nk = v", "\nk = v", '[a "\\""]']
    chance, accepted = random.Random(seed), 0
    while accepted < 60:
        text = "[s]" + "".join(chance.choices(pieces, k=chance.randint(1, 9)))
        try:
            settings = gitconfig.parse(text)
        except ValueError:
            continue
        accepted += bool(settings)
        for variant in (text, gitconfig.write(settings)) if settings else ():
            (tmp_path / "c").write_bytes(variant.encode())
            theirs = git("config", "-f", tmp_path / "c", "-lz").replace("\t", " ")  # old gits turn a tab into a space
            ours = "".join(key + ("" if value is None else f"\n{value}") + "\0" for key, value, _, _ in settings)
            assert theirs == ours.replace("\t", " "), repr(variant)


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_an_index_is_read_as_git_reads_it(tmp_path, version, hashing):
    size = 20 if hashing == "sha1" else 32
    names = [f"{'long/' * (n % 50)}{n} é" for n in range(300)] + ["x/" * 2100 + "y"]
    git("init", "-q", f"--object-format={hashing}", tmp_path)
    listed = "".join(f"{160000 if n % 3 == 0 else 100644} {'ab' * size}\t{name}\n" for n, name in enumerate(names))
    git("update-index", "--index-info", cwd=tmp_path, input=listed)
    git("update-index", "--skip-worktree", names[1], cwd=tmp_path) if version > 2 else None
    git("-c", "index.threads=4", "update-index", "--force-write-index", f"--index-version={version}", cwd=tmp_path)
    data = (tmp_path / ".git/index").read_bytes()
    assert (data[7], b"IEOT" in data) == (version, True)
    index = gitindex.parse(data, size)
    assert sorted(gitindex.gitlinks(index)) == sorted(names[::3])
    listed = git("ls-files", "-stv", cwd=tmp_path)
    (tmp_path / ".git/index").write_bytes(gitindex.write(index, size))
    assert git("ls-files", "-stv", cwd=tmp_path) == listed
    at = data.rindex(b"IEOT") + 20
    for spoilt in data[:2000], data[:at] + bytes(4) + data[at + 4 :]:
        with pytest.raises(ValueError):
            gitindex.parse(spoilt, size)


def test_an_ignore_file_under_a_condition_does_not_replace_the_users(world, tier, repo):
    write(world.home / ".config/git/ignore", "*.swp\n")
    write(world.home / ".gitconfig-work", "[include]\npath = .gitconfig-more\n")
    write(world.home / ".gitconfig-more", "[core]\nexcludesFile = ~/.ignore-work\n")
    write(world.home / ".gitconfig", IDENTITY + '[includeIf "gitdir:~/elsewhere/"]\npath = .gitconfig-work\n')
    assert ok(world.run(sh("touch x x.swp; git status -s"))) == "?? x\n"


def test_a_nested_repository_is_found_through_core_worktree_with_sha256(world):
    git("init", "-q", "--object-format=sha256")
    git("config", "core.worktree", world.outside)
    git("init", "-q", nested := world.outside / "nested")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 64},nested")
    found = Repos(Disk(), [str(world.project)], lambda path: True, trusted=True)
    assert (str(nested) in found.trees, found.unreadable) == (True, {})
