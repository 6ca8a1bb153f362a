"""Login files that can also hold settings which run code. Only their logins may pass from one project to another."""

import re
from collections.abc import Callable
from typing import Any

from stockade.util.debug import suppress

_COPILOT = ("authTokens", "copilotTokens", "loggedInUsers", "lastLoggedInUser")
# By path, whether an entry at the top of the JSON is a login.
_IS_LOGIN: dict[str, Callable[[str, Any], bool]] = {
    # The rest names trusted folders, plugins and hooks.
    ".copilot/config.json": lambda name, _: name in _COPILOT,
    # A "wellknown" entry names where to get settings from.
    ".local/share/opencode/auth.json": lambda _, entry: (
        isinstance(entry, dict) and entry.get("type") in ("api", "oauth")
    ),
}
_AIDER = ".aider/oauth-keys.env"  # any other variable in it could be one of aider's options
_AIDER_KEY = rb'(?m)^OPENROUTER_API_KEY="?[\w.-]+"?$\n?'


def _entries(data: bytes) -> dict[str, Any]:
    import json  # only for these files, for a faster start

    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(re.sub(rb"(?m)^//.*", b"", data)), dict):
            return found
    return {}


def _written(entries: dict[str, Any]) -> bytes:
    import json

    return json.dumps(entries, sort_keys=True).encode() if entries else b""


def login(path: str, data: bytes) -> bytes:
    """Return the part of a login file that projects share."""
    if is_login := _IS_LOGIN.get(path):
        return _written({name: entry for name, entry in _entries(data).items() if entry and is_login(name, entry)})
    if path == _AIDER:
        return b"".join(line.rstrip() + b"\n" for line in re.findall(_AIDER_KEY, data))
    return data


def with_login(path: str, data: bytes, shared: bytes) -> bytes:
    """Return a login file with `shared` in place of its own login."""
    if is_login := _IS_LOGIN.get(path):
        own = {name: entry for name, entry in _entries(data).items() if not is_login(name, entry)}
        return _written(own | _entries(shared))
    return shared + re.sub(_AIDER_KEY, b"", data) if path == _AIDER else shared
