"""Modes, owners, times and attributes in the landlock tier, where Landlock does not see them change.

The supervisor gets these calls. It opens the file once, checks where that is, and makes the change itself on
what it has opened. So nothing that the program swaps meanwhile can redirect it.
"""

import errno
import os
import stat
import struct
from typing import NamedTuple

from stockade.backends.linux.supervisor.notify import Listener, Notice
from stockade.backends.linux.tree import Tree
from stockade.system.libc import AT_FDCWD, call, number
from stockade.util.paths import holds_for

_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_PATH_MAX, _XATTR_NAME_MAX, _XATTR_SIZE_MAX = 4096, 256, 65536
_CAP_KILL, _CAP_SYS_PTRACE = 5, 19
_IN_A_ROW = 200  # calls, before the supervisor's other duties get a turn
_OWN_PROC = ("/proc/self/", "/proc/thread-self/")


class _Call(NamedTuple):
    """The positions of a call's arguments."""

    change: str  # which of the methods below makes it
    values: int  # the first that says what to set
    fd: int | None = None  # the file, or the folder that the path starts in
    path: int | None = None
    flags: int | None = None
    follows: bool = True


CALLS = {
    "chmod": _Call("_mode", 1, path=0),
    "fchmod": _Call("_mode", 1, fd=0),
    "fchmodat": _Call("_mode", 2, fd=0, path=1),
    "fchmodat2": _Call("_mode", 2, fd=0, path=1, flags=3),
    "chown": _Call("_owner", 1, path=0),
    "lchown": _Call("_owner", 1, path=0, follows=False),
    "fchown": _Call("_owner", 1, fd=0),
    "fchownat": _Call("_owner", 2, fd=0, path=1, flags=4),
    "utime": _Call("_seconds", 1, path=0),
    "utimes": _Call("_microseconds", 1, path=0),
    "futimesat": _Call("_microseconds", 2, fd=0, path=1),
    "utimensat": _Call("_nanoseconds", 2, fd=0, path=1, flags=3),
    "setxattr": _Call("_set_attribute", 1, path=0),
    "lsetxattr": _Call("_set_attribute", 1, path=0, follows=False),
    "fsetxattr": _Call("_set_attribute", 1, fd=0),
    "removexattr": _Call("_remove_attribute", 1, path=0),
    "lremovexattr": _Call("_remove_attribute", 1, path=0, follows=False),
    "fremovexattr": _Call("_remove_attribute", 1, fd=0),
}
_BY_NUMBER = {number(name): each for name, each in CALLS.items()}


