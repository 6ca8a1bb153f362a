"""The memory limit over a whole process tree, measured from outside, since cgroups need root or delegation.

An rlimit would count what is only reserved, and a sanitizer reserves terabytes.
"""

import os
import stat
from contextlib import suppress  # not the one that logs: these errors are normal, and come with each look

from stockade.backends.linux.tree import Tree, proc_field
from stockade.system import kernel
from stockade.system.libc import call, signal

_FASTEST_GROWTH = (4 << 30) * (os.cpu_count() or 1)  # bytes a second
_QUICK = "status", (b"RssAnon:", b"VmSwap:"), (b"RssShmem:",)  # counts a page once for each process that has it
_EXACT = "smaps_rollup", (b"Pss_Anon:", b"SwapPss:"), (b"Pss_Shmem:",)  # walks the page tables


class MemoryMonitor:
    def __init__(self, tree: Tree, init: int, limit: int, folders: list[str]) -> None:
        """Watch what is beneath `init`. `folders` are the private ones that live in memory."""
        self._tree, self._init, self._limit, self._folders = tree, init, limit, folders
        self._written: set[str] = set()  # in the machine's /dev/shm, where there is no private one

    def check(self) -> float | None:
        """Return the seconds until the next look is due, or None if the tree is over its limit."""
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

    def files_are_over(self) -> bool:
        return self._files([]) > self._limit

    def make_room(self) -> None:
        """Remove the files in memory after a kill. They outlast their writers, and would get the next one killed."""
        self._written.clear()
        if self._files([]) > self._limit // 2:
            for folder in self._folders:
                _remove_files(folder)

    def _dying(self, task: str) -> bool:
        """Say whether it has been killed. Freeing its memory takes a while, and must not count against others."""
        pending = int(proc_field(self._tree.read(f"{task}/status"), b"ShdPnd") or b"0", 16)
        return bool(pending & 1 << (signal.SIGKILL - 1))

    def _living_task(self, pid: int) -> str:
        """Pick a thread that shows the process's memory, which a first thread that has ended does not."""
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
        proc, found = self._tree.proc, []
        for link in (f"{task}/fd/{fd}" for task in tasks for fd in self._tree.names(f"{task}/fd")):
            with suppress(OSError):
                path = os.readlink(link, dir_fd=proc)
                shared = not self._folders and path.startswith("/dev/shm/")
                if shared and os.lstat(link, dir_fd=proc).st_mode & stat.S_IWUSR:  # it is open for writing
                    self._written.add(path)
                elif not path.startswith("/memfd:"):
                    continue
                found.append(os.stat(link, dir_fd=proc))
        for path in list(self._written):
            try:
                found.append(os.lstat(path))
            except OSError:
                self._written.remove(path)
        sizes = {(status.st_dev, status.st_ino): status.st_blocks * 512 for status in found}
        return sum(sizes.values()) + sum((v.f_blocks - v.f_bfree) * v.f_frsize for v in map(os.statvfs, self._folders))


def _remove_files(top: str) -> None:
    """Remove the files on a folder's own file system only: a grant may be mounted beneath it."""
    device = os.stat(top).st_dev
    for _, folders, names, folder in os.fwalk(top):
        if os.fstat(folder).st_dev != device:
            folders.clear()
            continue
        for name in names:
            with suppress(OSError):
                if stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
                    os.unlink(name, dir_fd=folder)


def _same_memory(pid: int, other: int) -> bool:
    try:
        return call("kcmp", pid, other, kernel.KCMP_VM) == 0
    except OSError:
        return False
