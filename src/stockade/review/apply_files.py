"""Carrying a review's changes over to the host's files.

Each step is a rename, and what is left to do is worked out from the files themselves, so a second try takes up where
a killed one stopped.
"""

import ctypes
import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache

from stockade.guard import scan
from stockade.review import layers
from stockade.review.layers import ABSENT, Change, Kind, State
from stockade.review.swap import Swapper
from stockade.system import files
from stockade.util import debug
from stockade.util.debug import suppress
from stockade.util.paths import parent

# Files are examined a batch after they were taken out, so that a save that was just beginning has shown itself.
_BATCH = 64
_COMPILED = (b"\x7fELF", b"!<arch>\n", b"\xca\xfe\xba\xbe")  # an object or a program, a library, a Java class


def _swaps_folder(old: State, new: State) -> bool:
    return (old.kind == Kind.FOLDER) != (new.kind == Kind.FOLDER)


def pending(changes: list[Change]) -> tuple[list[Change], set[str]]:
    """Return what is not applied yet, with `old` as the host has it now; and the paths that the user has changed."""
    todo, conflicts, planned = [], set(), {each.path for each in changes}
    for change in changes:
        path, old, new, now = change.path, change.old, change.new, layers.state(change.path)
        both_made_a_folder = now.kind == new.kind == Kind.FOLDER and old.kind != Kind.FOLDER  # the user's mode stays
        if now == new or both_made_a_folder:
            continue
        todo.append(change._replace(old=now))
        if now != old and not (now == ABSENT and _swaps_folder(old, new)):  # else it is half done
            conflicts.add(path)
        elif now.kind == Kind.FOLDER and new.kind not in (Kind.FOLDER, Kind.ABSENT):  # it would have to be empty
            if any(f"{path}/{name}" not in planned for name in files.names(path)):
                conflicts.add(path)
        elif new != ABSENT and (parent(path) not in planned or parent(path) in conflicts):
            if layers.state(parent(path)).kind != Kind.FOLDER:
                conflicts.add(path)
    return todo, conflicts


def _set_mode(change: Change) -> bool:
    if layers.state(change.path) != change.old:
        return False
    folder = files.open_to_read(change.path, stat.S_IFDIR)
    try:
        os.fchmod(folder, change.new.mode | os.fstat(folder).st_mode & stat.S_ISGID)
    finally:
        os.close(folder)
    return True


def _modified(change: Change) -> int:
    status = files.status(change.source)
    return status.st_mtime_ns if status else 0


def _sources(changes: list[Change]) -> set[str]:
    """Pick the files that seem written and not built. A new one must have others of its kind beside it."""

    @cache
    def endings(folder: str) -> set[str]:
        return {os.path.splitext(name)[1] for name in scan.entries(folder)[1]}

    plain = (each for each in changes if each.new.kind == Kind.FILE and not each.group)
    return {
        each.path
        for each in plain
        if os.path.splitext(each.path)[1] in endings(parent(each.path))
        and not files.read(each.source, 8).startswith(_COMPILED)
    }


class Apply:
    def __init__(self, swapper: Swapper) -> None:
        self._swapper = swapper
        self.conflicts: set[str] = set()  # what the user changed meanwhile
        self.staying: list[str] = []  # folders that hold something which the run never saw

    def _each(self, changes: list[Change], step: Callable[[Change], bool]) -> None:
        for start in range(0, len(changes), _BATCH):
            batch = [each for each in changes[start : start + _BATCH] if each.path not in self.conflicts]
            with ExitStack() as afterwards:
                for change in batch:
                    if change.old.kind not in (Kind.ABSENT, Kind.FOLDER):
                        afterwards.callback(self._attempt, self._swapper.settle, change)
                    self._attempt(step, change)

    def _attempt(self, step: Callable[[Change], bool], change: Change) -> None:
        try:
            done = step(change)
        except (FileNotFoundError, NotADirectoryError) as error:  # the user has taken it away, or its folder
            debug.passed_over(error)
            done = change.new == ABSENT
        if not done:
            self.conflicts.add(change.path)

    def _remove_folder(self, change: Change) -> bool:
        with files.holder(change.path, write=True) as (folder, name):
            try:
                os.rmdir(name, dir_fd=folder)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
                if change.new != ABSENT:
                    return False
                self.staying.append(change.path)
        return True

    def _put_in(self, change: Change, modified: int | None = None) -> bool:
        return self._swapper.put_in(
            change._replace(old=ABSENT) if _swaps_folder(change.old, change.new) else change, modified
        )

    def _put_in_files(self, changes: list[Change]) -> None:
        """Put the files in, dated so that make takes nothing for up to date that is not, whoever built it.

        A source is dated now, since the user may have built from its old version. What the run built keeps its time,
        since the user may have edited a source later. In case one is taken for the other, the newest goes first.
        """
        sources = _sources(changes)
        times: dict[int, int] = {}  # sources of one age stay so

        def put_in(change: Change) -> bool:
            modified = times.setdefault(_modified(change), time.time_ns()) if change.path in sources else None
            return self._put_in(change, modified)

        self._each(sorted(changes, key=_modified, reverse=True), put_in)

    def run(self, todo: list[Change]) -> None:
        """Apply the changes that `pending` has returned."""
        going = [
            each for each in todo if each.old != ABSENT and (each.new == ABSENT or _swaps_folder(each.old, each.new))
        ]
        self._each([each for each in going if each.old.kind != Kind.FOLDER], self._swapper.take_out)
        self._each([each for each in reversed(going) if each.old.kind == Kind.FOLDER], self._remove_folder)
        self._each(
            [each for each in todo if each.new.kind == Kind.FOLDER and each.old.kind != Kind.FOLDER], self._put_in
        )
        self._put_in_files([each for each in todo if each.new.digest])
        self._each([each for each in reversed(todo) if each.new.kind == Kind.FOLDER == each.old.kind], _set_mode)


def flush_to_disk(roots: list[str]) -> None:
    """Sync the file systems of `roots`. The review, which is about to go, may be the only other copy."""
    for root in roots:
        with suppress(OSError), files.listing(root if os.path.isdir(root) else parent(root)) as folder:
            ctypes.CDLL(None).syncfs(folder)
