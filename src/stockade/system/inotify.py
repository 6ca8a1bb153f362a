"""Hearing of changes in folders."""

import os

from stockade.system.libc import call
from stockade.util.debug import suppress

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_DONT_FOLLOW = 0x2000000
_ANY_CHANGE = _MODIFY | _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE


class Inotify:
    def __init__(self) -> None:
        self.fd = call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)

    def watch(self, path: str) -> int:
        """A watch's number stands for an inode, and is not used again."""
        return call("inotify_add_watch", self.fd, path, _ANY_CHANGE | _DONT_FOLLOW)

    def discard(self) -> None:
        """The events that are waiting."""
        with suppress(BlockingIOError):
            while len(os.read(self.fd, 1 << 16)) > 1 << 15:
                pass

    def close(self) -> None:
        os.close(self.fd)
