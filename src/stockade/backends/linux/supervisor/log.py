"""The supervisor's part in the debug log: its own copy of the caller's stderr, and init's lines."""

import fcntl
import os
import stat

from stockade.util import debug

_LONGEST_LINE, _MOST_LINES = 500, 10_000


def copy_stderr() -> int:
    """Copy it, if possible so that a write never waits: a command that fills the pipe must not stall the limits."""
    try:
        if not stat.S_ISREG(os.fstat(2).st_mode):
            return os.open("/proc/self/fd/2", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:  # a socket, or another user's
        debug.passed_over(error)
    return fcntl.fcntl(2, fcntl.F_DUPFD_CLOEXEC, 3)


class InitLog:
    """Passes on init's lines. They come from inside the wall, so they are bounded, and `debug.log` escapes them."""

    def __init__(self, init: int) -> None:
        self._source, self._lines = f"init[{init}]", 0

    def add(self, text: bytes) -> None:
        self._lines += 1
        if self._lines <= _MOST_LINES:
            debug.log(text[:_LONGEST_LINE].decode(errors="replace"), self._source)
        elif self._lines == _MOST_LINES + 1:
            debug.log(f"init has logged {_MOST_LINES} lines, and the rest is dropped")
