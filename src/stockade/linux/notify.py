"""A system call that the filter has handed to the keeper."""

import select
import struct
from contextlib import suppress

from stockade.linux.libc import call

_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103


class Notice:
    def __init__(self, listener: int, raw: bytearray) -> None:
        self._listener = listener
        self._key, self.thread, self.call, *self.args = struct.unpack("=QI4xi12x6Q", raw)

    def integer(self, position: int) -> int:
        """An argument that the kernel reads as an `int`."""
        return int.from_bytes((self.args[position] & 0xFFFFFFFF).to_bytes(4), signed=True)

    def check(self) -> None:
        """Raises OSError if the thread has gone, and its number may be another's."""
        call("ioctl", self._listener, _IS_VALID, struct.pack("Q", self._key))

    def give(self, fd: int, flags: int, number: int | None = None) -> int:
        """Put a copy of our descriptor into the process."""
        request = struct.pack("QIIII", self._key, number is not None, fd, number or 0, flags)
        return call("ioctl", self._listener, _ADD_FD, request)

    def reply(self, code: int, result: int = 0, flags: int = 0) -> None:
        with suppress(FileNotFoundError):  # it was interrupted or killed
            call("ioctl", self._listener, _SEND, struct.pack("QqiI", self._key, result, -code, flags))

    def let_through(self) -> None:
        """The process can still change the arguments, so this must be safe whatever they are."""
        self.reply(0, flags=1)


def receive(listener: int) -> Notice | None:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    with suppress(FileNotFoundError):
        if any(events & select.POLLIN for _, events in waiting.poll(0)):  # else all have ended, and asking would hang
            call("ioctl", listener, _RECEIVE, raw := bytearray(80))
            return Notice(listener, raw)
    return None
