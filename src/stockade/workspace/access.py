"""The parts of a policy that a workspace has: its network, its secrets and its variables."""

import hashlib
import os
from fnmatch import fnmatchcase
from typing import Any

from stockade.plan import environment
from stockade.policy import read, remembered
from stockade.policy.expand import Context
from stockade.policy.model import Settings
from stockade.policy.policy import Policy, build
from stockade.util import debug
from stockade.util.errors import PolicyError
from stockade.workspace.store import Spec

KEYWORDS = ("network", "lan", "localhost", "host", "host_port", "publish", "secret", "env")
_SWITCHES, _LISTS = ("network", "lan", "localhost"), ("hosts", "host_ports", "publish", "passed")
# These describe the host, and would mislead in the guest.
_HOST_ONLY = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "TMPDIR", "TERM", "COLUMNS", "LINES", "LANG*", "LC_*"),
    *("EDITOR", "VISUAL", "PAGER", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_*", "UV_PYTHON_INSTALL_DIR", "NVM_*"),
    *("RUSTUP_*", "JAVA_HOME", "GOROOT", "LOCALE_ARCHIVE", "TERMINFO_DIRS", "TZDIR", "SSH_*", "XDG_*"),
)


def remembering(settings: Settings, project: str) -> Settings:
    """Mark the settings for the flags of `policy allow`, which are read at each start and so can be forgotten."""
    return settings._replace(remembered=remembered.files(project))


def stored(settings: Settings) -> dict[str, Any]:
    """Copy the policy as it stands now, so that the guest's commits cannot widen it through a file in the project."""
    secrets = {name: secret._asdict() for name, secret in settings.secrets}
    rest = {"secrets": secrets, "variables": dict(settings.variables), "remember": bool(settings.remembered)}
    return {name: getattr(settings, name) for name in (*_SWITCHES, *_LISTS)} | rest


def _document(part: dict[str, Any]) -> dict[str, Any]:
    """Turn what `stored` gave into a layer of policy. A switch that is off takes nothing from an earlier layer."""
    return {
        "allow": {name: True for name in _SWITCHES if part[name]},
        "network": {name: list(part[name]) for name in ("hosts", "host_ports", "publish")},
        "secrets": {name: rule | {"hosts": list(rule["hosts"])} for name, rule in part["secrets"].items()},
        "environment": {"pass": list(part["passed"]), "set": part["variables"]},
    }


def of_agent(agent: str, project: str) -> Settings:
    return build(profile=agent, root=project if os.path.isdir(project) else None)


def settings(spec: Spec) -> Settings:
    """Build the policy, with the profile of each agent that has been started, and what `policy allow` keeps."""
    found, context = Settings(inherit=False), Context(spec.project, spec.project, "linux")
    for part in *(stored(of_agent(agent, spec.project)) for agent in spec.agents), spec.access:
        found = read.add_document(found, _document(part), f"{spec.folder}/workspace.json", context)
    if not spec.access["remember"]:
        return found
    flags = {name: value for name, value in remembered.load(spec.project).items() if name in KEYWORDS}
    return Policy(remembering(found, spec.project)).extend(**flags)._settings


def callers_variables(settings: Settings) -> dict[str, str]:
    """Pick what the policy takes from the environment."""
    globs, secrets = settings.passed, dict(settings.secrets)
    return {k: v for k, v in os.environ.items() if k in secrets or any(fnmatchcase(k, glob) for glob in globs)}


def placeholders(settings: Settings, seed: str, strict: bool) -> dict[str, str]:
    """Make the secrets' placeholders, the same for the workspace's life. Unless `strict`, skip one that is unset."""
    found: dict[str, str] = {}
    for name, secret in settings.secrets:
        salt = hashlib.sha256(f"{seed} {name}".encode()).hexdigest()[:16]
        try:
            found |= environment.placeholders(Settings(secrets=((name, secret),)), dict(os.environ), salt)
        except PolicyError as error:
            if strict:
                raise
            debug.passed_over(error)
    return found


def variables(settings: Settings, ours: dict[str, str], tokens: dict[str, str]) -> dict[str, str]:
    outer = {k: v for k, v in os.environ.items() if k in tokens or not any(fnmatchcase(k, g) for g in _HOST_ONLY)}
    # With a host, `build` keeps the user's own proxy out.
    found, forced = environment.build(settings._replace(hosts=("any",)), outer, ours, tokens)
    return {name: value for name, value in found.items() if name != "PATH" or name in forced}


def described(settings: Settings) -> str:
    machine = "this machine's services (as localhost only with --host-port)"
    classes = {"network": "the internet", "lan": "private networks", "localhost": machine}
    parts = [words for name, words in classes.items() if getattr(settings, name)]
    return ", ".join([*parts, *settings.allowed_hosts, *(f"localhost:{p}" for p in settings.host_ports)]) or "none"
