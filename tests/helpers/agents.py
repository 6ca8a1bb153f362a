"""The coding agents, as scripts/install-agents installs them."""

import json
import os
from pathlib import Path

import pytest
from support import bare, git, missing, need, ok

INSTALLED = Path(os.environ.get("STOCKADE_TEST_AGENTS") or Path(__file__).parents[2] / ".agents").resolve()
KEY = "fake-key-5b21d8c4"
# Those that a workspace has too.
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
WITH_TOOLS = AGENTS | {
    "opencode": {
        "prompt": ["opencode", "run", "--auto", "go"],
        "variable": "ANTHROPIC_API_KEY",
        "instructions": ".config/opencode/AGENTS.md",
        "settings": ".config/opencode/opencode.json",
        "sandbox": {"$schema": "https://opencode.ai/config.json"},  # it has none, and would add this line
    },
    "copilot": {
        "prompt": ["copilot", "--allow-all", "-p", "go"],
        "variable": "COPILOT_GITHUB_TOKEN",
        "key": f"github_pat_{KEY}",
        "instructions": ".copilot/copilot-instructions.md",
        "settings": ".copilot/settings.json",
        "sandbox": {"sandbox": {"enabled": True}},
    },
}
ALL_AGENTS = WITH_TOOLS | {"aider": {"prompt": ["aider", "--yes-always", "-m", "go"], "variable": "OPENAI_API_KEY"}}
# Of the variables that the agents read.
PREFIXES = "ANTHROPIC_", "CLAUDE", "CODEX_", "OPEN", "GEMINI_", "GOOGLE_", "COPILOT_", "GH_", "AIDER_", "DEEPSEEK_"


@pytest.fixture
def installed(lab, monkeypatch):
    if not (INSTALLED / "installed").exists():
        missing("the agents: run scripts/install-agents")
    if int(ok(bare([need("node"), "-p", "parseInt(process.versions.node)"]))) < 20:
        missing("Node 20")
    for name in list(os.environ):  # those of whoever runs the tests
        if name.startswith(PREFIXES) or name == "CI":
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{INSTALLED}/bin:{INSTALLED}/node_modules/.bin:{os.environ['PATH']}")
    monkeypatch.setenv("TERM", "xterm-256color")
    git("init")


def set_key(agent, monkeypatch):
    monkeypatch.setenv(ALL_AGENTS[agent]["variable"], key := ALL_AGENTS[agent].get("key", KEY))
    return key


def sent(lab):
    """All that the model was told."""
    return "".join(request["body"] for request in lab.seen("model"))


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
