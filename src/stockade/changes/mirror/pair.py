"""What the parts of a mirror share: a git folder's two sides, and the three-way comparison."""

import errno
import os
import stat
import time
from _blake2 import blake2b  # hashlib would load OpenSSL
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, TypeVar

from stockade.changes.disk import TICK, Stamp, stamp
from stockade.changes.mirror.folder import Folder, Listing
from stockade.core.paths import nearest
from stockade.core.record import Record

Key = TypeVar("Key")
Value = TypeVar("Value")
Step = Callable[[], None]  # writes one side, then notes that both agree. It may raise Busy.


class Reach(Record):
    """What the sandboxes that use a mirror can do on the host."""

    writable: dict[str, bool]  # by the nearest path above
    guarded: dict[str, Stamp]  # each work tree whose `.git` they cannot change, and which file that was
    hidden: frozenset[str]  # files that they see a stand-in for
    trees: dict[str, str]  # each git folder's work tree

    def may_write(self, path: str) -> bool:
        return self.writable.get(nearest(path, self.writable) or "", False)

    def beside(self, other: "Reach") -> "Reach":
        both = self.writable.keys() | other.writable.keys()
        guarded = {
            tree: identity
            for tree, identity in (self.guarded | other.guarded).items()
            if all(each.guarded.get(tree) == identity or not each.may_write(tree) for each in (self, other))
        }
        writable = {path: self.may_write(path) or other.may_write(path) for path in both}
        return Reach(writable, guarded, self.hidden | other.hidden, self.trees | other.trees)


def unreadable(path: str, cause: object) -> OSError:
    """For a file of the host's. A ValueError means that the sandbox has damaged its own."""
    return OSError(errno.EINVAL, f"Stockade cannot read it ({cause})", path)


def identity(status: os.stat_result | None) -> Stamp:
    """Of a work tree's `.git`. A folder's times change with every commit."""
    return stamp(status)[:2] if status and stat.S_ISDIR(status.st_mode) else stamp(status)


class Pass(Record):
    """What holds for one pass over a mirror."""

    reach: Reach
    idle: bool  # no sandbox runs, so what one wrote can no longer change
    due: bool  # a command has ended, so what is half written will stay so
    tell: Callable[[str], None]  # says something to the user, unless it has been said
    seen: dict[str, Stamp]


class Pair:
    """One git folder: the repository's, a worktree's or a submodule's."""

    def __init__(
        self, host: Folder, inside: Folder, path: str, agreed: dict[str, Any], during: Pass, is_worktree: bool = False
    ) -> None:
        """`path` is where the host has it, or will. `agreed` holds what each part remembers from pass to pass."""
        self.host, self.inside, self.path, self.agreed, self.during = host, inside, path, agreed, during
        self.is_worktree = is_worktree
        self.on_host: Listing = host.listing()
        self.on_inside: Listing = inside.listing()
        self.new_on_host = "HEAD" not in self.on_host

    def part(self, name: str) -> dict[Any, Any]:
        found: dict[Any, Any] = self.agreed.setdefault(name, {})
        return found

    def is_news(self, subject: object, content: object) -> bool:
        """Whether the user has yet to be told that this stays inside. Later runs do not repeat it."""
        held = self.part("held")
        known, held[subject] = held.get(subject, ()) == (content,), (content,)
        return not known


class Changed(Enum):
    HOST = "host"
    INSIDE = "inside"
    BOTH = "both"


def compare(
    agreed: dict[Key, Value], host: Mapping[Key, Value], inside: Mapping[Key, Value]
) -> Iterator[tuple[Key, Changed]]:
    """The keys on which the sides differ. Where they are the same, that is now agreed."""
    for key in dict.fromkeys((*host, *inside, *agreed)):
        base, ours, theirs = agreed.get(key), host.get(key), inside.get(key)
        if ours == theirs:
            agree(agreed, key, ours)
        else:
            yield key, Changed.INSIDE if ours == base else Changed.HOST if theirs == base else Changed.BOTH


def agree(agreed: dict[Key, Value], key: Key, value: Value | None) -> None:
    if value is None:
        agreed.pop(key, None)
    else:
        agreed[key] = value


def settled(*statuses: os.stat_result | None) -> tuple[Stamp, ...] | None:
    """Stamps that will differ after any change, or None if the files are too new for that."""
    recently = time.time_ns() - TICK
    return None if any(each and each.st_ctime_ns >= recently for each in statuses) else tuple(map(stamp, statuses))


def is_settled(seen: dict[str, Stamp], began: int) -> bool:
    """The same, of a look that `began` then. A stamp's fifth number is its time of change."""
    return all(each[4] < began - TICK for each in seen.values() if len(each) > 4)


def digest(data: bytes | None) -> bytes | None:
    return None if data is None else blake2b(data, digest_size=16).digest()
