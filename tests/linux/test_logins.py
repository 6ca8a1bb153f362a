"""The login that a profile's private homes share."""

import re
from pathlib import Path

import pytest
from support import conversation, ok, sh, until

LOGIN = "-s", 'extends = "project"\nhome.login = [".tool/login.json"]'
FILE = "~/.tool/login.json"


def token(number):
    return f'{{"token": "fake-{number}"}}\n'


def saving(number):
    return f"mkdir -p ~/.tool; printf %s '{token(number)}' > ~/.tool/new; mv ~/.tool/new {FILE}"


def shown(world, **options):
    return world.run(sh(f"cat {FILE}"), *LOGIN, **options).stdout


def kept(said):
    return Path(re.search(r"kept in (\S+)", said)[1]).read_text()


def elsewhere(world, monkeypatch, *flags):
    with monkeypatch.context() as patch:
        patch.chdir(world.outside)
        return conversation(world, *LOGIN, *flags)


def test_a_first_login_and_a_renewed_token_reach_running_projects(world, tier, monkeypatch):
    here, there = conversation(world, *LOGIN)[1], elsewhere(world, monkeypatch)[1]
    for number, (one, other) in enumerate([(here, there), (there, here), (here, there)]):
        assert one(saving(number)) == ""
        until(lambda: other(f"cat {FILE}") == token(number))  # noqa: B023


def test_a_renewed_token_goes_to_and_from_a_run_under_review(world, namespaces, monkeypatch):
    ok(world.run(sh(saving("first")), *LOGIN))
    here, there = conversation(world, *LOGIN)[1], elsewhere(world, monkeypatch, "--review")[1]
    elsewhere(world, monkeypatch)  # which replaces the file beneath the layer
    assert there(f"cat {FILE}") == token("first")
    for number, (one, other) in enumerate([(here, there), (there, here), (here, there)]):
        assert one(saving(number)) == ""
        until(lambda: other(f"cat {FILE}") == token(number))  # noqa: B023


def test_a_file_that_is_empty_while_it_is_saved_signs_nobody_out(world, tier, monkeypatch):
    ok(world.run(sh(saving(1)), *LOGIN))
    done = world.run(sh(f"sleep 0.2; (sleep 0.3; printf %s '{token(1)}') > {FILE}"), *LOGIN)
    assert (done.stderr, shown(world, cwd=world.outside)) == ("", token(1))


@pytest.mark.parametrize("logout", [f"rm {FILE}", f": > {FILE}", f"echo {{}} > {FILE}"])
def test_a_logout_lasts_in_every_project_and_leaves_a_copy(world, tier, logout):
    ok(world.run(sh(saving(1)), *LOGIN))
    assert shown(world, cwd=world.outside) == token(1)
    said = world.run(sh(logout), *LOGIN).stderr
    assert ("removed or emptied" in said, kept(said)) == (True, token(1))
    assert "fake" not in shown(world, cwd=world.outside) + shown(world)
    ok(world.run(sh(saving(2)), *LOGIN, cwd=world.outside))
    assert shown(world) == token(2)


def test_a_logout_reaches_a_running_project(world, tier, monkeypatch):
    ok(world.run(sh(saving(1)), *LOGIN))
    here, there = conversation(world, *LOGIN)[1], elsewhere(world, monkeypatch)[1]
    here(f"rm {FILE}")
    until(lambda: "No such file" in there(f"cat {FILE}"))


def test_the_user_is_told_when_the_shared_login_is_replaced(world, tier):
    assert world.run(sh(saving(1)), *LOGIN).stderr == ""
    said = world.run(sh(f"{saving(2)}; touch -d 2001-01-01 {FILE}"), *LOGIN, cwd=world.outside).stderr
    assert ("replaced the login" in said, kept(said), shown(world)) == (True, token(1), token(2))


def test_a_reset_with_the_login_leaves_no_copy_of_it(world):
    for number in 1, 2:
        ok(world.run(sh(f"mkdir -p ~/.codex; echo fake-{number} > ~/.codex/auth.json"), "-p", "codex"))
    assert len(list(world.home.rglob("auth.json"))) == 3
    ok(world.cli("home", "reset", "-p", "codex", "--login"))
    assert not list(world.home.rglob("auth.json"))
