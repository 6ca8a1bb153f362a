"""Which folders git ignores. In doubt, a folder is not ignored."""

import os
from collections.abc import Callable

from stockade.policy.globs import Pattern
from stockade.system import files
from stockade.util.debug import suppress
from stockade.util.paths import parent
from stockade.util.text import matching

_MAX_FILE = 1 << 18
_INSTALLED = ("node_modules", "__pycache__")
MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")  # of an environment or a cache, with or without git

_Rule = tuple[Pattern, bool]  # and whether it ignores


def _parse(folder: str, path: str) -> list[_Rule]:
    rules = []
    with suppress(OSError):
        for line in os.fsdecode(files.read(path, _MAX_FILE)).removeprefix("\ufeff").splitlines():
            text = line.rstrip().removeprefix("!").rstrip("/")
            if text and not line.startswith("#"):
                *above, name = text.lstrip("/").split("/")
                folders = tuple(above) if "/" in text else ("**",)
                rules.append((Pattern(folder, (*folders, "**") if name == "**" else folders, name), line[0] != "!"))
    return rules


class Ignored:
    def __init__(self, top: str, place: Callable[[str], str] = str) -> None:
        """`place` says where a .gitignore is to be read."""
        self._top, self._place = top, place
        self._rules: dict[str, list[_Rule]] = {}

    def _in_force(self, folder: str) -> list[_Rule]:
        if folder not in self._rules:
            is_top = folder == self._top or os.path.lexists(f"{folder}/.git")
            above = _parse(folder, f"{folder}/.git/info/exclude") if is_top else self._in_force(parent(folder))
            file = self._place(f"{folder}/.gitignore")
            own = _parse(folder, file) if os.path.lexists(file) else []
            self._rules[folder] = above + own if own else above
        return self._rules[folder]

    def __call__(self, path: str, entries: list[str]) -> bool:
        """Say whether git ignores the folder at `path`, whose names are `entries`."""
        folder, _, name = path.rpartition("/")
        if name in _INSTALLED or any(mark in entries for mark in MARKS):
            return True
        for pattern, ignores in reversed(self._in_force(folder or "/")):
            if matching([name], pattern.name) and pattern.applies(folder[len(pattern.top) :].split("/")[1:]):
                return ignores
        return False
