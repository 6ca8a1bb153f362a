"""The note on the sandbox, YAML without its keys, and login files that hold more than a login. No agent runs here."""

import json

import pytest
from support import SECRET, bare, conversation, ok, sh, until, write

from stockade.home.copies import without_tokens
from stockade.home.note import TEXT

GEMINI, FILE = ("-p", "gemini"), "~/.gemini/GEMINI.md"


def shown(world, *flags, file=FILE):
    done = world.run(sh(f"cat {file}"), *flags)
    assert done.stderr == ""
    return ok(done)


def test_the_note_comes_once_after_your_instructions_as_they_come_and_go(world, tier):
    alone = shown(world, *GEMINI)
    assert alone.count(TEXT) == 1
    yours = write(world.home / ".gemini/GEMINI.md", "Mine.")
    assert shown(world, *GEMINI) == shown(world, *GEMINI) == f"Mine.\n{alone}"
    assert yours.read_text() == "Mine."
    assert shown(world, *GEMINI, "--deny", yours) == alone
    yours.unlink()
    assert shown(world, *GEMINI) == alone


def test_what_the_agent_saved_stays_and_an_altered_note_is_renewed(world, tier):
    ok(world.run(sh(f"sed -i 's/Do not work/Work/; 1i Before.' {FILE}; echo After. >> {FILE}"), *GEMINI))
    text = shown(world, *GEMINI)
    assert text.startswith("Before.\nAfter.\n") and text.count(TEXT) == text.count("around a refusal") == 1


def test_a_file_after_a_dash_gets_the_note_only_if_it_has_content(world):
    look = sh("cat ~/.codex/AGENTS.override.md")
    assert world.run(look, "-p", "codex").returncode
    yours = write(world.home / ".codex/AGENTS.override.md")
    assert ok(world.run(look, "-p", "codex")) == ""
    yours.write_text("Mine.")
    assert TEXT in ok(world.run(look, "-p", "codex"))


def test_a_note_at_the_top_of_the_home_is_no_stray(world, tier):
    assert TEXT in shown(world, "-s", 'extends = "project"\nhome.instructions = ["NOTES.md"]', file="~/NOTES.md")


@pytest.mark.parametrize("plant", ["ln -s $1/GEMINI.md ~/.gemini", "rmdir ~/.gemini; ln -s $1 ~/.gemini"])
def test_the_note_follows_no_planted_link(world, tier, plant):
    target = write(world.outside / "GEMINI.md", SECRET)
    ok(world.run(sh(f"rm {FILE}; {plant}", world.outside), *GEMINI))
    home = ok(world.cli("home", "path", *GEMINI)).strip()
    assert ok(bare(["cat", f"{home}/.gemini/GEMINI.md"])) == SECRET
    text = shown(world, *GEMINI)
    assert TEXT in text and SECRET not in text
    assert target.read_text() == SECRET


def test_the_note_leaves_a_granted_folder_as_it_is(world, tier):
    rule = write(world.home / ".tool/rules/mine.md", "Mine.\n")
    noted = "-s", 'extends = "project"\nhome.instructions = [".tool/rules/note.md"]'
    _, run = conversation(world, *noted, "--read", rule.parent)
    ok(world.run(["true"], *noted))
    assert run("cat ~/.tool/rules/*") == "Mine.\n"
    assert list(rule.parent.iterdir()) == [rule]


def test_the_note_is_no_change_to_review(world, namespaces):
    done = world.run(sh(f"cat {FILE}; touch work"), *GEMINI, "--review")
    assert TEXT in ok(done)
    changes = ok(world.cli("review", "diff", "--all"))
    assert "work" in changes and "GEMINI" not in changes + done.stderr


def test_runs_that_start_together_each_read_one_note(world, tier):
    write(world.home / ".codex/AGENTS.override.md", "Mine.")
    runs = [world.start(sh("cat ~/.codex/AGENTS*"), "-p", "codex") for _ in range(6)]
    assert {(out.count(TEXT), out.count("Mine."), said) for out, said in (run.communicate() for run in runs)} == {
        (2, 1, "")
    }


