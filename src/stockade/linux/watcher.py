"""A thread of the caller's that repeats a check whenever one of the files that it looked at may have changed."""

import _thread
import os
import select
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from stockade.core.paths import parent
from stockade.linux import inotify as i

_EVENTS = i.MODIFY | i.ATTRIB | i.CLOSE_WRITE | i.MOVED_FROM | i.MOVED_TO | i.CREATE | i.DELETE
_FIRST_PAUSE, _PAUSE, _WITHOUT_INOTIFY = 100, 25, 500  # ms. A short run is over before a watch would pay.


class Watcher:
    def __init__(self, check: Callable[[], Iterable[str]]) -> None:
        """`check` returns the paths that it looked at."""
        self._check = check
        self._told_to_end, self._end = os.pipe()
        self._running = _thread.allocate_lock()
        self._running.acquire()
        self._thread = _thread.start_new_thread(self._main, ())

    def _wait(self, milliseconds: float | None, *fds: int) -> bool:
        """Says whether to go on."""
        waiting = select.poll()
        for fd in self._told_to_end, *fds:
            waiting.register(fd, select.POLLIN)
        return self._told_to_end not in dict(waiting.poll(milliseconds))

    def _main(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._running.release)
            stack.callback(os.close, self._told_to_end)
            stack.callback(os.close, self._end)
            if self._wait(_FIRST_PAUSE):
                with suppress(OSError):  # the user may have no watches left
                    stack.callback((events := i.Inotify()).close)
                    return self._watch(events)
                while self._wait(_WITHOUT_INOTIFY):
                    self._check()

    def _watch(self, events: i.Inotify) -> None:
        known: set[int] = set()
        while True:
            began, watches = time.monotonic(), set()
            events.events()
            for path in {each for seen in self._check() for each in (seen, parent(seen))}:
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    watches.add(events.watch(path, _EVENTS))
            # The pause bounds what a busy sandbox costs us. A new watch may have missed a change.
            if not self._wait(max(_PAUSE, 4000 * (time.monotonic() - began))):
                return
            if watches <= known and not self._wait(None, events.fd):
                return
            known = watches

    def close(self) -> None:
        if self._running.locked():
            os.write(self._end, b"!")
            if _thread.get_ident() != self._thread:  # the collector may close a Sandbox from any thread
                self._running.acquire()
