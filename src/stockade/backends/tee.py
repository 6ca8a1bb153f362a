"""Copies the command's output to ours and to the log. In threads, so that a slow reader does not hold up signals."""

import os
import threading
from collections.abc import Callable

from stockade.util.debug import suppress
from stockade.util.platform import write_all


class Tee:
    def __init__(self, fds: list[int], record: Callable[[str, bytes], None], merged: bool) -> None:
        """Put pipes in place of our stdout and stderr in `fds`. If those are `merged`, one pipe keeps their order."""
        self._record = record
        self._threads: list[threading.Thread] = []
        for fd in 1, 2:
            if fds[fd] != fd:
                continue
            if fd == 2 and merged:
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

    def finish(self, timeout: float | None) -> None:
        for thread in self._threads:
            thread.join(timeout)