@pytest.mark.parametrize("settings", ["load: mine\n", "{model: any}\n"])
def test_aiders_settings_stay_as_they_are_where_the_note_would_spoil_them(world, settings):
    write(world.home / ".aider.conf.yml", settings)
    assert shown(world, "-p", "aider", file="~/.aider.conf.yml") == settings


YAML = f"""\
model: any
openai-api-key: {SECRET}
"anthropic-api-key":
  {SECRET}
api-key:
- one={SECRET}

# - old={SECRET}
- two={SECRET}
map-tokens: 1024
#api-key:
#  - three={SECRET}
set-env:
  - OTHER_API_KEY={SECRET}
  - COLOUR=red
api-key: [
four={SECRET},
]
extra_params:
  api_key: >-
    {SECRET}
  extra_headers: {{"Authorization":"{SECRET}"}}
  api_base: https://me:{SECRET}@example.com
test-cmd: check --token {SECRET}
"""
YAML_INSIDE = """\
model: any
map-tokens: 1024
set-env:
  - COLOUR=red
extra_params:
  extra_headers: {}
  api_base: https://example.com
test-cmd: check --token\x20
"""


def test_keys_in_copied_yaml_stay_out(world):
    write(world.home / ".aider.model.settings.yml", YAML)
    done = world.run(sh("cat ~/.aider.model.settings.yml"), "-p", "aider")
    assert ok(done) == YAML_INSIDE
    assert "lacks its tokens" in done.stderr


def test_keys_in_json_with_comments_stay_out_and_variables_stay():
    text = f"""{{ // it's mine\n// "apiKey": "{SECRET}",\n"a": {{"apiKey": "{{env:A}}"}},\n"apiKey": "{SECRET}"}}"""
    assert SECRET not in without_tokens(text) and '"apiKey": "{env:A}"' in without_tokens(text)


@pytest.mark.parametrize("path", [".local/share/opencode/auth.json", ".copilot/config.json", ".aider/oauth-keys.env"])
def test_permissive_denies_the_agents_real_logins(world, path):
    read = ["cat", write(world.home / path, SECRET)]
    assert ok(bare(read)) == SECRET
    assert SECRET not in world.run(read, "-p", "permissive").stdout


@pytest.mark.parametrize("path", ["opencode.json", ".opencode/plugins/a.js", ".github/hooks/a.json", ".aider.conf.yml"])
def test_a_change_to_what_the_agents_run_later_is_reported(world, path):
    done = world.run(sh('mkdir -p "$(dirname $1)" .github/workflows; echo {} | tee $1 .github/workflows/a.yml', path))
    assert f"{path}, which a program outside may act on" in done.stderr and "workflows" not in done.stderr


def test_a_shared_login_comes_and_goes_beside_each_projects_own_settings(world, tier, monkeypatch):
    def save(**entries):
        return f"mkdir -p ~/.copilot; echo '// Managed.\n{json.dumps(entries)}' > ~/.copilot/config.json"

    def there():
        return json.loads(run("grep -v ^// ~/.copilot/config.json"))

    with monkeypatch.context() as patch:
        patch.chdir(world.outside)
        _, run = conversation(world, "-p", "copilot")
    run(save(trustedFolders=["there"]))
    ok(world.run(sh(save(trustedFolders=["here"], authTokens={"me": "fake"})), "-p", "copilot"))
    until(lambda: there() == {"trustedFolders": ["there"], "authTokens": {"me": "fake"}})
    trusting = world.run(sh(save(trustedFolders=["more"], authTokens={"me": "fake"})), "-p", "copilot")
    assert trusting.stderr == ""
    ok(world.run(sh(save(trustedFolders=["here"], authTokens={})), "-p", "copilot"))
    until(lambda: there() == {"trustedFolders": ["there"]})
