"""Hearing of changes in folders."""

import errno
import os
import struct

from stockade.linux import wire
from stockade.linux.libc import call

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
LOST = -1  # in place of a watch: the queue was full
_DONT_FOLLOW = 0x2000000
_EVENT = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        try:
            self.fd = call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)
        except OSError as error:
            remedy = ". A sandbox takes two: raise the sysctl fs.inotify.max_user_instances" * (
                error.errno == errno.EMFILE
            )
            raise OSError(error.errno, f"{error.strerror}{remedy}", error.filename) from None

    def watch(self, path: str, events: int) -> int:
        """A watch's number stands for an inode, and is not used again."""
        return call("inotify_add_watch", self.fd, path, events | _DONT_FOLLOW)

    def events(self) -> list[tuple[int, int, str]]:
        """Those that are waiting: the watch, what happened, and to which entry."""
        try:
            data = os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return []
        found, at = [], 0
        while at < len(data):
            watch, event, _, size = _EVENT.unpack_from(data, at)
            at += _EVENT.size + size
            found.append((watch, event, os.fsdecode(data[at - size : at].rstrip(b"\0"))))
        return found

    def close(self) -> None:
        """Closing the descriptor stalls for up to 20 ms. Left in a socket that holds itself, it is closed by the
        kernel's collector instead."""
        ours, theirs = wire.pair()
        wire.send(ours, b"!", [self.fd, theirs.fileno()])
        os.close(self.fd)
        theirs.close()
        ours.close()
