"""`--with`, and secrets from `.env` or a command, in a real guest."""

import shutil

import pytest
from guests import slow
from mock_github import TOKEN
from repositories import make_repo
from support import SECRET, bare, git, need, refused, write

pytestmark = slow
FLAG = "--secret", "KEY=api.example.com"


@pytest.fixture(autouse=True)
def saved(world, monkeypatch):
    for name in "KEY", "GH_TOKEN", "GITHUB_TOKEN", "GH_CONFIG_DIR":
        monkeypatch.delenv(name, raising=False)
    write(world.project / ".env", f"KEY={SECRET}\n")


@pytest.mark.long
def test_a_guest_uses_keys_from_env_and_gh_and_holds_neither(guests, lab, world):
    need("gh")
    write(world.home / ".config/gh/hosts.yml", f"github.com:\n  user: me\n  oauth_token: {TOKEN}\n")
    shutil.rmtree(lab.folder / "github", ignore_errors=True)
    git("clone", "-q", "--bare", make_repo(world.outside / "source"), lab.folder / "github/owner/private.git")
    guests.start("--with", "github", *FLAG)
    send = 'curl -fsS -H "Authorization: $KEY" https://api.example.com/hello'
    inside = guests.sh(f"git clone -q https://github.com/owner/private.git ~/copy; {send}; env; cat ~/.stockade/env")
    assert TOKEN not in inside and SECRET not in inside
    assert "403" in guests.attempt("cd ~/copy; commit new; git push").stderr
    guests.kill("supervisor")
    guests.sh(send)
    assert [each["headers"]["Authorization"] for each in lab.seen("http")] == [SECRET] * 2
    assert not bare(["grep", "-rlI", "-e", SECRET, "-e", TOKEN, guests.folder]).stdout


def test_a_value_that_the_guest_could_read_is_refused(offline_guests):
    refused(offline_guests("start", *FLAG, "--env-file", ".env"), "--env-file would copy its value")
    git("add", "-f", ".env")
    refused(offline_guests("start", *FLAG), "git has a copy")
