"""The processes of a sandbox, found through /proc. Their first ancestor is a subreaper, so none can slip away."""

import os
from collections.abc import Iterable

from stockade.system.libc import call
from stockade.util.debug import suppress

KILL = 9
ALL_CHILDREN = 0x40000000  # __WALL


class Tree:
    def __init__(self) -> None:
        """Call this in the ancestor. The descriptor keeps working after the root has changed."""
        call("prctl", 36, 1)  # PR_SET_CHILD_SUBREAPER
        self.proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
        os.stat(f"self/task/{os.getpid()}/children", dir_fd=self.proc)  # CONFIG_PROC_CHILDREN, and our own /proc

    def read(self, path: str) -> bytes:
        """A file of /proc, or nothing if the process has gone or keeps it to itself."""
        try:
            with open(os.open(path, os.O_RDONLY, dir_fd=self.proc), "rb", 0) as file:
                return file.readall()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""

    def names(self, path: str) -> list[str]:
        try:
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.proc)
            try:
                return os.listdir(folder)
            finally:
                os.close(folder)
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return []

    def children(self, pid: int) -> list[int]:
        lists = (self.read(f"{pid}/task/{thread}/children") for thread in self.names(f"{pid}/task"))
        return [int(child) for each in lists for child in each.split()]

    def descendants(self, top: int) -> dict[int, int]:
        """Each process beneath `top`, with its parent."""
        found: dict[int, int] = {}
        todo = [top]
        while todo:
            for child in self.children(pid := todo.pop()):
                if child not in found:
                    found[child] = pid
                    todo.append(child)
        return found

    def kill_beneath(self, top: int) -> bool:
        """One sweep. Says whether it found anyone."""
        self.kill(found := self.descendants(top), top)
        return bool(found)

    def kill(self, found: Iterable[int], top: int) -> None:
        """With their groups, but for ours and that of `top`."""
        spared = os.getpgid(top), os.getpgrp()
        for pid in found:
            with suppress(ProcessLookupError, PermissionError):
                if (group := os.getpgid(pid)) not in spared:  # a group's signal also reaches a child being born
                    os.kill(-group, KILL)
            with suppress(ProcessLookupError):
                os.kill(pid, KILL)

    def end(self) -> None:
        """Kill and reap everything beneath this process."""
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-1, ALL_CHILDREN | (0 if self.kill_beneath(os.getpid()) else os.WNOHANG))
                while os.waitpid(-1, ALL_CHILDREN | os.WNOHANG)[0]:
                    pass
