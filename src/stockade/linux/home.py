"""The private HOME on the host: seeding it, and clearing what Stockade put there.

A sandbox wrote this folder, and may be writing it now. So every step goes by descriptor and follows no link.
"""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from stockade.changes.files import holder, remove_tree, replacing
from stockade.core import drafts, folders
from stockade.core.paths import ancestors
from stockade.core.spawn import contents
from stockade.linux.libc import open_exact
from stockade.linux.wall import Mount
from stockade.policy.model import Settings

if TYPE_CHECKING:
    from stockade.linux.homecopy import Copies

_MAX_LOGIN = 1 << 20


def _kind(folder: int, name: str) -> int:
    try:
        return stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return 0


def _clear(folder: int, name: str, seen: int) -> None:
    """Make room where an entry of the kind `seen` was in the way. What holds data is renamed, not lost.

    A second look could find what another run has just made, and is mounting on.
    """
    with suppress(FileNotFoundError, IsADirectoryError):  # that run was faster
        if seen == stat.S_IFLNK:
            os.unlink(name, dir_fd=folder)
        elif seen:
            os.rename(name, f"{name[:50]}.displaced-{os.urandom(3).hex()}", src_dir_fd=folder, dst_dir_fd=folder)


@contextmanager
def _parent(top: str, path: str, note: Callable[[str], object] | None) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, and its last name. With `note`, folders on the way are noted, then made."""
    *names, last = path.split("/")
    folder = open_exact(top)
    try:
        for depth, name in enumerate(names, 1):
            if note and (there := _kind(folder, name)) != stat.S_IFDIR:
                note("/".join(names[:depth]))
                _clear(folder, name, there)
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


def store(top: str, path: str, data: bytes, status: os.stat_result) -> None:
    with _parent(top, path, lambda made: None) as (folder, name), replacing(folder, name) as draft:
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o700, dir_fd=folder), "wb"
        ) as file:
            file.write(data)
            file.flush()
            os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        if _kind(folder, name) == stat.S_IFDIR:
            _clear(folder, name, stat.S_IFDIR)


def load(path: str, most: int = -1) -> tuple[bytes, os.stat_result] | None:
    with open(open_exact(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        return (file.read(most), status) if stat.S_ISREG(status.st_mode) else None


def _open_ledger(home: str) -> int:
    """Beside the home, out of the sandbox's reach: the placeholders that runs have made, each ending in NUL.

    Every run holds a shared lock on it.
    """
    return os.open(f"{home}.placeholders", os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)


def keep_runs_out(home: str, stack: ExitStack) -> None:
    """Raises BlockingIOError if one is using it."""
    stack.callback(os.close, ledger := _open_ledger(home))
    fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Home:
    def __init__(self, path: str, settings: Settings) -> None:
        self.path = path
        self._settings = settings
        self._logins = folders.logins(settings.profile)
        for folder in (folders.state() if settings.home == "project" else path, path):
            os.makedirs(folder, 0o700, exist_ok=True)
        self._ledger = _open_ledger(path)

    def prepare(self, placeholders: tuple[Mount, ...]) -> None:
        self._tidy()
        fcntl.flock(self._ledger, fcntl.LOCK_SH)
        os.chmod(self.path, 0o700)
        self._share_logins()
        for mount in placeholders:
            self._place(mount)

    def close(self) -> None:
        try:
            self._share_logins()
            self._tidy()
        finally:
            os.close(self._ledger)

    def take_copies(self, copies: "Copies") -> list[str]:
        """What an earlier run got, and this one does not, goes. Returns what the user should be told."""
        listed, earlier, notices = f"{self.path}.copied", [], []
        with suppress(FileNotFoundError), open(listed, "rb") as file:
            earlier = os.fsdecode(file.read()).split("\0")[:-1]
        for path in {*earlier, *copies.withheld} - copies.files.keys():
            self._remove(path)
        if earlier != list(copies.files):
            drafts.replace(listed, os.fsencode("".join(f"{path}\0" for path in copies.files)))
        for path, (data, status, had_tokens) in copies.files.items():
            if had_tokens and self._content(path) != data:
                notices.append(
                    f"the copy of ~/{path} inside lacks its tokens. To give one to its host alone, use --secret"
                )
            store(self.path, path, data, status)
        return notices

    def _content(self, path: str) -> bytes | None:
        with suppress(OSError):
            return content[0] if (content := load(f"{self.path}/{path}", _MAX_LOGIN)) else None
        return None

    def _remove(self, path: str) -> None:
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            holder(f"{self.path}/{path}", write=True) as (folder, name),
        ):
            if _kind(folder, name) == stat.S_IFDIR:
                remove_tree(name, folder)
            else:
                os.unlink(name, dir_fd=folder)
        for above in list(ancestors(f"/{path}"))[:-2]:  # so that a removed skill leaves no empty folder
            with suppress(OSError), holder(self.path + above) as (folder, name):
                os.rmdir(name, dir_fd=folder)

    def _share_logins(self) -> None:
        """Of a login file here and the profile's shared one, the newer replaces the other."""
        for path in self._settings.login:
            copies = {}
            for top in self.path, self._logins:
                with suppress(OSError):  # absent, or not a plain file
                    if (content := load(f"{top}/{path}", _MAX_LOGIN + 1)) and len(content[0]) <= _MAX_LOGIN:
                        copies[top] = content
            if copies:
                # The sandbox sets its file's date as it likes; the time of the last change of state it cannot.
                data, status = max(copies.values(), key=lambda c: min(c[1].st_mtime_ns, c[1].st_ctime_ns))
                os.makedirs(self._logins, 0o700, exist_ok=True)
                for top in self.path, self._logins:
                    if top not in copies or copies[top][0] != data:
                        store(top, path, data, status)

    def _place(self, mount: Mount) -> None:
        with _parent(self.path, mount.path, self._note) as (folder, name):
            is_file = mount.kind in ("bind", "append") and not os.path.isdir(mount.source)
            wanted = stat.S_IFLNK if mount.kind == "link" else stat.S_IFREG if is_file else stat.S_IFDIR
            there = _kind(folder, name)
            # The landlock tier's link is a convenience, and must not move a mount from under a run in the other tier.
            if mount.source == f"{folders.home()}/{mount.path}" and mount.kind == "link" and mount.path in self._made():
                wanted = there or wanted
            if there != wanted or (there == stat.S_IFLNK and os.readlink(name, dir_fd=folder) != mount.source):
                self._note(mount.path)
                _clear(folder, name, there)
                with suppress(FileExistsError):  # a run that started at the same moment
                    if wanted == stat.S_IFLNK:
                        os.symlink(mount.source, name, dir_fd=folder)
                    elif is_file:
                        os.mknod(name, stat.S_IFREG | 0o600, dir_fd=folder)
                    else:
                        os.mkdir(name, 0o700, dir_fd=folder)

    def _note(self, path: str) -> None:
        os.write(self._ledger, os.fsencode(path) + b"\0")

    def _made(self) -> list[str]:
        return os.fsdecode(contents(self._ledger)).split("\0")[:-1]

    def _tidy(self) -> None:
        """If no other run is using this home, remove the placeholders that are still empty."""
        try:
            fcntl.flock(self._ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        for path in sorted(set(entries := self._made()), reverse=True):
            with suppress(OSError), _parent(self.path, path, None) as (folder, name):
                status = os.lstat(name, dir_fd=folder)
                if stat.S_ISDIR(status.st_mode):
                    os.rmdir(name, dir_fd=folder)
                elif stat.S_ISLNK(status.st_mode) or not status.st_size:
                    os.unlink(name, dir_fd=folder)
        if entries:
            os.ftruncate(self._ledger, 0)
