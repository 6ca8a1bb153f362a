"""The Plan: what a backend will enforce, as data. The banner, the refusal and the launch all read this one value."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from stockade.util.errors import EnforcementError
from stockade.util.paths import nearest, parent
from stockade.util.text import abridged, printable

READ, LIST, EXECUTE, WRITE, APPEND, DELETE, CONNECT = (1 << bit for bit in range(7))
VIEW = READ | LIST | EXECUTE
CHANGE = WRITE | APPEND | DELETE
ALL = VIEW | CHANGE
ACTIONS = {
    "read": READ,
    "list": LIST,
    "execute": EXECUTE,
    "write": WRITE,
    "append": APPEND,
    "delete": DELETE,
    "connect": CONNECT,
}


GIT_GUARD = "the guard on git's control files"  # an origin
_GAPS_SHOWN = 10


class PathRights(NamedTuple):
    """The rights on a path of the host, and beneath it as far as the next zone."""

    rights: int
    kind: str  # as in `Resolved`
    origin: str  # the file, profile or flag that asked for it
    implicit: bool  # Stockade worked this path out; the policy does not name it
    shown: str = ""  # the path as Windows spells it


class Gap(NamedTuple):
    """A rule that cannot hold here."""

    rule: str
    cause: str
    remedy: str = ""  # besides best effort
    by_tier: bool = False  # a stronger tier would hold it

    def __str__(self) -> str:
        return f"{self.rule}: {self.cause}"


def refusal(gaps: tuple[Gap, ...], advice: Iterable[str] = ()) -> EnforcementError:
    lines = [printable(str(gap)) + (f". To run with that allowed: {gap.remedy}" if gap.remedy else "") for gap in gaps]
    said = "\n  ".join(["this machine cannot enforce the policy, so nothing was run.", *abridged(lines, _GAPS_SHOWN)])
    return EnforcementError("\n".join([said, *advice, "To run without what is listed: --best-effort"]))


class Denial(NamedTuple):
    """Something that the sandbox refused, and the flag that would allow it."""

    action: str
    target: str
    flag: str


def refused_fork(limit: int) -> Denial:
    return Denial("fork", f"more than {limit} processes", f"--processes {limit * 2}")


class Answer(NamedTuple):
    """To `stockade why`."""

    allowed: bool
    rule: str
    flag: str = ""  # that would allow it, if there is one


class Plan(NamedTuple):
    tier: str
    layers: str  # what does the enforcing, in words
    by_path: dict[str, PathRights]
    unlisted: frozenset[str]  # readable folders that cannot be listed, since a denied folder lies beneath
    fixed: frozenset[str]  # paths that cannot be deleted or renamed, since a restriction hangs on them
    # "private" (a loopback of its own), "none" or "shared"; a gateway comes on top of the first two. On Windows, words.
    network: str
    home: str | None  # the folder of the host that serves as the private HOME
    environment: dict[str, str]  # holds secrets: show its names only
    forced: dict[str, str]  # the part of `environment` that does not come from the caller
    placeholders: dict[str, str]  # for each secret that is set, what its variable holds inside
    bundle: str | None  # a file of the host to fill with the certificates that programs inside trust
    cache: str | None  # the private cache folder
    gaps: tuple[Gap, ...]  # any of these stops the run, but for best effort
    warnings: tuple[str, ...]  # shown even with --quiet
    notes: tuple[str, ...]  # shown in the banner
    copies: tuple[str, ...] = ()  # git's folders of which the sandbox has a copy of its own

    def rights(self, path: str) -> int:
        path_rights = nearest(path, self.by_path)
        return self.by_path[path_rights].rights if path_rights else 0

    def allows(self, action: str, path: str) -> bool:
        """Whether the command may do `action` to the host's `path`, which holds no link."""
        path = posixpath.normpath(path)
        if action == "delete":  # an entry belongs to its folder
            return bool(self.rights(parent(path)) & DELETE) and path not in self.fixed
        if action == "list" and path in self.unlisted:
            return False
        return bool(self.rights(path) & ACTIONS[action])
