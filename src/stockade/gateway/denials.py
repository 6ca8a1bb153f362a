"""The table of refused hosts: a file in memory that the gateway writes and the caller reads, so neither ever waits.

Each line is the time of the latest refusal, in a fixed width, then the target and the flag.
"""

import _thread
import os
import time

from stockade.core.plan import Denial
from stockade.core.spawn import contents
from stockade.core.text import printable

_MOST = 1000
_OVERFLOW = Denial("connect", "further hosts, too many to list", "")


class Table:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = _thread.allocate_lock()
        self._offsets: dict[str, int] = {}

    def add(self, denial: Denial) -> None:
        with self._lock:
            if (denial.flag or denial.target) not in self._offsets and len(self._offsets) >= _MOST:
                denial = _OVERFLOW
            stamp = b"%020d" % time.monotonic_ns()
            end = os.fstat(self._fd).st_size
            at = self._offsets.setdefault(denial.flag or denial.target, end)
            rest = f"\0{printable(denial.target[:300])}\0{denial.flag}\n".encode() if at == end else b""
            os.pwrite(self._fd, stamp + rest, at)


def read(fd: int, since: int) -> list[Denial]:
    """`since` is a `time.monotonic_ns`."""
    rows = (line.split("\0") for line in contents(fd).decode(errors="replace").split("\n")[:-1])
    return [Denial("connect", target, flag) for stamp, target, flag in rows if int(stamp) >= since]
