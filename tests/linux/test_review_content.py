"""What a review holds besides plain edits, and how `diff` shows it."""

import hashlib
import os
import re

import pytest
from disks import on_a_small_disk
from repositories import LOCAL_SUBMODULES, make_repo
from reviews import review, under_review
from support import bare, git, need, ok, sh, write

pytestmark = pytest.mark.usefixtures("namespaces")


def test_an_lfs_file_on_a_side_branch_arrives(world, repo):
    need("git-lfs")
    git("lfs", "install", "--skip-repo")
    commit = "git lfs track '*.bin'; echo $PWD > a.bin; git add -A; git commit -qm big"
    script = f"git switch -qc side; {commit}; git switch -q main; git init -q new; cd new; {commit}; rm a.bin"
    under_review(world, script)
    ok(review(world, "apply"))
    git("switch", "-q", "side"), git("restore", ".", cwd=repo / "new")
    assert [(top / "a.bin").read_text() for top in (repo, repo / "new")] == [f"{repo}\n", f"{repo}/new\n"]


@pytest.mark.parametrize(
    "place", ["lfs/objects/{0:.2}/{1:.2}/{0}", "annex/objects/aB/c1/SHA256E-s5--{0}.x/SHA256E-s5--{0}.x"]
)
def test_a_large_file_arrives_only_under_its_own_hash(world, repo, place):
    oid = hashlib.sha256(b"true\n").hexdigest()
    path = repo / ".git" / place.format(oid, oid[2:])
    under_review(world, f"mkdir -p {path.parent}; echo fake > {path}")
    said = review(world, "apply").stderr
    assert ("cannot be checked" in said, "keeps the rest" in said, path.exists()) == (True, True, False)
    under_review(world, f"echo true > {path}", "--continue")
    ok(review(world, "apply"))
    assert (path.read_text(), ok(review(world, "list"))) == ("true\n", "")


@pytest.mark.parametrize(
    "script",
    [
        "echo WORK > a; git add a; echo other > a",
        "echo WORK > new; git add new; rm new",
        "echo WORK > a; git commit -qam x; git reset -q --hard HEAD~",
        "echo WORK > a; git commit -qam x; echo other > a; git commit -q --amend -am y",
        "git switch -qc side; echo WORK > a; git commit -qam x; git switch -q main; git branch -qD side",
        "git switch -q --detach; echo WORK > a; git commit -qam x; git switch -q main",
        "git commit -q --allow-empty -m x; echo WORK > a; ! git rebase -q --autostash -x false HEAD~",
    ],
)
def test_work_that_only_git_holds_arrives(world, repo, script):
    under_review(world, script)
    assert "refs/stockade/" in review(world, "apply").stderr
    git("gc", "-q", "--prune=now")
    assert "+WORK" in git("log", "--all", "--reflog", "-m", "-p")
    git("fsck", "--strict")


def test_commits_in_a_submodule_that_the_run_added_arrive(world, repo):
    source = make_repo(world.outside / "source")
    write(world.home / ".gitconfig", (world.home / ".gitconfig").read_text() + LOCAL_SUBMODULES)
    add = f"git -c protocol.file.allow=always submodule -q add {source} lib"
    under_review(world, f"{add}; git -C lib commit -q --allow-empty -m inner; git commit -qam outer", "--read", source)
    ok(review(world, "apply"))
    assert (git("log", "-1", "--format=%s", cwd=repo / "lib"), git("status", "-s")) == ("inner\n", "")


@pytest.mark.parametrize(
    "script",
    [
        "echo EVIL > a; git commit -qam x; echo a > a",
        "echo EVIL > a; git commit -qam x; echo fine > a",
        "echo EVIL > a; git commit -qam x; git revert --no-edit HEAD",
        "git switch -qc side; echo EVIL > a; git commit -qam x; git switch -q main; echo fine > a; git commit -qam y",
        "echo EVIL > a; git commit -qam x; echo fine > a; git commit -qam y",
        "echo EVIL > 'x\n:y'; git add .; git commit -qm x; rm x*",
        "git init -q new; cd new; echo EVIL > a; git add a; git commit -qm x; echo fine > a",
    ],
)
def test_the_diff_shows_what_a_commit_holds_and_the_files_do_not(world, repo, script):
    under_review(world, script)
    patch = ok(review(world, "diff"))
    assert "\n# +EVIL\n" in patch
    git("apply", "--check", "--allow-empty", input=patch)


def test_the_diff_shows_ordinary_commits_once(world, repo):
    under_review(
        world, "for n in 1 2; do echo line$n > $n; git add .; git commit -qm $n; done; git rm -q a; git commit -qm 3"
    )
    patch = ok(review(world, "diff"))
    assert (patch.count("+line1"), "Committed in" in patch) == (1, False)


def test_an_ignored_folder_is_one_line(world, repo):
    need("npm")
    write(repo / "dep/package.json", '{"name": "dep", "version": "1.0.0"}'), write(repo / "dep/index.js", "INSTALLED\n")
    write(repo / "package.json", "{}"), write(repo / ".gitignore", "build/\n")
    ok(bare(sh("npm pack --silent ./dep")))
    install = "npm install --offline --no-audit --no-fund --no-save ./dep-1.0.0.tgz"
    under_review(world, f"{install}; mkdir -p sub/build/x; echo BUILT > sub/build/x/out; echo edit >> a")
    patch = ok(review(world, "diff"))
    groups = re.findall(r"^# (.*?) \(shown with --all", patch, re.M)
    assert groups == ["the private home", "node_modules/", "sub/build/"]
    assert (patch.count("diff --git"), "+edit\n" in patch, len(patch.splitlines()) < 15) == (1, True, True)
    assert all(word in ok(review(world, "diff", "--all")) for word in ("+INSTALLED", "+BUILT"))
    assert "+BUILT" in ok(review(world, "diff", "--only", "sub/build"))
    ok(review(world, "apply", "--no-ignored"))
    assert ((repo / "a").read_text(), (repo / "node_modules").exists(), os.listdir(repo / "sub")) == (
        "a\nedit\n",
        False,
        ["b"],
    )
    ok(review(world, "apply"))
    assert (repo / "node_modules/dep/index.js").exists()


