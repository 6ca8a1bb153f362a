"""What a copy-on-write layer holds, as a list of changes. Only the layer is walked, and the folders that it removes."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from stockade.system import files
from stockade.util.debug import suppress

OPAQUE = "user.overlay.opaque"


class Kind(StrEnum):
    """What is at a path. The values are stored."""

    ABSENT = "absent"
    FOLDER = "folder"
    FILE = "file"
    LINK = "link"
    OTHER = "other"
    UNKNOWN = "changed by the user during the run"


class State(NamedTuple):
    kind: Kind
    mode: int = 0
    digest: str = ""  # git's name for the content, or for a link's text

    @classmethod
    def from_json(cls, stored: list[Any]) -> "State":
        return cls(Kind(stored[0]), *stored[1:])


ABSENT = State(Kind.ABSENT)
UNKNOWN = State(Kind.UNKNOWN)  # equal to no file's state


class Change(NamedTuple):
    path: str
    old: State
    new: State
    source: str = ""  # in the layer
    group: str = ""  # the ignored or private folder that it lies in


def state(path: str) -> State:
    if not (status := files.status(path)):
        return ABSENT
    if stat.S_ISDIR(status.st_mode):
        return State(Kind.FOLDER, status.st_mode & 0o1777)
    digest = hashlib.sha1(b"blob %d\0" % status.st_size)
    if stat.S_ISLNK(status.st_mode):
        digest.update(files.link_text(path))
        return State(Kind.LINK, 0, digest.hexdigest())
    if not stat.S_ISREG(status.st_mode):
        return State(Kind.OTHER)
    with open(files.open_to_read(path), "rb") as file:  # the mode is without setuid, which is never carried over
        return State(Kind.FILE, status.st_mode & 0o777, hashlib.file_digest(file, lambda: digest).hexdigest())


def is_opaque(path: str) -> bool:
    """Say whether the folder was removed and made again, so that nothing of the host's shows through."""
    if not _is(path, stat.S_ISDIR):
        return False
    with files.listing(path) as folder, suppress(OSError):
        return os.getxattr(folder, OPAQUE) == b"y"
    return False


def _is(path: str, kind: Callable[[int], bool]) -> bool:
    status = files.status(path)
    return status is not None and kind(status.st_mode)


def entries(root: str, upper: str, is_git: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Yield each path of the host that the layer changes, with its place in the layer, or "" if it is removed."""
    todo = [(root, upper, False)]
    while todo:
        path, source, opaque = todo.pop()
        if source and _is(source, stat.S_ISCHR):  # a whiteout
            source = ""
        yield path, source
        if is_git(path):
            continue
        inner = files.names(source) if source and _is(source, stat.S_ISDIR) else None
        opaque = opaque or inner is None or is_opaque(source)
        gone = set(files.names(path)) - set(inner or ()) if opaque and _is(path, stat.S_ISDIR) else ()
        todo += [(f"{path}/{name}", f"{source}/{name}", opaque) for name in inner or ()]
        todo += [(f"{path}/{name}", "", True) for name in gone]
