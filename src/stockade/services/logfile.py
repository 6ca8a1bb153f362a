"""Opening the file of `run -l`, which may lie where a sandbox has planted links."""

import os
import stat
import sys
from contextlib import suppress

from stockade.backends import Session
from stockade.util.errors import StockadeError


def _refuse(path: str, real: str, is_planted: bool, session: Session) -> None:
    if is_planted:
        raise StockadeError(f"--log: {path} is a link to a file that a sandbox may have chosen. Remove it")
    if real in map(os.path.realpath, session.settings.files):
        raise StockadeError(f"--log: {path} is the policy file. Name another file")


if sys.platform == "win32":
    from stockade.backends.windows.survey import hostile_trees, refuse_planted

    def create(path: str, session: Session) -> int:
        refuse_planted("--log", os.path.abspath(path), hostile_trees(session.settings, session.facts.found), "log to")
        linked = os.path.islink(path) or (os.path.isfile(path) and os.stat(path).st_nlink > 1)
        _refuse(path, os.path.realpath(path), linked, session)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_BINARY)
else:
    from stockade.backends.linux.host.survey import hostile_trees, refuse_planted
    from stockade.system.libc import open_exact
    from stockade.util.paths import nearest, resolve

    def create(path: str, session: Session) -> int:
        if path in ("/dev/stdout", "/dev/stderr"):
            return os.dup(1 if path == "/dev/stdout" else 2)
        found = resolve(os.path.abspath(path))
        hostile = hostile_trees(session.settings, session.facts.found)
        refuse_planted("--log", found, hostile, "log to")
        _refuse(path, found.real, os.path.islink(path) and bool(nearest(found.real, hostile)), session)
        folder = open_exact(os.path.dirname(found.real))
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
            fd = os.open(os.path.basename(found.real), flags, 0o600, dir_fd=folder)
        finally:
            os.close(folder)
        if stat.S_ISREG(os.fstat(fd).st_mode):
            with suppress(PermissionError):  # someone else's file
                os.fchmod(fd, 0o600)
        return fd
