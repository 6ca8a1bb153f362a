"""Replacing or removing a file only if it is still the version that is expected.

The file is exchanged with its successor in one step, and examined afterwards under a name that no program writes to.
If it turns out to have changed, it is put back. Otherwise it is kept in the state folder for a while.
"""

import ctypes
import errno
import fcntl
import os
import shutil
import signal
import stat
from hashlib import blake2b

from stockade.review import layers
from stockade.review.layers import ABSENT, Change, Kind
from stockade.system import files, replaced
from stockade.util.debug import suppress

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
_libc = ctypes.CDLL(None, use_errno=True)


def _renameat2(folder: int, old: str, new: str, flags: int) -> bool:
    """Rename with flags. Returns False if the file system cannot, as NFS cannot."""
    if _libc.renameat2(folder, os.fsencode(old), folder, os.fsencode(new), flags) == 0:
        return True
    if (code := ctypes.get_errno()) != errno.EINVAL:
        raise OSError(code, os.strerror(code), new)
    return False


def _move(folder: int, old: str, new: str) -> None:
    """Rename, but raise FileExistsError sooner than replace a file."""
    if _renameat2(folder, old, new, RENAME_NOREPLACE):
        return
    if stat.S_ISDIR(os.lstat(old, dir_fd=folder).st_mode):  # which can replace only an empty folder
        os.rename(old, new, src_dir_fd=folder, dst_dir_fd=folder)
    else:
        os.link(old, new, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        os.unlink(old, dir_fd=folder)


def _is_leased_out(fd: int) -> bool:
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end us
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    finally:
        os.close(fd)
    return False


def is_being_written(path: str) -> bool:
    """Say whether a program has the file open for writing: the kernel then refuses a lease on it."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if _is_leased_out(files.open_to_read(path)):
            with files.holder(path, write=True) as (folder, _):  # NFS refuses one on any file, even a new one
                probe = f".stockade-{os.urandom(6).hex()}"
                fd = os.open(probe, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                os.unlink(probe, dir_fd=folder)
            return not _is_leased_out(fd)
    return False


def write_copy(source: str, state: layers.State, folder: int, name: str, modified: int | None = None) -> None:
    """Make `name` as `state` describes `source`. Its time is the source's, unless `modified` gives one."""
    if state.kind == Kind.LINK:
        return os.symlink(files.link_text(source), os.fsencode(name), dir_fd=folder)
    if state.kind == Kind.FOLDER:
        os.mkdir(name, 0o700, dir_fd=folder)
        return os.chmod(name, state.mode | os.lstat(name, dir_fd=folder).st_mode & stat.S_ISGID, dir_fd=folder)
    with (
        open(files.open_to_read(source), "rb") as original,
        open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as copy,
    ):
        shutil.copyfileobj(original, copy)
        copy.flush()
        status = os.fstat(original.fileno())
        os.fchmod(copy.fileno(), state.mode)
        os.utime(copy.fileno(), ns=(status.st_atime_ns, modified or status.st_mtime_ns))


def _remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            os.rmdir(name, dir_fd=folder)


class Swapper:
    def __init__(self, name: str, salt: str) -> None:
        """`salt` keeps a sandbox from knowing the temporary names. A second try needs the same."""
        self.kept_in = replaced.name(f"review-{name}")
        self.left_beside: list[str] = []  # the user's versions that could not go back, as a newer one is there
        self._salt = salt

    def _aside(self, path: str) -> str:
        """Return where the file waits to be examined. Its successor is written to that name with `.new`."""
        folder, _, name = path.rpartition("/")
        return f"{folder}/.stockade-{blake2b(os.fsencode(self._salt + name), digest_size=8).hexdigest()}"

    def take_out(self, change: Change) -> bool:
        """Move the file aside, or return False if it is no longer `change.old`. Call `settle` afterwards."""
        if layers.state(change.path) != change.old:
            return False
        with files.holder(change.path, write=True) as (folder, name):
            os.rename(name, os.path.basename(self._aside(change.path)), src_dir_fd=folder, dst_dir_fd=folder)
        return True

    def put_in(self, change: Change, modified: int | None) -> bool:
        """Swap the new version in, or return False if the path is no longer `change.old`. Call `settle` afterwards."""
        aside = os.path.basename(self._aside(change.path))
        temporary = f"{aside}.new"
        with files.holder(change.path, write=True) as (folder, name):
            try:
                write_copy(change.source, change.new, folder, temporary, modified)
                if layers.state(change.path) != change.old:
                    return False
                if change.old != ABSENT:
                    os.rename(temporary, aside, src_dir_fd=folder, dst_dir_fd=folder)
                    if _renameat2(folder, aside, name, RENAME_EXCHANGE):
                        return True
                    os.rename(aside, temporary, src_dir_fd=folder, dst_dir_fd=folder)
                    os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
                _move(folder, temporary, name)
                return True
            except FileExistsError:
                return False
            finally:
                _remove(folder, temporary)

    def settle(self, change: Change) -> bool:
        """Deal with what was taken out, also by a try that was killed. False if the user had changed it."""
        aside = self._aside(change.path)
        if files.status(f"{aside}.new"):
            with files.holder(f"{aside}.new", write=True) as (folder, name):
                _remove(folder, name)
        try:
            if not files.status(aside) or self._dispose(change, aside):
                return True
        except OSError:  # what cannot be kept is not replaced
            self._put_back(change, aside)
            raise
        self._put_back(change, aside)
        return False

    def _dispose(self, change: Change, aside: str) -> bool:
        """Keep or drop what was taken out. Returns False if it is a version of the user's."""
        if is_being_written(aside):
            return False
        held = layers.state(aside)
        if held not in (change.old, change.new):
            return False
        with files.holder(aside, write=True) as (folder, name):
            if held == change.old:
                self._keep(change, aside, folder, name)
            _remove(folder, name)
        return True

    def _keep(self, change: Change, aside: str, folder: int, name: str) -> None:
        kept = self.kept_in + change.path
        os.makedirs(os.path.dirname(kept), 0o700, exist_ok=True)
        try:
            os.rename(name, kept, src_dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise OSError(error.errno, error.strerror, kept) from None
            if change.old.kind in (Kind.FILE, Kind.LINK):
                with files.holder(kept) as (above, last):
                    _remove(above, last)
                    try:
                        write_copy(aside, change.old, above, last)
                    except OSError as error:
                        _remove(above, last)
                        raise OSError(error.errno, error.strerror, kept) from None

    def _put_back(self, change: Change, aside: str) -> None:
        with files.holder(change.path, write=True) as (folder, name):
            waiting, temporary = os.path.basename(aside), f"{os.path.basename(aside)}.back"
            if change.new.kind in (Kind.FILE, Kind.LINK) and layers.state(change.path) == change.new:
                if not _renameat2(folder, waiting, name, RENAME_EXCHANGE):
                    os.rename(name, temporary, src_dir_fd=folder, dst_dir_fd=folder)
                    self._move_or_leave(change, folder, waiting)
                    os.rename(temporary, waiting, src_dir_fd=folder, dst_dir_fd=folder)
                if self._dispose(change, aside):
                    return
            self._move_or_leave(change, folder, waiting)

    def _move_or_leave(self, change: Change, folder: int, waiting: str) -> None:
        above, _, name = change.path.rpartition("/")
        try:
            _move(folder, waiting, name)
        except FileExistsError:
            beside = f"{name[:50]}.yours-{os.urandom(3).hex()}"
            _move(folder, waiting, beside)
            self.left_beside.append(f"{above}/{beside}")
