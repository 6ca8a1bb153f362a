"""The examples in the docs. The programs that they name, such as `claude`, are stand-ins that note the call."""

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from guests import slow
from repositories import IDENTITY, make_repo
from support import PATH, ok, write

import stockade
from stockade.cli import completion
from stockade.workspace import defaults

TOP = Path(__file__).parents[2]
PAGES = [*TOP.glob("*.md"), *TOP.glob("docs/*.md")]


def examples(kind, having=""):
    found = ((page, text) for page in PAGES for text in re.findall(rf"(?ms)^```{kind}\n(.*?)^```", page.read_text()))
    return [pytest.param(text, id=page.name) for page, text in sorted(found) if re.search(having, text)]


def commands(text):
    return [words[1:] for line in text.splitlines() if (words := shlex.split(line, True))[:1] == ["stockade"]]


@pytest.fixture
def project(world, monkeypatch):
    stand_in = '#!/bin/sh\necho "${0##*/}" >> called\n'
    for name in "claude", "make", "pytest", "npm", "python":
        write(world.home / "tools/bin" / name, stand_in, 0o755)
    write(world.home / ".gitconfig", IDENTITY), write(world.home / "data/a"), write(world.home / "secrets/a")
    write(world.project / "install.sh", stand_in, 0o755)
    make_repo(world.project, **{"src/a": "a"})
    for name, value in {"PATH": f"{world.home}/tools/bin:{PATH}", "API_KEY": "fake", "EXAMPLE_API_KEY": "fake"}.items():
        monkeypatch.setenv(name, value)
    return world


@pytest.mark.parametrize("text", examples("sh", r"(?m)^stockade (?!workspace)"))
def test_commands_run(lab, project, text):
    called = project.project / "called"
    for words in commands(text):
        called.unlink(missing_ok=True)
        if words[0] not in ("workspace", "verify"):  # each has tests of its own, which take long
            ok(project.cli(*(word.replace("~", str(project.home)) for word in words)))
            stand_in = "--" in words and "git" not in words
            assert called.exists() == ((stand_in and "--review" not in words) or "apply" in words), words


@pytest.mark.parametrize("text", examples("sh", r"(?m)^stockade workspace"))
def test_workspace_commands_parse(text):
    parsers = dict(completion.parsers("workspace"))
    assert [parsers[*words[:2]].parse_args(words[2:]) for words in commands(text) if words[0] == "workspace"]


@pytest.mark.parametrize("text", examples("python", "Sandbox"))
def test_programs_run(lab, project, text):
    ending = "\nimport asyncio; asyncio.run(build())" * ("async def build" in text)
    ok(lab.bare([sys.executable, "-c", text + ending]))
    assert [*project.project.rglob("called")]


@slow
@pytest.mark.long
@pytest.mark.parametrize("text", examples("python", "Workspace"))
def test_the_program_for_a_workspace_runs(offline_guests, text):
    offline_guests.start()
    offline_guests.sh(
        "mkdir -p ~/.local/bin; printf '#!/bin/sh\\necho built > first' | install /dev/stdin ~/.local/bin/make"
    )
    exec(text, {"stockade": stockade})
    assert (offline_guests.project / "first").read_text() == "built\n"


@pytest.mark.parametrize("text", examples("toml"))
def test_toml_loads(project, text):
    if "backend" in (document := tomllib.loads(text)):
        write(project.home / ".config/stockade/workspace.toml", text)
        assert defaults.load()["kubernetes"] == document["kubernetes"]
    elif "model_provider" not in document:  # which is Codex's
        ok(project.cli("policy", "check", write(project.outside / "policy.toml", text)))


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
