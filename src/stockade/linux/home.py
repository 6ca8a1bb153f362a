"""The private HOME on the host: seeding it, and clearing what Stockade put there.

A sandbox wrote this folder, and may be writing it now. So every step goes by descriptor and follows no link.
"""

import fcntl
import os
import stat
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress

from stockade.changes.files import replacing
from stockade.core import folders
from stockade.core.errors import PolicyError
from stockade.core.paths import Resolved, ancestors, resolve
from stockade.core.spawn import contents
from stockade.linux.libc import open_exact
from stockade.linux.survey import refuse_planted
from stockade.linux.wall import Mount
from stockade.policy.model import Rule, Settings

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


def _earlier_projects(found: Resolved) -> set[str]:
    """The folders above its links that are the project of some private HOME, as a repository of dotfiles may be."""
    if not found.links:
        return set()
    from glob import glob

    kept = {os.path.basename(path) for path in glob("homes-v1/*/*", root_dir=folders.state(), include_hidden=True)}
    return {folder for link, _ in found.links for folder in ancestors(link) if folders.for_project(folder) in kept}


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

    def prepare(self, placeholders: tuple[Mount, ...], hostile: Container[str], denied: Callable[[str], bool]) -> None:
        self._tidy()
        fcntl.flock(self._ledger, fcntl.LOCK_SH)
        os.chmod(self.path, 0o700)
        for rule in self._settings.copy:
            self._copy(rule, rule.path, hostile, denied)
        self._share_logins()
        for mount in placeholders:
            self._place(mount)

    def close(self) -> None:
        try:
            self._share_logins()
            self._tidy()
        finally:
            os.close(self._ledger)

    def _copy(self, rule: Rule, source: str, hostile: Container[str], denied: Callable[[str], bool]) -> None:
        found = resolve(source)
        for trees in hostile, _earlier_projects(found):
            refuse_planted(f"{rule.origin}: copy", found, trees, "copy it yourself from")
        on_the_way = (resolve(folder).real for folder in ancestors(source)) if found.kind == "folder" else ()
        if denied(found.real) or (found.links and found.real in on_the_way):  # a link that goes in a circle
            return
        if found.kind == "folder":
            for name in os.listdir(found.real):
                self._copy(rule, f"{source}/{name}", hostile, denied)
        elif found.kind == "file" and (content := load(found.real)):
            store(self.path, os.path.relpath(source, folders.home()), *content)
        elif source == rule.path and not rule.optional:
            raise PolicyError(f'{rule.origin}: copy: {source} does not exist. Create it, or put "-" before the path')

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
