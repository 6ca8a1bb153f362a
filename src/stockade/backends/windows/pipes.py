"""Feeding a command's input and gathering its output. Windows cannot poll a pipe, so each has a thread."""

import os
import threading
import time
from contextlib import suppress
from typing import IO, Any

from stockade.backends.windows.process import Command

# What the command left running may hold its pipes for ever, so their end is awaited no longer than this after its own.
_GRACE = 0.25


class Exchange:
    def __init__(
        self,
        command: Command,
        stdin: IO[Any] | None,
        stdout: IO[Any] | None,
        stderr: IO[Any] | None,
        data: bytes,
        cap: int | None,
    ) -> None:
        """Takes the pipes over. Output past `cap` bytes a stream is read and dropped."""
        self._command, self._cap, self.truncated = command, cap, False
        self._outputs = [bytearray() if pipe else None for pipe in (stdout, stderr)]
        self._give_up = 0.0
        self._readers: list[threading.Thread] = []
        # Each thread gets a descriptor of its own, since closing one that is being read would wait for the read.
        for pipe, kept in zip((stdin, stdout, stderr), (None, *self._outputs), strict=True):
            if pipe and not pipe.closed:
                work = (self._write, data) if kept is None else (self._read, kept)
                thread = threading.Thread(target=work[0], args=(os.dup(pipe.fileno()), work[1]), daemon=True)
                with suppress(OSError):
                    pipe.close()
                thread.start()
                self._readers += [thread] * (kept is not None)

    def _write(self, fd: int, data: bytes) -> None:
        with suppress(OSError), open(fd, "wb") as pipe:  # the command need not read it all
            pipe.write(data)

    def _read(self, fd: int, kept: bytearray) -> None:
        with open(fd, "rb", 0) as pipe:
            while data := pipe.read(1 << 16):
                room = len(data) if self._cap is None else max(self._cap - len(kept), 0)
                kept += data[:room]
                self.truncated |= len(data) > room

    def _patience(self) -> float:
        self._give_up = self._give_up or time.monotonic() + _GRACE
        return max(self._give_up - time.monotonic(), 0)

    def is_done(self) -> bool:
        return self._command.wait(0) is not None and not (self._patience() and any(t.is_alive() for t in self._readers))

    def finish(self, timeout: float | None = None) -> bool:
        """Says whether it finished in time. If not, it can be called again."""
        if self._command.wait(timeout) is None:
            return False
        for thread in self._readers:
            thread.join(self._patience())
        return True

    def close(self) -> None:
        self._cap = 0  # what is still written goes nowhere

    def output(self, stream: int) -> bytes | None:
        kept = self._outputs[stream]
        return None if kept is None else bytes(kept)
