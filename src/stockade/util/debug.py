"""The log that STOCKADE_DEBUG=1 turns on: each step, and each error that is passed over.

It goes to the caller's stderr, of which each helper outside the wall has a copy. Never give it a variable's value, a
header, a command's arguments or a file's content.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from types import TracebackType

from stockade.util.text import printable

ON = os.environ.get("STOCKADE_DEBUG", "") not in ("", "0")
_process, _fd = "caller", 2
_relay: Callable[[str], object] | None = None


def become(process: str, fd: int) -> None:
    """Log as a helper process from now on, to its own copy of the caller's stderr."""
    global _process, _fd
    _process, _fd = process, fd


def relay_through(send: Callable[[str], object]) -> None:
    """Hand each message to `send` from now on, in a process that must not hold the caller's stderr."""
    global _relay
    _relay = send


def log(message: str, source: str = "") -> None:
    """Write one line. `source` names the process whose message this one is relaying."""
    if ON:
        with contextlib.suppress(OSError):
            if _relay:
                _relay(message)
            else:
                source = source or f"{_process}[{os.getpid()}]"
                line = f"stockade debug {time.monotonic():.4f} {source}: {printable(message)}\n"
                os.write(_fd, line.encode(errors="replace"))


def passed_over(error: BaseException, depth: int = 1) -> None:
    """Log an error by its kind, its path and the place of the caller. Its text might quote a secret."""
    if ON:
        frame = sys._getframe(depth)
        where = f"{frame.f_globals['__name__']}:{frame.f_lineno}"
        detail = ""
        if isinstance(error, OSError) and error.errno:
            detail = f" {os.strerror(error.errno)} {error.filename or ''}"
        log(f"{where} passed over {type(error).__name__}{detail}".rstrip())


class _LoggingSuppress(contextlib.suppress):
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        suppressed = super().__exit__(kind, error, trace)
        if suppressed and error:
            passed_over(error, depth=2)
        return suppressed


suppress = _LoggingSuppress if ON else contextlib.suppress
