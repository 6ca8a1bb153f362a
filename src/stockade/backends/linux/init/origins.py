"""Which command a process came from, even after it has left its parent, group and session.

Each command gets a number of its own as the soft RLIMIT_LOCKS. That is inherited, programs leave it alone, and the
kernel has ignored it since Linux 2.4.25. It is no guard: the commands of a sandbox trust each other.
"""

import os
from collections.abc import Container

from stockade.backends.linux.tree import Tree
from stockade.system import kernel
from stockade.system.libc import prlimit


class Origins:
    """Tells the commands' processes apart, in init, which every orphan has as its parent."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._init = tree, os.getpid()
        self._hard = prlimit(0, kernel.RLIMIT_LOCKS)[1]
        self._mark = min(self._hard, 1 << 62)

    def new_mark(self) -> int | None:
        """Set and return the next child's number. It is None once a low hard limit has left no more numbers."""
        self._mark = max(self._mark - 1, 0)
        prlimit(0, kernel.RLIMIT_LOCKS, (self._mark, self._hard))
        return self._mark or None

    def processes(self, mark: int | None, others: Container[int], group: int) -> dict[int, int]:
        """Find one command's processes, each with its parent. `others` are the first processes of other commands."""
        found: dict[int, int] = {}
        for pid in self._tree.children(self._init):
            try:
                ours = pid not in others and (
                    group in (pid, os.getpgid(pid)) or prlimit(pid, kernel.RLIMIT_LOCKS)[0] == mark
                )
            except (ProcessLookupError, PermissionError):
                continue
            if ours:
                found |= {pid: self._init} | self._tree.descendants(pid)
        return found

    def everyone(self) -> dict[int, int]:
        return self._tree.descendants(self._init)
