"""The memory limit over a whole process tree, measured from outside, since cgroups need root or delegation."""

import os
from contextlib import suppress

from stockade.linux.libc import call
from stockade.linux.tree import KILL, Tree

_FASTEST_GROWTH = 4 << 30  # bytes a second
_QUICK = "status", (b"RssAnon:", b"VmSwap:"), (b"RssShmem:",)  # counts a page once for each process that has it
_EXACT = "smaps_rollup", (b"Pss_Anon:", b"SwapPss:"), (b"Pss_Shmem:",)  # walks the page tables


class Watchdog:
    def __init__(self, tree: Tree, init: int, limit: int, folders: list[str]) -> None:
        """`folders` are the private ones that live in memory."""
        self._tree, self._init, self._limit, self._folders = tree, init, limit, folders

    def check(self) -> float | None:
        """The seconds until the next look is due, or None if the tree is over its limit."""
        # A child between vfork and exec uses its parent's memory.
        pids = [pid for pid, parent in self._tree.descendants(self._init).items() if not _same_memory(pid, parent)]
        tasks = [self._living_task(pid) for pid in pids]
        files = self._files(tasks)
        used = self._total(tasks, files, exact=False)
        if used > self._limit:
            tasks = [task for task in tasks if not self._dying(task)]
            if (used := self._total(tasks, self._files(tasks), exact=True)) > self._limit:
                return None
        return min(max((self._limit - used) / _FASTEST_GROWTH, 0.01), 0.25)

    def _dying(self, task: str) -> bool:
        """One that was killed takes a while to free its memory, which must not cost the next command its life."""
        pending = self._tree.read(f"{task}/status").partition(b"\nShdPnd:")[2].split()[:1]
        return any(int(mask, 16) >> (KILL - 1) & 1 for mask in pending)

    def _living_task(self, pid: int) -> str:
        """A process whose first thread has ended shows its memory only under the others."""
        return f"{pid}/task/{(self._tree.names(f'{pid}/task') or [str(pid)])[-1]}"

    def _figures(self, task: str, file: str, *groups: tuple[bytes, ...]) -> list[int]:
        lines = self._tree.read(f"{task}/{file}").split(b"\n")
        sizes = [[int(line.split()[1]) << 10 for line in lines if line.startswith(names)] for names in groups]
        return list(map(sum, sizes)) if all(sizes) else []

    def _total(self, tasks: list[str], files: int, exact: bool) -> int:
        own = shared = 0
        for task in tasks:
            figures = (exact and self._figures(task, *_EXACT)) or self._figures(task, *_QUICK) or [0, 0]
            own, shared = own + figures[0], shared + figures[1]
        return own + max(shared, files)  # a mapped file in memory is in both

    def _files(self, tasks: list[str]) -> int:
        memfds = {}
        for task in tasks:
            for fd in self._tree.names(f"{task}/fd"):
                with suppress(OSError):
                    if os.readlink(f"{task}/fd/{fd}", dir_fd=self._tree.proc).startswith("/memfd:"):
                        status = os.stat(f"{task}/fd/{fd}", dir_fd=self._tree.proc)
                        memfds[status.st_ino] = status.st_blocks * 512
        return sum(memfds.values()) + sum((v.f_blocks - v.f_bfree) * v.f_frsize for v in map(os.statvfs, self._folders))


def _same_memory(pid: int, other: int) -> bool:
    try:
        return call("kcmp", pid, other, 1) == 0  # KCMP_VM
    except OSError:
        return False
