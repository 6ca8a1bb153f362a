"""Which of a review's changes lie in an ignored folder, and so get one line of the diff between them.

The run must not be able to hide an edit so. A folder that the user has is judged by the user's own files, and what git
tracks, or a program outside acts on, is always shown.
"""

import os
from collections.abc import Callable
from functools import cached_property

from stockade.git import gitindex
from stockade.git.ignored import MARKS, Ignored
from stockade.guard import autorun
from stockade.review import layers
from stockade.review.layers import Change, Kind
from stockade.system import files
from stockade.util.debug import suppress
from stockade.util.paths import parent

_IN_A_VENV = {"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", ".gitignore", ".lock", "CACHEDIR.TAG"}
_INSTALLED = ("/node_modules/", "/site-packages/")  # whose packages bring their authors' editor settings along


def tracked(tree: str, git_folder: str) -> set[str] | None:
    """Return the paths in a work tree's index, or None if that cannot be read."""

    def beside(name: str) -> bytes:
        return files.read(f"{git_folder}/{name}", gitindex.MAX_SIZE)

    if not os.path.lexists(f"{git_folder}/index"):
        return set()
    for hash_size in 20, 32:
        with suppress(OSError, ValueError):
            return {
                f"{tree}/{os.fsdecode(name)}"
                for name, _, _ in gitindex.parse(beside("index"), hash_size, beside).entries
            }
    return None


class Grouping:
    def __init__(self, top: str, git_folder: str | None, upper: Callable[[str], str | None]) -> None:
        """Group the changes beneath `top`, a work tree or a grant. `upper` gives a path's place in the layers."""
        self._top, self._git_folder, self._upper = top, git_folder, upper
        self._by_user, self._by_run = Ignored(top), Ignored(top, self._as_the_run_left)
        self._groups = {top: ""}

    def _as_the_run_left(self, path: str) -> str:
        upper = self._upper(path)
        return upper if upper and files.status(upper) else path

    def _is_ignored(self, folder: str) -> bool:
        if autorun.runs_later(folder.removeprefix(self._top)):
            return False
        if layers.state(folder).kind == Kind.FOLDER:
            return self._by_user(folder, [mark for mark in MARKS if files.status(f"{folder}/{mark}")])
        upper = self._upper(folder)
        names = set(files.names(upper)) if upper and layers.state(upper).kind == Kind.FOLDER else set()
        is_cache = "CACHEDIR.TAG" in names and os.path.basename(folder).startswith(".")
        return is_cache or ("pyvenv.cfg" in names and names <= _IN_A_VENV) or self._by_run(folder, [])

    def _group_of(self, folder: str) -> str:
        unknown = []
        while folder not in self._groups:
            unknown.append(folder)
            folder = parent(folder)
        for each in reversed(unknown):
            self._groups[each] = self._groups[parent(each)] or (each if self._is_ignored(each) else "")
        return self._groups[unknown[0] if unknown else folder]

    @cached_property
    def _tracked(self) -> set[str] | None:
        return tracked(self._top, self._git_folder) if self._git_folder else set()

    def group(self, change: Change) -> str:
        """Return the outermost ignored folder that holds the change, or ""."""
        is_folder = not (change.old.digest or change.new.digest) and Kind.FOLDER in (change.old.kind, change.new.kind)
        if change.path == self._top:
            return ""
        group = self._group_of(change.path if is_folder else parent(change.path))
        own = change.path.removeprefix(self._top)
        if not group or (autorun.runs_later(own) and not any(each in own for each in _INSTALLED)):
            return ""
        may_be_tracked = not is_folder and (self._tracked is None or change.path in self._tracked)
        return "" if may_be_tracked else group
