"""`stockade` behind the wall, where it asks its sandbox. `runtime.live.inside` is the other side."""

import errno
import json
import os
import socket
from pathlib import Path
from typing import Any

from stockade.gateway import protocol
from stockade.plan.environment import SANDBOX
from stockade.policy.hosts import means_host
from stockade.util.errors import StockadeError, reason


def is_inside() -> bool:
    """A program may have dropped the variable. The system call filter then shows: see `runtime.live.users`."""
    if os.environ.get(SANDBOX):
        return True
    try:
        socket.socket(*protocol.SOCK_DIAG).close()
    except OSError as error:
        return error.errno == errno.EACCES and "\nSeccomp:\t2\n" in Path("/proc/self/status").read_text("latin-1")
    return False


def ask(question: dict[str, Any]) -> dict[str, Any]:
    """Return the answer, which is empty if none came in time."""
    line = json.dumps(question).encode() + b"\n"
    if len(line) > protocol.LONGEST_LINE:
        raise StockadeError("that is too long. Name fewer paths, or give a shorter reason")
    try:
        with socket.create_connection(protocol.ASK, 2 * protocol.LONGEST_WAIT) as sock, sock.makefile("rb") as lines:
            sock.sendall(line)
            answer: dict[str, Any] = json.loads(lines.readline() or b"{}")
    except OSError as error:
        raise StockadeError(
            f"this sandbox cannot be asked from inside ({reason(error)}). The user can run `stockade why` and "
            "`stockade policy allow` in another terminal"
        ) from None
    return answer


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def about(action: str, text: str) -> dict[str, Any]:
    """The question for `why`, with what only this side can see."""
    if action == "connect" and means_host(text):
        return {"action": action, "target": text}
    from shutil import which

    path = absolute((which(text) if action == "execute" and "/" not in text else None) or text)
    folder, name = os.path.split(path)
    real = os.path.join(os.path.realpath(folder), name) if action == "delete" else os.path.realpath(path)
    works = os.path.lexists(real) or (action == "write" and os.access(os.path.dirname(real), os.W_OK))
    return {"action": action, "target": real, "works": works}
