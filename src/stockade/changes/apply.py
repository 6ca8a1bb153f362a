"""Carrying a review's changes over to the host's files.

Each step is a rename, and what is left to do is worked out from the files themselves, so a second try takes up where
a killed one stopped.
"""

import ctypes
import errno
import os
import shutil
import stat
from contextlib import suppress

from stockade.changes import files, layers
from stockade.changes.layers import ABSENT, FOLDER, LINK, Change, State
from stockade.core.paths import inside, parent


def select(changes: list[Change], only: list[str]) -> list[Change]:
    """Those at or beneath the paths, and the folders that lead there."""
    return [
        each
        for each in changes
        if any(inside(each.path, path) or (each.new.kind == FOLDER and inside(path, each.path)) for path in only)
    ]


def _swaps_folder(old: State, new: State) -> bool:
    return (old.kind == FOLDER) != (new.kind == FOLDER)


def pending(changes: list[Change]) -> tuple[list[Change], set[str]]:
    """What is not applied yet, with `old` as the host has it now; and the paths that the user has changed."""
    todo, conflicts, planned = [], set(), {each.path: each for each in changes}
    for path, old, new, source in changes:
        if (now := layers.state(path)) == new:
            continue
        todo.append(Change(path, now, new, source))
        half_done = (now == ABSENT and _swaps_folder(old, new)) or now.kind == new.kind == FOLDER
        if now != old and not half_done and not now.kind == old.kind == FOLDER:
            conflicts.add(path)
        elif now.kind == FOLDER and new.kind not in (FOLDER, ABSENT.kind):  # it would have to be empty
            conflicts.update(path for name in files.names(path) if f"{path}/{name}" not in planned)
        elif new != ABSENT and (parent(path) not in planned or parent(path) in conflicts):
            conflicts.update([path] * (layers.state(parent(path)).kind != FOLDER))
    return todo, conflicts


def _remove(change: Change) -> bool:
    with files.holder(change.path, write=True) as (folder, name):
        try:
            (os.rmdir if change.old.kind == FOLDER else os.unlink)(name, dir_fd=folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY or change.new != ABSENT:
                raise
            return False
    return True


def _make(change: Change, draft: str) -> None:
    with files.holder(change.path, write=True) as (folder, name):
        if change.new.kind == FOLDER:
            return os.mkdir(name, 0o700, dir_fd=folder) if change.old.kind != FOLDER else None
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        with files.replacing(folder, name, draft):
            if change.new.kind == LINK:
                os.symlink(os.fsdecode(files.link_text(change.source)), draft, dir_fd=folder)
            else:
                _copy(change, os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))


def _copy(change: Change, fd: int) -> None:
    with open(fd, "wb") as copy, open(files.open_to_read(change.source), "rb") as source:
        shutil.copyfileobj(source, copy)
        copy.flush()
        status = os.fstat(source.fileno())
        os.fchmod(fd, change.new.mode)
        os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))  # make and Python's caches go by it


def _set_mode(change: Change) -> None:
    folder = files.open_to_read(change.path, stat.S_IFDIR)
    try:
        os.fchmod(folder, change.new.mode | os.fstat(folder).st_mode & stat.S_ISGID)
    finally:
        os.close(folder)


def apply(todo: list[Change], name: str) -> list[str]:
    """`todo` comes from `pending`. Returns the folders that stay, since they hold something that the run never saw."""
    going = [each for each in todo if each.old != ABSENT and (each.new == ABSENT or _swaps_folder(each.old, each.new))]
    kept = [each.path for each in reversed(going) if not _remove(each)]
    for each in todo:
        if each.new != ABSENT:
            _make(each, f".stockade-{name}")
    for each in reversed(todo):
        if each.new.kind == FOLDER:
            _set_mode(each)
    return kept


def make_lasting(roots: list[str]) -> None:
    """Before the review goes, which may be the only other copy."""
    for root in roots:
        with suppress(OSError), files.listing(root if os.path.isdir(root) else parent(root)) as folder:
            ctypes.CDLL(None).syncfs(folder)
