"""The three coding agents, as scripts/install-agents installs them."""

import json
import os
from pathlib import Path

import pytest
from support import bare, git, missing, need, ok

INSTALLED = Path(os.environ.get("STOCKADE_TEST_AGENTS") or Path(__file__).parents[2] / ".agents").resolve()
KEY = "fake-key-5b21d8c4"
AGENTS = {
    "claude": {
        "prompt": ["claude", "-p", "go", "--allowedTools", "Bash"],
        "variable": "ANTHROPIC_API_KEY",
        "instructions": ".claude/CLAUDE.md",
        "settings": ".claude/settings.json",
        "sandbox": {"sandbox": {"enabled": True, "failIfUnavailable": True}},
    },
    "codex": {
        "prompt": ["codex", "exec", "-m", "any", "go"],
        "variable": "CODEX_API_KEY",
        "instructions": ".codex/AGENTS.md",
        "settings": ".codex/config.toml",
        "sandbox": {"sandbox_mode": "workspace-write"},
    },
    "gemini": {
        "prompt": ["gemini", "-m", "gemini-2.5-flash", "--yolo", "--skip-trust", "-p", "go"],
        "variable": "GEMINI_API_KEY",
        "instructions": ".gemini/GEMINI.md",
        "settings": ".gemini/settings.json",
        "sandbox": {"tools": {"sandbox": "docker"}},
    },
}
each_agent = pytest.mark.parametrize("agent", AGENTS)


@pytest.fixture
def installed(lab, monkeypatch):
    if not (INSTALLED / "installed").exists():
        missing("the agents: run scripts/install-agents")
    if int(ok(bare([need("node"), "-p", "parseInt(process.versions.node)"]))) < 20:
        missing("Node 20")
    for name in list(os.environ):  # those of whoever runs the tests
        if name.startswith(("ANTHROPIC_", "CLAUDE", "CODEX_", "OPENAI_", "GEMINI_", "GOOGLE_")) or name == "CI":
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{INSTALLED}/node_modules/.bin:{os.environ['PATH']}")
    monkeypatch.setenv("TERM", "xterm-256color")
    git("init")


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def settings_text(agent, settings):
    if agent == "codex":
        return "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
    return json.dumps(settings)


def credentials(lab):
    """What the model's host was given."""
    names = "authorization", "x-api-key", "x-goog-api-key"
    headers = [header for request in lab.seen("model") for header in request["headers"].items()]
    return {value.removeprefix("Bearer ") for name, value in headers if name.lower() in names}
