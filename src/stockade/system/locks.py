"""Locks on bytes of a file. They belong to the open file, and can be looked at without being taken."""

import fcntl
import os
import struct

_FLOCK = struct.Struct("hhqqi4x")  # struct flock: l_type, l_whence, l_start, l_len, l_pid


def lock_bytes(fd: int, how: int, start: int, length: int) -> None:
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(how, os.SEEK_SET, start, length, 0))


def others_lock(fd: int, start: int, length: int) -> bool:
    found = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0))
    return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)
