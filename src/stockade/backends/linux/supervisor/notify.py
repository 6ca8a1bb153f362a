"""A system call that the filter has handed to the supervisor."""

import errno
import fcntl
import os
import select
import struct

from stockade.system.libc import address, call
from stockade.util.debug import suppress

_RECEIVE, _SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_SYNC_WAKE_UP = 1
_NOTICE, _REPLY, _VECTOR = struct.Struct("=8sI4xi12x6Q"), struct.Struct("8sqiI"), struct.Struct("QQ")
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


def blinded_by_yama(namespaces: bool) -> str | None:
    """The setting's path, if it keeps the supervisor from reading a call's arguments.

    At scope 2 only a capability lets us read a program's memory, and at 3 nothing does.
    """
    with suppress(FileNotFoundError), open(_YAMA, "rb") as file:
        if int(file.read()) > (2 if namespaces or not os.geteuid() else 1):
            return _YAMA
    return None


class Notice:
    __slots__ = ("_key", "_listener", "args", "call", "thread")

    def __init__(self, listener: "Listener", raw: bytearray) -> None:
        self._listener = listener
        self.args: list[int]
        self._key, self.thread, self.call, *self.args = _NOTICE.unpack(raw)

    def integer(self, position: int) -> int:
        """An argument that the kernel reads as an `int`."""
        return ((self.args[position] & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000

    def _read(self, position: int, size: int) -> bytes:
        """As much as is mapped."""
        buffer = bytearray(size or 1)
        ours, theirs = _VECTOR.pack(address(buffer), size), _VECTOR.pack(self.args[position], size)
        count = call("process_vm_readv", self.thread, ours, 1, theirs, 1)
        self.check()
        return bytes(buffer[:count])

    def memory(self, position: int, size: int) -> bytes:
        """What an argument points to."""
        if len(data := self._read(position, size)) < size:
            raise OSError(errno.EFAULT, "a bad pointer")
        return data

    def text(self, position: int, most: int) -> bytes:
        text, end, _ = self._read(position, most).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "it does not end")
        return text

    def check(self) -> None:
        """Raises OSError if the thread has gone, and its number may be another's."""
        fcntl.ioctl(self._listener.fd, _IS_VALID, self._key)

    def give(self, fd: int, flags: int, number: int | None = None) -> int:
        """Put a copy of our descriptor into the process."""
        request = struct.pack("8sIIII", self._key, number is not None, fd, number or 0, flags)
        return call("ioctl", self._listener.fd, _ADD_FD, request)

    def reply(self, code: int, result: int = 0, flags: int = 0) -> None:
        try:
            fcntl.ioctl(self._listener.fd, _SEND, _REPLY.pack(self._key, result, -code, flags))
        except FileNotFoundError:  # it was interrupted or killed
            pass

    def let_through(self) -> None:
        """The process can still change the arguments, so this must be safe whatever they are."""
        self.reply(0, flags=1)


class Listener:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._waiting = select.poll()
        self._waiting.register(fd, select.POLLIN)
        with suppress(OSError):  # from Linux 6.6, the program and the supervisor then take turns on one processor
            call("ioctl", fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self, milliseconds: int = 0) -> Notice | None:
        ready = self._waiting.poll(milliseconds)
        if ready and ready[0][1] & select.POLLIN:  # else all have ended, and asking would hang
            try:
                fcntl.ioctl(self.fd, _RECEIVE, raw := bytearray(_NOTICE.size))
                return Notice(self, raw)
            except (FileNotFoundError, InterruptedError):
                pass
        return None
