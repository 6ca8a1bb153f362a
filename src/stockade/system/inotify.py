"""Hearing of changes in folders."""

import os
from contextlib import suppress

from stockade.system import kernel
from stockade.system.libc import call

_ENTRIES = kernel.IN_MOVED_FROM | kernel.IN_MOVED_TO | kernel.IN_CREATE | kernel.IN_DELETE
_ANY_CHANGE = _ENTRIES | kernel.IN_MODIFY | kernel.IN_ATTRIB


class Inotify:
    def __init__(self) -> None:
        self.fd = call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)

    def watch(self, path: str) -> int:
        """Watch a folder, and return the watch's number. That stands for an inode, and is not used again."""
        return call("inotify_add_watch", self.fd, path, _ANY_CHANGE | kernel.IN_DONT_FOLLOW)

    def discard(self) -> None:
        """Drop the events that are waiting."""
        with suppress(BlockingIOError):
            while len(os.read(self.fd, 1 << 16)) > 1 << 15:
                pass

    def close(self) -> None:
        os.close(self.fd)
