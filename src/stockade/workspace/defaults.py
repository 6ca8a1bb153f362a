"""What a new workspace gets, unless `start` says otherwise: `workspace.toml` in the config folder."""

import os
import tomllib
from typing import Any

from stockade.core import folders
from stockade.core.errors import StockadeError
from stockade.policy import values
from stockade.policy.flags import spelled
from stockade.policy.model import AGENTS
from stockade.policy.schema import closest
from stockade.workspace.build import package

SYNC_MODES = ("manual", "auto-commit", "auto-idle")
_KEYS: dict[str, tuple[Any, values.Check]] = {
    "memory": (4096, values.whole("megabytes", 512, 1 << 20)),
    "vcpus": (min(4, os.cpu_count() or 1), values.whole("a number of processors", 1, 255)),
    "disk": (20, values.whole("gigabytes", 1, 8192)),
    "agent": (None, values.one_of(*AGENTS)),
    "sync_mode": ("manual", values.one_of(*SYNC_MODES)),
    "idle": (30, values.whole("seconds", 1, 86400)),
    "nested": (True, values.boolean),
    "snapshot": (True, values.boolean),
    "mdns": (False, values.boolean),
    "packages": ((), values.list_of(package)),
}


def _checked(key: str, value: object, where: str) -> Any:
    if key not in _KEYS:
        raise StockadeError(f"{where}: unknown; the nearest is {closest(key, _KEYS)!r}")
    try:
        return _KEYS[key][1](value)
    except ValueError as error:
        raise StockadeError(f"{where}: {error}") from None


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: _checked(key, value, spelled(key)) for key, value in options.items() if value is not None}


def load() -> dict[str, Any]:
    try:
        with open(path := f"{folders.config()}/workspace.toml", encoding="utf-8-sig") as file:
            found = tomllib.loads(file.read())
    except FileNotFoundError:
        found = {}
    except ValueError as error:
        raise StockadeError(f"{path}: {error}. Mend it, or remove it") from None
    own = {key: _checked(key, value, f"{path}: {key}") for key, value in found.items()}
    return {key: default for key, (default, _) in _KEYS.items()} | own
