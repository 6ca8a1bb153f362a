"""Feeding a command's input and gathering its output until it ends. A thread or an event loop can drive this."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from stockade.backends.linux.host.launch import Command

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
        self._command, self._stdin, self._data, self._cap = command, stdin, memoryview(data), cap
        self._outputs = [bytearray() if pipe else None for pipe in (stdout, stderr)]
        self._reading = {
            pipe.fileno(): (pipe, kept)
            for pipe, kept in zip((stdout, stderr), self._outputs, strict=True)
            if pipe and kept is not None and not pipe.closed
        }
        self._give_up: float | None = None
        self.truncated = False
        self.awaited = dict.fromkeys(self._reading, select.POLLIN)  # each descriptor, with its event
        self.on_done: Callable[[int], None] = lambda fd: None  # is told of each, before it is closed
        if command.returncode is None:
            self.awaited[command.fileno()] = select.POLLIN
        if stdin and not stdin.closed:
            with suppress(BrokenPipeError):
                stdin.flush()
            os.set_blocking(stdin.fileno(), False)
            self.awaited[stdin.fileno()] = select.POLLOUT
        self._events = select.poll()  # gevent has no epoll
        for fd, event in self.awaited.items():
            self._events.register(fd, event)

    def patience(self) -> float | None:
        """How long to wait for the next event: 0 if all is done, None for as long as it takes."""
        if self._command.returncode is None:
            return None
        if not self._reading:
            return 0
        self._give_up = self._give_up or time.monotonic() + _GRACE
        return max(self._give_up - time.monotonic(), 0)

    def step(self, wait: float | None) -> None:
        for fd, _ in self._events.poll(None if wait is None else min(wait, 86400) * 1000):
            if fd in self._reading:
                self._read(fd)
            elif self.awaited[fd] == select.POLLIN:
                self._command.update()
                if self._command.returncode is not None:
                    self._done(fd)
            else:
                self._write(fd)

    def _done(self, fd: int) -> None:
        self.on_done(fd)
        self._events.unregister(fd)
        del self.awaited[fd]

    def _read(self, fd: int) -> None:
        pipe, kept = self._reading[fd]
        data = os.read(fd, 1 << 16)
        room = len(data) if self._cap is None else self._cap - len(kept)
        kept += data[:room]
        self.truncated |= len(data) > room
        if not data:
            self._done(fd)
            del self._reading[fd]
            pipe.close()

    def _write(self, fd: int) -> None:
        try:
            self._data = self._data[os.write(fd, self._data) :]
        except BrokenPipeError:
            self._data = self._data[:0]
        if not self._data and self._stdin:
            self._done(fd)
            with suppress(BrokenPipeError):
                self._stdin.close()

    def finish(self, timeout: float | None = None) -> bool:
        """Says whether it finished in time. If not, it can be called again."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while (wait := self.patience()) != 0:
            if deadline is not None:
                left = max(deadline - time.monotonic(), 0)
                wait = left if wait is None else min(wait, left)
            self.step(wait)
            if deadline is not None and time.monotonic() >= deadline and self._command.returncode is None:
                return False
            if self._command.returncode is not None:
                deadline = None
        self.close()
        return True

    def close(self) -> None:
        if self._reading:  # we may have been too slow, not the writer
            self.step(0)
        for fd in self._reading:
            self._command.discard(fd)
        for pipe in (self._stdin, *(pipe for pipe, _ in self._reading.values())):
            if pipe:
                with suppress(BrokenPipeError):
                    pipe.close()
        self._reading = {}

    def output(self, stream: int) -> bytes | None:
        kept = self._outputs[stream]
        return None if kept is None else bytes(kept)
