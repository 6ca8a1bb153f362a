"""The log that STOCKADE_DEBUG=1 turns on: each step, and each error that is passed over.

It goes to the caller's stderr, which helper processes inherit under the number FD. Never give it a variable's value, a
header, a command's arguments or a file's content.
"""

import contextlib
import os
import sys
import time
from types import TracebackType

from stockade.util.text import printable

ON = os.environ.get("STOCKADE_DEBUG", "") not in ("", "0")
_process, _fd = "caller", 2


def become(process: str, fd: int) -> None:
    """Call this in a helper process, with its own copy of the caller's stderr."""
    global _process, _fd
    _process, _fd = process, fd


def descriptor() -> int:
    return _fd


def log(message: str) -> None:
    if ON:
        line = f"stockade debug {time.monotonic():.4f} {_process}[{os.getpid()}]: {printable(message)}\n"
        with contextlib.suppress(OSError):
            os.write(_fd, line.encode(errors="replace"))


def passed_over(error: BaseException, depth: int = 1) -> None:
    """Log an error by its kind, its path and the place of the caller. Its text might quote a secret."""
    if ON:
        frame = sys._getframe(depth)
        where = f"{frame.f_globals['__name__']}:{frame.f_lineno}"
        detail = (
            f" {os.strerror(error.errno)} {error.filename or ''}" if isinstance(error, OSError) and error.errno else ""
        )
        log(f"{where} passed over {type(error).__name__}{detail}".rstrip())


class _LoggingSuppress(contextlib.suppress):
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if (suppressed := super().__exit__(kind, error, trace)) and error:
            passed_over(error, depth=2)
        return suppressed


suppress = _LoggingSuppress if ON else contextlib.suppress
