"""Files in the state folder, written so that a crash leaves the old content or the new."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stockade.util import atomic, folders
from stockade.util.errors import StockadeError


def state_folder(name: str) -> str:
    os.makedirs(folders.state(), 0o700, exist_ok=True)
    path = f"{folders.state()}/{name}"
    os.makedirs(path, 0o700, exist_ok=True)
    return path


def flush(*paths: str) -> None:
    for path in paths:
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def commit(temporary: str, path: str) -> None:
    """Move a file, or a folder of files, into place once it is on the disk."""
    if os.path.isdir(temporary):
        flush(*(entry.path for entry in os.scandir(temporary)))
    flush(temporary)
    os.replace(temporary, path)
    flush(os.path.dirname(path))


def write(path: str, text: str) -> None:
    atomic.replace(path, os.fsencode(text), commit)


def save(path: str, data: object) -> None:
    write(path, json.dumps(data, indent=1) + "\n")


def load(path: str) -> dict[str, Any]:
    """Read a JSON object, which is empty if there is no such file."""
    try:
        with open(path, "rb") as file:
            return dict(json.load(file))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError) as error:
        raise StockadeError(f"{path} is damaged ({error}). Mend it, or move its folder away") from None


@contextmanager
def _short(path: str) -> Iterator[str]:
    """Give a short path to a socket. An address holds 108 bytes, and the state folder's path may be longer."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def listen(path: str) -> socket.socket:
    if os.path.lexists(path):
        os.unlink(path)
    with _short(path) as address:
        return socket.create_server(address, family=socket.AF_UNIX)


def connect(path: str, timeout: float | None) -> socket.socket:
    with _short(path) as address, socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(timeout)
        sock.connect(address)
        return sock.dup()
