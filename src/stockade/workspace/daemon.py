"""Locks, and processes that outlive the command that starts them. The kernel frees a lock, so a crash leaves none."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stockade.util import debug
from stockade.util.debug import suppress


@contextmanager
def locked(path: str, waiting: Callable[[], object] = lambda: None) -> Iterator[int]:
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb", 0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def is_locked(path: str) -> bool:
    try:
        with open(path, "rb", 0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def python(module: str, *arguments: str) -> list[str]:
    """Make a command that calls the module's `main`. It imports nothing from the project, where commits land."""
    code = f"import sys; sys.path.append(sys.argv[1]); from {module} import main; main(*sys.argv[2:])"
    return [sys.executable, "-E", "-P", "-c", code, os.path.abspath(f"{__file__}/../../.."), *arguments]


class Daemon:
    """A detached process. It holds its pid file, locked, as its standard input, and so is alive while that lock is."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._path, self.log = folder, f"{folder}/{name}.pid", f"{folder}/{name}.log"

    def alive(self) -> bool:
        return is_locked(self._path)

    def start(self, argv: list[str], **options: Any) -> None:
        """Start it. The caller has a lock of its own, under which it has seen that this one is not alive."""
        debug.log(f"starting a daemon that logs to {self.log}")
        with locked(self._path) as lock, open(self.log, "ab") as log:
            os.ftruncate(lock, 0)
            # The shell ends at once, so that the process is no child of a program that would have to reap it.
            script = '"$@" <&1 >&2 & echo $!'
            options |= {"stdout": lock, "stderr": log, "cwd": self._folder, "start_new_session": True}
            subprocess.run(["/bin/sh", "-c", script, "sh", *argv], check=True, **options)

    def pid(self) -> int | None:
        with suppress(FileNotFoundError, ValueError), open(self._path, "rb") as file:
            return int(file.read()) if self.alive() else None
        return None

    def stop(self, timeout: float = 10) -> None:
        for number in signal.SIGTERM, signal.SIGKILL:
            wait_until(lambda: self.pid() or not self.alive(), 1)
            if pid := self.pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            if wait_until(lambda: not self.alive(), timeout):
                return

    def last_lines(self) -> bytes:
        with open(self.log, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 2000))
            return file.read()
