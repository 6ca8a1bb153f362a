"""`openpty` in the landlock tier.

A grant on /dev/pts would open the user's other terminals, and what is typed into them. So there is none: the filter
hands the request for a new terminal's other end to the supervisor, which opens exactly that one.
"""

import errno
import os
import struct

from stockade.backends.linux.supervisor.notify import Notice
from stockade.backends.linux.tree import Tree, proc_field
from stockade.system import kernel
from stockade.system.libc import call, closing


def open_pair() -> tuple[int, int]:
    """Open a new terminal, and return its master and its other end."""
    master = os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY)
    call("ioctl", master, kernel.TIOCSPTLCK, struct.pack("i", 0))
    return master, call("ioctl", master, kernel.TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)


def _index(tree: Tree, thread: int, master: int) -> int:
    index = proc_field(tree.read(f"{thread}/fdinfo/{master}"), b"tty-index")
    if not index:
        raise OSError(errno.ENOTTY, "not a terminal's master")
    return int(index)


def _open_peer(notice: Notice, tree: Tree) -> int:
    master, flags = notice.integer(0), notice.integer(2)
    index = _index(tree, notice.thread, master)
    with closing(os.open(f"/dev/pts/{index}", flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)) as peer:
        # While we hold this end, the number cannot go to another terminal. So it was not swapped meanwhile.
        if _index(tree, notice.thread, master) != index:
            raise OSError(errno.EIO, "the terminal was closed")
        return notice.give(peer, flags & os.O_CLOEXEC)


def answer(notice: Notice, tree: Tree) -> None:
    notice.reply(0, _open_peer(notice, tree))
