"""The refused hosts, as the gateway notes them for the caller."""

import _thread

from stockade.plan.model import Denial, Flag
from stockade.system import table
from stockade.util.text import printable

_MOST = 1000
_OVERFLOW = Denial("connect", "further hosts, too many to list")


class Table:
    def __init__(self, fd: int) -> None:
        self._table = table.Table(fd)
        self._lock = _thread.allocate_lock()

    def add(self, denial: Denial) -> bool:
        """Note it, and say whether it is new."""
        with self._lock:
            known = len(self._table.offsets)
            if (denial.flag or denial.target) not in self._table.offsets and known >= _MOST:
                denial = _OVERFLOW
            row = printable(denial.target[:300]), denial.flag.name, denial.flag.value
            self._table.add(denial.flag or denial.target, row)
            return known < len(self._table.offsets) and denial is not _OVERFLOW


def read(fd: int, since: int) -> list[Denial]:
    return [Denial("connect", target, Flag(name, value)) for target, name, value in table.read(fd, since)]
