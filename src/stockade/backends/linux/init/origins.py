"""Which command a process came from, even after it has left its parent, group and session.

Each command gets a number of its own as the soft RLIMIT_LOCKS. That is inherited, programs leave it alone, and the
kernel has ignored it since Linux 2.4.25. It is no guard: the commands of a sandbox trust each other.
"""

import os
import struct
from collections.abc import Container

from stockade.backends.linux.tree import Tree
from stockade.system.libc import call

_RLIMIT_LOCKS = 10
_RLIMIT = struct.Struct("QQ")


def _limits(pid: int) -> tuple[int, ...]:
    call("prlimit64", pid, _RLIMIT_LOCKS, 0, found := bytearray(_RLIMIT.size))
    return _RLIMIT.unpack(found)


class Origins:
    """For init, which every orphan has as its parent."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._init = tree, os.getpid()
        self._hard = _limits(0)[1]
        self._mark = min(self._hard, 1 << 62)

    def new_mark(self) -> int | None:
        """For the next child. None once a low hard limit has left no more numbers."""
        self._mark = max(self._mark - 1, 0)
        call("prlimit64", 0, _RLIMIT_LOCKS, _RLIMIT.pack(self._mark, self._hard))
        return self._mark or None

    def processes(self, mark: int | None, others: Container[int], group: int) -> dict[int, int]:
        """Those of one command, each with its parent. `others` are the first processes of other commands."""
        found: dict[int, int] = {}
        for pid in self._tree.children(self._init):
            try:
                ours = pid not in others and (group in (pid, os.getpgid(pid)) or _limits(pid)[0] == mark)
            except (ProcessLookupError, PermissionError):
                continue
            if ours:
                found |= {pid: self._init} | self._tree.descendants(pid)
        return found

    def everyone(self) -> dict[int, int]:
        return self._tree.descendants(self._init)
