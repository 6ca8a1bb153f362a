"""A table in a file in memory, which a helper writes and the caller reads, so that neither ever waits.

Each row is the time when it was last added, in a fixed width, then three texts. Each of the four ends in NUL.
"""

import os
import time

from stockade.system.spawn import contents

Row = tuple[str, str, str]
_DROPPED = -1


class Table:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.offsets: dict[object, int] = {}

    def add(self, key: object, row: Row) -> None:
        """Add a row. Of two with one key the first stays, with the time of the second."""
        end = os.fstat(self._fd).st_size
        at = self.offsets.setdefault(key, end)
        rest = os.fsencode("".join(f"{text}\0" for text in row)) if at == end else b""
        os.pwrite(self._fd, b"%020d\0" % time.monotonic_ns() + rest, at)

    def drop(self, key: object) -> None:
        if key in self.offsets:
            os.pwrite(self._fd, b"%020d" % _DROPPED, self.offsets[key])


def read(fd: int, since: int) -> list[Row]:
    """Return the rows that were last added after `since`, a `time.monotonic_ns`."""
    fields = iter(os.fsdecode(contents(fd)).split("\0")[:-1])
    return [(a, b, c) for stamp, a, b, c in zip(fields, fields, fields, fields, strict=False) if int(stamp) >= since]