@pytest.mark.parametrize(
    "script",
    [
        "echo sub >> .gitignore; echo EVIL > sub/new",
        "echo sub >> .git/info/exclude; echo EVIL > sub/new",
        "touch sub/CACHEDIR.TAG; echo EVIL > sub/new",
        "echo EVIL > dist/tracked",
        "touch dist/new; git add -f dist; git commit -qm x; echo EVIL > dist/new",
        "mkdir sub/util; touch sub/util/CACHEDIR.TAG sub/util/pyvenv.cfg; echo EVIL > sub/util/__init__.py",
        "echo EVIL > dist/.envrc",
        "mkdir .idea; echo EVIL > .idea/x.xml",
    ],
)
def test_a_run_cannot_pass_an_edit_off_as_ignored(world, repo, script):
    write(repo / "dist/tracked"), git("add", "."), write(repo / ".gitignore", "dist\n.idea\n")
    under_review(world, script)
    assert "\n+EVIL\n" in ok(review(world, "diff"))


PERSISTENT = "-s", 'extends = "project"\nallow.cache = true\nhome.login = [".tool/login"]'
PLANT = "mkdir -p $(python3 -m site --user-site); echo 'print(666)' > $(python3 -m site --user-site)/usercustomize.py"


@pytest.mark.parametrize("ending", ["discard", "apply"])
def test_the_private_home_and_cache_wait_for_the_review_and_logins_do_not(world, ending):
    script = f"{PLANT}; echo 666 > $XDG_CACHE_HOME/x; mkdir ~/.tool; echo token > ~/.tool/login"
    assert "private HOME" in under_review(world, script, *PERSISTENT).stderr
    later = sh("python3 -c ''; cat $XDG_CACHE_HOME/x ~/.tool/login")
    assert world.run(later, *PERSISTENT).stdout.split() == ["token"]
    ok(review(world, ending))
    assert world.run(later, *PERSISTENT).stdout.split() == (["666", "666", "token"] if ending == "apply" else ["token"])


def test_a_file_of_the_private_home_that_another_run_changed_blocks_nothing_and_both_versions_stay(world):
    under_review(world, "touch new; echo one > ~/.history")
    ok(world.run(sh("echo two > ~/.history")))
    assert "another run" in review(world, "apply").stderr and (world.project / "new").exists()
    assert sorted(path.read_text() for path in world.home.rglob(".history")) == ["one\n", "two\n"]


def test_the_diff_of_a_file_of_1_gb_takes_little_memory(world):
    under_review(world, "head -c 200k /dev/urandom > big; truncate -s 1G big")
    world.launcher[:0] = [need("prlimit"), f"--data={200 << 20}"]
    assert "very large" in ok(review(world, "diff", "--color"))
    assert f"literal {1 << 30}\n" in ok(review(world, "diff"))


def test_a_long_binary_file_comes_through_the_patch_whole(world):
    data = write(world.outside / "data")
    data.write_bytes(os.urandom(700_001))
    under_review(world, f"cp {data} copy", "--read", data)
    git("apply", input=ok(review(world, "diff")))
    assert (world.project / "copy").read_bytes() == data.read_bytes()


def test_a_full_state_disk_gives_the_remedy_and_loses_nothing(world, repo):
    script = """try run -q --review -- sh -c 'echo new > a; git commit -qam x; rm -r sub'
        rm $small/stockade/reviews-v1/*/changes.json $small/stockade/reviews-v1/*/0.bundle  # as a killed run leaves it
        fill; try review diff; rm -r $small/fill; try review diff | grep -c -e +new -e 'Pat Example: x'
        fill; try review apply; cat a; ls -A . sub; rm -r $small/fill; try review apply; cat a"""
    done = on_a_small_disk(world, world.home / ".local/state", script)
    assert done.stdout.split() == "=0 =125 2 =125 a .: .git a sub sub: b =0 new".split(), done.stderr
    assert done.stderr.count("Free some room") == 2 and git("log", "--format=%s").split() == ["x", "first"]


def test_a_branch_whose_name_clashes_with_the_users_is_set_aside(world, repo):
    git("branch", "feat")
    under_review(world, "git branch -qD feat; git switch -qc feat/x; git commit -q --allow-empty -m run")
    assert "refs/stockade/" in review(world, "apply").stderr
    assert git("status", "-sb") == "## main\n"


def test_commits_on_a_remotes_branch_arrive_in_a_shallow_clone(world, repo):
    git("switch", "-qc", "other"), git("commit", "-q", "--allow-empty", "-m", "theirs"), git("switch", "-q", "main")
    git("commit", "-q", "--allow-empty", "-m", "second")
    git("clone", "-q", "--depth=1", "--no-single-branch", f"file://{repo}", clone := repo.parent / "clone")
    under_review(world, "git switch -q other; echo run >> a; git commit -qam run", cwd=clone)
    ok(review(world, "apply", cwd=clone))
    assert (git("log", "--format=%s", cwd=clone).split(), git("status", "-s", cwd=clone)) == (["run", "theirs"], "")
