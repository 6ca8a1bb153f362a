"""`openpty` in the landlock tier.

A grant on /dev/pts would open the user's other terminals, and what is typed into them. So there is none: the filter
hands the request for a new terminal's other end to the keeper, which opens exactly that one.
"""

import errno
import os
import struct
from contextlib import suppress

from stockade.linux.libc import call
from stockade.linux.seccomp import TIOCGPTPEER
from stockade.linux.tree import Tree

_RECEIVE, _SEND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
_TIOCSPTLCK = 0x40045431


def open_pair() -> tuple[int, int]:
    """A new terminal: its master and its other end."""
    master = os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY)
    call("ioctl", master, _TIOCSPTLCK, struct.pack("i", 0))
    return master, call("ioctl", master, TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)


def _index(tree: Tree, thread: int, master: int) -> int:
    _, found, rest = tree.read(f"{thread}/fdinfo/{master}").partition(b"\ntty-index:")
    if not found:
        raise OSError(errno.ENOTTY, "not a terminal's master")
    return int(rest.split()[0])


def _open_peer(listener: int, tree: Tree, request: bytearray) -> int:
    key, thread, master, flags = struct.unpack_from("=QI20xi12xi", request)
    index = _index(tree, thread, master)
    peer = os.open(f"/dev/pts/{index}", flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)
    try:
        # While we hold this end, the number cannot go to another terminal. So it was not swapped meanwhile.
        if _index(tree, thread, master) != index:
            raise OSError(errno.EIO, "the terminal was closed")
        return call("ioctl", listener, _ADD_FD, struct.pack("QIIII", key, 0, peer, 0, flags & os.O_CLOEXEC))
    finally:
        os.close(peer)


def answer(listener: int, tree: Tree) -> None:
    request = bytearray(80)
    with suppress(FileNotFoundError):  # the caller was interrupted or killed
        call("ioctl", listener, _RECEIVE, request)
        try:
            result, code = _open_peer(listener, tree, request), 0
        except OSError as error:
            result, code = 0, error.errno or errno.EIO
        call("ioctl", listener, _SEND, request[:8] + struct.pack("qiI", result, -code, 0))