class Metadata:
    def __init__(self, changeable: dict[str, bool], tree: Tree) -> None:
        """Root's supervisor gives up the capabilities that would let it do more than the program may."""
        self._changeable, self._proc = changeable, tree.proc
        self._is_root = not os.geteuid()
        self._own_fds = os.open("self/fd", os.O_PATH, dir_fd=tree.proc)
        header, held = struct.pack("Ii", 0x20080522, 0), bytearray(24)
        call("capget", header, held)
        kept = struct.unpack_from("I", held)[0] & (1 << _CAP_KILL | 1 << _CAP_SYS_PTRACE)
        call("capset", header, struct.pack("I", kept) + held[4:12] + bytes(4) + held[16:])

    def handles(self, notice: Notice) -> bool:
        return notice.call in _BY_NUMBER

    def answer_many(self, notice: Notice | None, listener: Listener) -> Notice | None:
        """Unpacking makes one such call for each file, so wait a moment for the next. Returns one of another kind."""
        left = _IN_A_ROW
        while notice and (which := _BY_NUMBER.get(notice.call)):
            if self._is_on_written_file(notice, which):
                notice.let_through()
            else:
                notice.reply(self.answer(notice))
            notice = listener.receive(1) if (left := left - 1) else None
        return notice

    def _is_on_written_file(self, notice: Notice, which: _Call) -> bool:
        """The quick case: a descriptor that Landlock has let the program open to write, and that cannot be swapped.

        Only another thread could swap it, since the supervisor stops asking once two processes share their descriptors.
        Root is left out, as it owns the devices that it may write.
        """
        _, _, start, path, _, _ = which
        if start is None or (path and notice.args[path]) or self._is_root:
            return False
        try:
            alone = os.stat(f"{notice.thread}/task", dir_fd=self._proc).st_nlink == 3
            link = os.lstat(f"{notice.thread}/fd/{notice.args[start] & 0xFFFFFFFF}", dir_fd=self._proc)
        except OSError:
            return False
        return alone and bool(link.st_mode & stat.S_IWUSR)

    def answer(self, notice: Notice) -> int:
        """Returns the error's number, or 0."""
        which = _BY_NUMBER[notice.call]
        try:
            fd = self._open(notice, which)
            try:
                notice.check()
                getattr(self, which.change)(notice, fd, which.values)
            finally:
                os.close(fd)
        except OSError as error:
            return error.errno or errno.EIO
        except (OverflowError, ValueError):
            return errno.EINVAL
        return 0

    def _open(self, notice: Notice, which: _Call) -> int:
        flags = 0 if which.flags is None else notice.integer(which.flags)
        start = AT_FDCWD if which.fd is None else notice.integer(which.fd)
        if flags & ~(_AT_SYMLINK_NOFOLLOW | _AT_EMPTY_PATH):
            raise OSError(errno.EINVAL, "unknown flags")
        by_path = which.path is not None and bool(notice.args[which.path] or start == AT_FDCWD)
        path = os.fsdecode(notice.text(which.path or 0, _PATH_MAX)) if by_path else ""
        if by_path and not path and not flags & _AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "an empty path")
        base = f"{notice.thread}/cwd" if start == AT_FDCWD and by_path else f"{notice.thread}/fd/{start}"
        for own in _OWN_PROC:  # which would be the supervisor's
            path = f"/proc/{notice.thread}/{path[len(own) :]}" if path.startswith(own) else path
        path = f"/proc/{notice.thread}/{path[5:]}" if path.startswith("/dev/fd/") else path
        last = 0 if not path or (which.follows and not flags & _AT_SYMLINK_NOFOLLOW) else os.O_NOFOLLOW
        try:
            fd = os.open(os.path.join(base, path) if path else base, os.O_PATH | last, dir_fd=self._proc)
        except FileNotFoundError:
            raise OSError(errno.ENOENT if path else errno.EBADF, "no such file") from None
        if not self._may_change(fd, verify=bool(path)):
            os.close(fd)
            raise OSError(errno.EACCES, "no write grant")
        return fd

    def _may_change(self, fd: int, verify: bool) -> bool:
        """A path through /proc can reach another mount namespace, where names mean other files."""
        path = os.readlink(str(fd), dir_fd=self._own_fds)
        if not path.startswith("/") or (path.endswith(" (deleted)") and not os.fstat(fd).st_nlink):
            return True  # a pipe, a socket, or a file with no name
        if not holds_for(path, self._changeable):
            return False
        return not verify or (os.path.lexists(path) and os.path.samestat(os.lstat(path), os.fstat(fd)))

    def _mode(self, notice: Notice, fd: int, at: int) -> None:
        os.chmod(str(fd), notice.args[at] & 0o7777, dir_fd=self._own_fds)

    def _owner(self, notice: Notice, fd: int, at: int) -> None:
        call("fchownat", fd, b"", notice.args[at], notice.args[at + 1], _AT_EMPTY_PATH)

    def _nanoseconds(self, notice: Notice, fd: int, at: int) -> None:
        call("utimensat", fd, b"", notice.memory(at, 32) if notice.args[at] else 0, _AT_EMPTY_PATH)

    def _microseconds(self, notice: Notice, fd: int, at: int) -> None:
        times = struct.unpack("4q", notice.memory(at, 32)) if notice.args[at] else ()
        if not all(0 <= part < 1_000_000 for part in times[1::2]):
            raise OSError(errno.EINVAL, "not a part of a second")
        exact = times and struct.pack("4q", times[0], 1000 * times[1], times[2], 1000 * times[3])
        call("utimensat", fd, b"", exact or 0, _AT_EMPTY_PATH)

    def _seconds(self, notice: Notice, fd: int, at: int) -> None:
        exact = struct.pack("q8xq8x", *struct.unpack("2q", notice.memory(at, 16))) if notice.args[at] else 0
        call("utimensat", fd, b"", exact, _AT_EMPTY_PATH)

    def _set_attribute(self, notice: Notice, fd: int, at: int) -> None:
        if (size := notice.args[at + 2]) > _XATTR_SIZE_MAX:
            raise OSError(errno.E2BIG, "too long")
        value = notice.memory(at + 1, size) if size else b""
        os.setxattr(f"/proc/self/fd/{fd}", notice.text(at, _XATTR_NAME_MAX), value, notice.integer(at + 3))

    def _remove_attribute(self, notice: Notice, fd: int, at: int) -> None:
        os.removexattr(f"/proc/self/fd/{fd}", notice.text(at, _XATTR_NAME_MAX))
