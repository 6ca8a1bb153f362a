"""Copies the command's output to ours and to the log. In threads, so that a slow reader does not hold up signals."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

if sys.platform == "win32":

    def write_all(fd: int, data: bytes) -> None:
        with open(fd, "wb", closefd=False) as file:
            file.write(data)
else:
    from stockade.backends.posix.terminal import write_all


class Tee:
    def __init__(self, fds: list[int], record: Callable[[str, bytes], None]) -> None:
        """In `fds`, which the command will get, puts a pipe in place of our own stdout and stderr."""
        self._record = record
        self._threads: list[threading.Thread] = []
        for fd in (fd for fd in (1, 2) if fds[fd] == fd):
            if fd == 2 and os.name != "nt" and os.path.sameopenfile(1, 2):  # one pipe keeps their order
                fds[2] = fds[1]
            else:
                source, fds[fd] = os.pipe()
                self._threads.append(threading.Thread(target=self._copy, args=(source, fd), daemon=True))
                self._threads[-1].start()

    def _copy(self, source: int, sink: int) -> None:
        with suppress(OSError), open(source, "rb", 0) as pipe:  # when our reader goes, so does the command's
            while data := pipe.read(1 << 16):
                self._record("stdout" if sink == 1 else "stderr", data)
                write_all(sink, data)

    def finish(self, patience: float | None) -> None:
        for thread in self._threads:
            thread.join(patience)
