"""`run --review --continue`."""

import pytest
from reviews import plain_files, review, under_review
from support import bare, git, ok, refused, sh, write

pytestmark = pytest.mark.usefixtures("namespaces")


def test_a_run_goes_on_in_the_waiting_review(world, repo):
    refused(world.run(["true"], "--review", "--continue"), "no review to go on in")
    refused(world.run(["true"], "--continue"), "--review")
    under_review(world, "echo one >> a; git commit -qam one; echo one > new; rm -r sub; echo one > ~/note")
    write(repo / "mine", "mine\n"), write(repo / "sub/mine", "mine\n")
    done = under_review(world, "cat ~/note; ls; echo two | tee -a a new mine >&2; git commit -qam two", "--continue")
    assert (done.stdout.split(), len(ok(review(world, "list")).splitlines())) == (["one", "a", "mine", "new"], 1)
    ok(review(world, "apply"))
    assert {
        str(path.relative_to(repo)): path.read_text() for path in plain_files(repo) if ".git" not in path.parts
    } == {
        "a": "a\none\ntwo\n",
        "new": "one\ntwo\n",
        "mine": "mine\ntwo\n",
        "sub/mine": "mine\n",
    }
    assert git("log", "--format=%s").split() == ["two", "one", "first"]


def test_going_on_forgets_no_conflict_and_makes_none_of_what_was_applied(world, repo):
    under_review(world, "echo one | tee a sub/b")
    write(repo / "a", "mine\n")
    ok(review(world, "apply", "--only", "sub"))
    under_review(world, "echo two | tee a sub/b", "--continue")
    refused(review(world, "apply"), repo / "a")
    ok(review(world, "apply", "--skip-conflicts"))
    assert ((repo / "a").read_text(), (repo / "sub/b").read_text()) == ("mine\n", "two\n")
    refused(world.run(["true"], "--review", "--continue", "--all", repo.parent), "the same writable grants")
    assert len(ok(review(world, "list")).splitlines()) == 1


def test_going_on_builds_on_what_the_user_has_committed_since(world, repo):
    under_review(world, "echo one >> a; git add a")
    write(repo / "mine"), git("add", "mine"), git("commit", "-qm", "mine")
    under_review(world, "git commit -qam run", "--continue")
    ok(review(world, "apply"))
    assert (git("log", "--format=%s").split(), git("status", "-s")) == (["run", "mine", "first"], "")


def going_on(world, script):
    return under_review(world, script, "--continue")


@pytest.mark.parametrize("first", ["echo x >> a; git checkout -q a", "touch a", "rm -r sub a; git checkout -q ."])
def test_a_file_that_the_review_does_not_change_is_the_users(world, repo, first):
    under_review(world, f"{first}; touch new")
    ok(bare(sh("echo mine | tee a sub/b sub/c; git add .; git commit -qm mine")))
    assert going_on(world, "cat a sub/b sub/c; git add -A; git commit -qm run").stdout == "mine\n" * 3
    ok(review(world, "apply"))
    assert (git("show", "--format=", "--name-only"), git("status", "-s")) == ("new\n", "")


def test_what_was_removed_from_a_folder_that_the_run_made_anew_stays_removed(world, repo):
    under_review(world, "rm -r sub; mkdir sub; touch sub/new")
    write(repo / "sub/mine")
    assert going_on(world, "ls sub").stdout.split() == ["mine", "new"]
    ok(review(world, "apply"))
    assert [path.name for path in plain_files(repo / "sub")] == ["mine", "new"]


@pytest.mark.parametrize(("mine", "expected"), [("a\n", "a\nrun\n"), ("mine\n", "mine\nrun\n")])
def test_a_file_that_was_applied_is_the_users_again(world, repo, mine, expected):
    file = write(world.outside / "granted", "a\n")
    script = f"echo run | tee -a a {file}; touch waiting"
    under_review(world, script, "--write", file)
    ok(review(world, "apply", "--only", "a", "--only", file))
    write(repo / "a", mine), write(file, mine)
    under_review(world, script, "--continue", "--write", file)
    ok(review(world, "apply"))
    assert ((repo / "a").read_text(), file.read_text()) == (expected, expected)


@pytest.mark.parametrize("mine", ["git switch -qc mine", "true"])
@pytest.mark.parametrize("first", ["git commit -qm one", "git switch -qc side; git commit -qm one; git switch -q main"])
def test_no_commit_of_a_further_run_undoes_one_of_the_users(world, repo, first, mine):
    under_review(world, f"touch one; git add one; {first}")
    ok(bare(sh(f"{mine}; echo mine >> a; git commit -qam mine")))
    branch = git("branch", "--show-current")
    going_on(world, "touch two; git add two; git commit -qm two")
    ok(review(world, "apply"))
    assert (git("branch", "--show-current"), git("show", "HEAD:a")) == (branch, "a\nmine\n")
    assert {"one", "two"} <= set(git("log", "--all", "--format=%s").split())


def test_a_further_run_follows_the_user_to_another_branch(world, repo):
    git("branch", "other")
    under_review(world, "touch one; git switch -q other; git switch -q main")
    git("switch", "-q", "other")
    assert going_on(world, "git branch --show-current").stdout == "other\n"
    ok(review(world, "apply"))
    assert git("branch", "--show-current") == "other\n"


def test_an_applied_commit_that_the_user_dropped_does_not_come_back(world, repo):
    under_review(world, "mkdir node_modules; touch node_modules/x; echo run >> a; git commit -qam run")
    ok(review(world, "apply", "--no-ignored"))
    git("reset", "-q", "--hard", "HEAD~")
    going_on(world, "touch two")
    ok(review(world, "apply"))
    assert (git("log", "--format=%s"), git("status", "-suno")) == ("first\n", "")


def test_what_a_run_set_in_git_lasts_while_the_user_leaves_git_alone(world, repo):
    under_review(world, "git remote add there https://example.com/x; touch one; git add one")
    assert going_on(world, "git remote; git status -s").stdout == "there\nA  one\n"
