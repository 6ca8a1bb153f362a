"""Files in a private HOME where a person would look for them, and would not find them."""

import os
import stat
from collections.abc import Container, Iterable
from itertools import islice

from stockade.guard import scan
from stockade.system import files
from stockade.system.disk import status_of

_MOST_SEEN = 2000  # entries beneath each folder at the top
_FOR_PROGRAMS = ("go", "snap", "R", "perl5", "node_modules", ".local/share", ".local/state")


def is_for_programs(path: str) -> bool:
    """Say whether programs keep their own files in this folder of a home, which no person then looks for."""
    return path in _FOR_PROGRAMS or (path.startswith(".") and "/" not in path)


def _files(top: str, name: str, since: int, ours: Container[str]) -> list[str]:
    path = f"{top}/{name}"
    paths: Iterable[str] = [path]
    if (status := status_of(path)) and stat.S_ISDIR(status.st_mode):
        paths = (f"{folder}/{each}" for folder, names in scan.beneath(path) for each in names)
    written = (each.removeprefix(f"{top}/") for each in islice(paths, _MOST_SEEN) if _is_written(each, since))
    return [each for each in written if each not in ours]


def _is_written(path: str, since: int) -> bool:
    status = status_of(path)
    return status is not None and stat.S_ISREG(status.st_mode) and status.st_ctime_ns >= since


def find(top: str, since: int, ours: Container[str], names: list[str] | None = None) -> list[str]:
    """Return, for each entry at the top that holds strays, the file or the folder that holds them all.

    `ours` are the paths that Stockade has put there.
    """
    names = [name for name in files.names(top) if not is_for_programs(name)] if names is None else names
    found = (_files(top, name, since, ours) for name in names)
    return [os.path.commonpath(paths) for paths in found if paths]
