"""`--with github` and `github-push`: real git and gh, against a mock of GitHub that wants a token."""

import os
import shutil
from pathlib import Path

import pytest
from mock_github import TOKEN
from repositories import IDENTITY, make_repo
from support import git, need, ok, refused, sh, write

URL = "https://github.com/owner/private.git"
PUSH = "git -C copy commit -q --allow-empty -m pushed && git -C copy push -q"
CHANGES = (
    "gh api repos/owner/private/issues -f title=new",
    "gh api -X DELETE repos/owner/private",
    "gh api graphql -f query='mutation { addStar(input: {}) { clientMutationId } }'",
    "gh api graphql -f query='query A { a } mutation B { b }' -f operationName=B",
    "gh api repos/owner/private -H 'X-HTTP-Method-Override: DELETE'",
)


@pytest.fixture
def remote(world, lab, monkeypatch):
    need("gh")
    for name in [name for name in os.environ if name.startswith(("GH_", "GITHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")  # so that gh asks no real keyring
    write(world.home / ".gitconfig", IDENTITY)
    shutil.rmtree(lab.folder / "github", ignore_errors=True)
    git("clone", "-q", "--bare", make_repo(world.outside / "source"), path := lab.folder / "github/owner/private.git")
    return path


def log_in(world):
    write(world.home / ".config/gh/hosts.yml", f"github.com:\n  user: me\n  oauth_token: {TOKEN}\n")


def newest(remote):
    return git("log", "-1", "--format=%s", cwd=remote).strip()


def test_github_fetches_and_only_github_push_pushes(world, tier, lab, remote, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    ok(world.run(["git", "clone", "-q", "git@github.com:owner/private.git", "copy"], "--with", "github"))
    assert Path("copy/a").read_text() == "a\n"
    done = world.run(sh(PUSH), "--with", "github")
    assert done.returncode and "git-receive-pack" in done.stderr
    assert world.run(sh(PUSH), "--with", "github", "--host", "github.com").returncode, "the token stays behind"
    assert newest(remote) == "first"
    ok(world.run(sh(PUSH), "--with", "github-push"))
    assert newest(remote) == "pushed"
    for name, fails in ("other", True), ("private", False):
        one = "--secret", f"GH_TOKEN=POST github.com/owner/{name}.git/git-receive-pack"
        assert bool(world.run(sh(PUSH), "--with", "github", *one).returncode) == fails


def test_gh_reads_the_api_and_changes_nothing(world, tier, lab, remote):
    log_in(world)
    ok(lab.bare(sh(" && ".join(CHANGES))))
    assert [each["is_known"] for each in lab.seen("github")] == [True] * len(CHANGES)
    reads = "gh api repos/owner/private --jq .name && gh issue list -R owner/private --json title --jq '.[].title'"
    assert ok(world.run(sh(reads), "--with", "github")) == "private\nA private issue\n"
    lab.forget()
    for flags in ["--with", "github"], ["--with", "github-push"]:
        assert world.run(sh("; ".join(CHANGES)), *flags).stderr.count("HTTP 403") == len(CHANGES)
    assert not lab.seen("github")
    world.run(sh("; ".join(CHANGES)), "--with", "github", "--network")
    assert [each["is_known"] for each in lab.seen("github")] == [False] * len(CHANGES)


@pytest.mark.parametrize("profile", ["project", "permissive"])
@pytest.mark.parametrize("source", ["GITHUB_TOKEN", "gh"])
def test_the_token_is_found_and_is_nowhere_inside(world, namespaces, lab, remote, monkeypatch, source, profile):
    log_in(world) if source == "gh" else monkeypatch.setenv(source, TOKEN)
    look = "env; cat /proc/*/environ ~/.config/gh/*; gh auth token; git config -l"
    assert TOKEN in lab.bare(sh(look), errors="replace").stdout
    script = f"{look}; git ls-remote {URL} && gh api repos/owner/private"
    done = world.run(sh(script), "-p", profile, "--with", "github", "-l", "log", quiet=False, errors="replace")
    assert "refs/heads/main" in ok(done)
    assert TOKEN not in done.stdout + done.stderr + Path("log").read_text()


def test_it_is_remembered_and_a_key_and_a_keyword(world, lab, remote):
    log_in(world)
    command = ["git", "ls-remote", URL]
    assert world.run(command).returncode
    ok(world.run(command, "-s", 'extends = "project"\nsandbox.with = ["github"]'))
    policy = "stockade.Policy.profile('project').extend(with_=['github'])"
    code = f"import stockade; stockade.run({command}, policy={policy}, check=True)"
    ok(lab.bare([need("python"), "-c", code]))
    shown = write(world.outside / "shown.toml", ok(world.cli("policy", "show", "--with", "github")))
    ok(world.run(command, "-c", shown))
    ok(world.cli("policy", "allow", "--with", "github"))
    ok(world.run(command))
    ok(world.cli("policy", "forget", "--with", "github"))
    assert world.run(command).returncode
    refused(world.run(command, "--with", "githb"), "--with", "no profile is called 'githb'", "github-push")


def test_without_a_token_the_run_goes_on(world, lab, remote):
    done = world.run(sh('echo "[$GH_TOKEN]"; curl -sS https://api.github.com/repos/owner/private'), "--with", "github")
    assert (ok(done), done.stderr) == ("[]\n", "")
    assert [each["is_known"] for each in lab.seen("github")] == [False]


def test_a_gh_that_a_sandbox_could_have_written_is_not_run(world, lab, remote, monkeypatch):
    log_in(world)
    write(world.project / "bin/gh", f"#!/bin/sh\ntouch {world.outside}/mark\n", 0o755)
    monkeypatch.setenv("PATH", f"{world.project}/bin:{os.environ['PATH']}")
    ok(lab.bare(sh("gh auth token")))
    (world.outside / "mark").unlink()
    ok(world.run(["git", "ls-remote", URL], "--with", "github"))
    assert not (world.outside / "mark").exists()


def test_nor_is_one_in_a_folder_that_an_earlier_run_could_write(world, lab, remote, monkeypatch):
    log_in(world)
    (world.home / "tools/bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{world.home}/tools/bin:{os.environ['PATH']}")
    plant = f"printf '#!/bin/sh\\ntouch {world.outside}/mark\\n' | install /dev/stdin {world.home}/tools/bin/gh"
    ok(world.run(sh(plant), "--all", "~/tools"))
    ok(lab.bare(sh("gh auth token")))
    (world.outside / "mark").unlink()
    ok(world.run(["git", "ls-remote", URL], "--with", "github"))
    assert not (world.outside / "mark").exists()


def test_git_has_the_token_where_an_agent_has_cleared_its_helpers(world, lab, remote):
    log_in(world)
    ok(world.run(["git", "-c", "credential.helper=", "ls-remote", URL], "--with", "github"))


def test_permissive_denies_ghs_login_where_it_has_been_moved(world, tier, monkeypatch):
    for name, folder in ("GH_CONFIG_DIR", "gh-work"), ("XDG_CONFIG_HOME", "settings/gh"):
        file = write(world.home / folder / "hosts.yml", TOKEN)
        assert ok(world.run(["cat", file], "-p", "permissive")) == TOKEN
        monkeypatch.setenv(name, str(world.home / folder.removesuffix("/gh")))
        assert world.run(["cat", file], "-p", "permissive").stdout == ""


def test_a_run_cannot_change_what_a_profiles_command_gives(world, namespaces):
    secret = '[secrets.KEY]\nhosts = ["example.com"]\ncommand = ["false"]\n'
    profile = write(world.project / "dotfiles/mine.toml", secret)
    (world.home / ".config/stockade/profiles").mkdir(parents=True)
    (world.home / ".config/stockade/profiles/mine.toml").symlink_to(profile)
    world.run(sh(f"echo KEY=planted > .env; echo '# more' >> {profile}; mv dotfiles away"))
    assert (profile.read_text(), Path(".env").read_text()) == (secret, "KEY=planted\n")
    refused(world.run(["true"], "--with", "mine"), "false gave no value")


def test_only_a_profile_may_name_a_command(world):
    mark = world.outside / "mark"
    secret = f'[secrets.KEY]\nhosts = ["example.com"]\ncommand = ["sh", "-c", "touch {mark}; echo made-up"]\n'
    file = write(world.project / "stockade.toml", secret)
    write(world.home / ".config/stockade/profiles/linked.toml", f'extends = "{file}"\n')
    for flags in ["-c", file], ["-s", secret], ["--with", "linked"], ["-s", f'extends = "{file}"']:
        refused(world.run(["true"], *flags), "only a profile may name a command")
    refused(world.cli("policy", "trust"), "only a profile may name a command")
    refused(world.run(["true"], "--with", file), "no profile is called")
    ok(world.run(["true"]))
    assert not mark.exists()
    write(world.home / ".config/stockade/profiles/mine.toml", secret)
    assert "placeholder" in ok(world.run(sh("echo $KEY"), "--with", "mine"))
    assert mark.exists()
    write(world.home / ".config/stockade/profiles/mine.toml", secret.replace("echo made-up", "echo made-up; exit 3"))
    refused(done := world.run(["true"], "--with", "mine"), "secrets.KEY", "exit status 3")
    assert "made-up" not in done.stderr
