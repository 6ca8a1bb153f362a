"""Reading and writing in a private HOME from outside.

A sandbox wrote this folder, and may be writing it now. So every step goes by descriptor and follows no link.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from stockade.system.files import replacing
from stockade.system.libc import open_exact
from stockade.util.debug import suppress


def kind(folder: int, name: str) -> int:
    try:
        return stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return 0


def clear(folder: int, name: str, seen: int) -> None:
    """Make room where an entry of the kind `seen` was in the way. What holds data is renamed, not lost.

    A second look could find what another run has just made, and is mounting on.
    """
    with suppress(FileNotFoundError, IsADirectoryError):  # that run was faster
        if seen == stat.S_IFLNK:
            os.unlink(name, dir_fd=folder)
        elif seen:
            os.rename(name, f"{name[:50]}.displaced-{os.urandom(3).hex()}", src_dir_fd=folder, dst_dir_fd=folder)


@contextmanager
def open_parent(top: str, path: str, make: bool = False) -> Iterator[tuple[int, str]]:
    """Open the folder that holds `path`, and give its last name too. With `make`, the folders on the way are made."""
    *names, last = path.split("/")
    folder = open_exact(top)
    try:
        for name in names:
            if make and (there := kind(folder, name)) != stat.S_IFDIR:
                clear(folder, name, there)
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
            folder, above = open_exact(name, os.O_PATH | os.O_DIRECTORY, folder), folder
            os.close(above)
        yield folder, last
    except OSError as error:
        error.filename = f"{top}/{path}"
        raise
    finally:
        os.close(folder)


def store(top: str, path: str, data: bytes, mode: int = 0o600, modified: int | None = None) -> None:
    with open_parent(top, path, make=True) as (folder, name), replacing(folder, name) as temporary:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o700, dir_fd=folder), "wb") as file:
            file.write(data)
            file.flush()
            if modified:
                os.utime(file.fileno(), ns=(modified, modified))
        if kind(folder, name) == stat.S_IFDIR:
            clear(folder, name, stat.S_IFDIR)


def load(path: str, most: int = -1) -> tuple[bytes, os.stat_result] | None:
    with open(open_exact(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        return (file.read(most), status) if stat.S_ISREG(status.st_mode) else None
