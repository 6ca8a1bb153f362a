"""Modes, owners, times and attributes in the landlock tier, where Landlock does not see them change.

The supervisor gets these calls. It opens the file once, checks where that is, and makes the change itself on
what it has opened. So nothing that the program swaps meanwhile can redirect it.
"""

import errno
import os
import stat
import struct

from stockade.backends.linux.calls import METADATA, Change, MetadataCall
from stockade.backends.linux.supervisor.notify import Listener, Notice
from stockade.backends.linux.tree import Tree
from stockade.system import kernel
from stockade.system.libc import CAP_DATA, CAP_HEADER, call, closing, number
from stockade.util.paths import holds_for

_IN_A_ROW = 200  # calls, before the supervisor's other duties get a turn
_OWN_PROC = ("/proc/self/", "/proc/thread-self/")
_TIMESPECS = struct.Struct("4q")  # struct timespec[2]: tv_sec, tv_nsec. A struct timeval has tv_usec in its place.
_UTIMBUF = struct.Struct("2q")  # struct utimbuf: actime, modtime
_BY_NUMBER = {number(name): each for name, each in METADATA.items()}


class Metadata:
    def __init__(self, changeable: dict[str, bool], tree: Tree) -> None:
        """Give up the capabilities that would let root's supervisor do more than the program may."""
        self._changeable, self._proc = changeable, tree.proc
        self._is_root = not os.geteuid()
        self._own_fds = os.open("self/fd", os.O_PATH, dir_fd=tree.proc)
        held = bytearray(CAP_DATA.size)
        call("capget", CAP_HEADER, held)
        effective, permitted, inheritable, _, *high = CAP_DATA.unpack(held)
        effective &= 1 << kernel.CAP_KILL | 1 << kernel.CAP_SYS_PTRACE
        call("capset", CAP_HEADER, CAP_DATA.pack(effective, permitted, inheritable, 0, *high))

    def handles(self, notice: Notice) -> bool:
        return notice.call in _BY_NUMBER

    def answer_many(self, notice: Notice | None, listener: Listener) -> Notice | None:
        """Answer such calls for as long as they keep coming, as in unpacking. Returns one of another kind."""
        left = _IN_A_ROW
        while notice and (which := _BY_NUMBER.get(notice.call)):
            if self._is_on_written_file(notice, which):
                notice.let_through()
            else:
                notice.reply(self.answer(notice))
            left -= 1
            notice = listener.receive(1) if left else None
        return notice

    def _is_on_written_file(self, notice: Notice, which: MetadataCall) -> bool:
        """Say whether the call is on a descriptor that Landlock let the program open to write, and cannot be swapped.

        Only another thread could swap it, since the supervisor stops asking once two processes share their descriptors.
        Root is left out, as it owns the devices that it may write.
        """
        if which.fd is None or (which.path and notice.args[which.path]) or self._is_root:
            return False
        try:
            alone = os.stat(f"{notice.thread}/task", dir_fd=self._proc).st_nlink == 3
            link = os.lstat(f"{notice.thread}/fd/{notice.args[which.fd] & 0xFFFFFFFF}", dir_fd=self._proc)
        except OSError:
            return False
        return alone and bool(link.st_mode & stat.S_IWUSR)

    def answer(self, notice: Notice) -> int:
        """Make the change, if it is allowed. Returns the error's number, or 0."""
        which = _BY_NUMBER[notice.call]
        try:
            with closing(self._open(notice, which)) as fd:
                notice.check()
                self._change(notice, fd, which.change, which.values)
        except OSError as error:
            return error.errno or errno.EIO
        except (OverflowError, ValueError):
            return errno.EINVAL
        return 0

    def _open(self, notice: Notice, which: MetadataCall) -> int:
        flags = 0 if which.flags is None else notice.integer(which.flags)
        start = kernel.AT_FDCWD if which.fd is None else notice.integer(which.fd)
        if flags & ~(kernel.AT_SYMLINK_NOFOLLOW | kernel.AT_EMPTY_PATH):
            raise OSError(errno.EINVAL, "unknown flags")
        by_path = which.path is not None and bool(notice.args[which.path] or start == kernel.AT_FDCWD)
        path = os.fsdecode(notice.text(which.path or 0, kernel.PATH_MAX)) if by_path else ""
        if by_path and not path and not flags & kernel.AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "an empty path")
        base = f"{notice.thread}/cwd" if start == kernel.AT_FDCWD and by_path else f"{notice.thread}/fd/{start}"
        for own in _OWN_PROC:  # which would be the supervisor's
            path = f"/proc/{notice.thread}/{path[len(own) :]}" if path.startswith(own) else path
        path = f"/proc/{notice.thread}/{path[5:]}" if path.startswith("/dev/fd/") else path
        last = 0 if not path or (which.follows and not flags & kernel.AT_SYMLINK_NOFOLLOW) else os.O_NOFOLLOW
        try:
            fd = os.open(os.path.join(base, path) if path else base, os.O_PATH | last, dir_fd=self._proc)
        except FileNotFoundError:
            raise OSError(errno.ENOENT if path else errno.EBADF, "no such file") from None
        if not self._may_change(fd, verify=bool(path)):
            os.close(fd)
            raise OSError(errno.EACCES, "no write grant")
        return fd

    def _may_change(self, fd: int, verify: bool) -> bool:
        """Say whether a write grant holds the file. `verify` its name if /proc may have led to another namespace."""
        path = os.readlink(str(fd), dir_fd=self._own_fds)
        if not path.startswith("/") or (path.endswith(" (deleted)") and not os.fstat(fd).st_nlink):
            return True  # a pipe, a socket, or a file with no name
        if not holds_for(path, self._changeable):
            return False
        return not verify or (os.path.lexists(path) and os.path.samestat(os.lstat(path), os.fstat(fd)))

    def _change(self, notice: Notice, fd: int, change: Change, at: int) -> None:
        if change is Change.MODE:
            os.chmod(str(fd), notice.args[at] & 0o7777, dir_fd=self._own_fds)
        elif change is Change.OWNER:
            call("fchownat", fd, b"", notice.args[at], notice.args[at + 1], kernel.AT_EMPTY_PATH)
        elif change is Change.SET_ATTRIBUTE:
            if (size := notice.args[at + 2]) > kernel.XATTR_SIZE_MAX:
                raise OSError(errno.E2BIG, "too long")
            value = notice.memory(at + 1, size) if size else b""
            name = notice.text(at, kernel.XATTR_NAME_MAX + 1)
            os.setxattr(f"/proc/self/fd/{fd}", name, value, notice.integer(at + 3))
        elif change is Change.REMOVE_ATTRIBUTE:
            os.removexattr(f"/proc/self/fd/{fd}", notice.text(at, kernel.XATTR_NAME_MAX + 1))
        else:
            call("utimensat", fd, b"", _times(notice, change, at) if notice.args[at] else 0, kernel.AT_EMPTY_PATH)


def _times(notice: Notice, unit: Change, at: int) -> bytes:
    """Read the two times of a call, and return them as `utimensat` takes them."""
    if unit is Change.SECONDS:
        accessed, modified = _UTIMBUF.unpack(notice.memory(at, _UTIMBUF.size))
        return _TIMESPECS.pack(accessed, 0, modified, 0)
    raw = notice.memory(at, _TIMESPECS.size)
    if unit is Change.NANOSECONDS:
        return raw
    accessed, accessed_part, modified, modified_part = _TIMESPECS.unpack(raw)
    if not (0 <= accessed_part < 1_000_000 and 0 <= modified_part < 1_000_000):
        raise OSError(errno.EINVAL, "not a part of a second")
    return _TIMESPECS.pack(accessed, 1000 * accessed_part, modified, 1000 * modified_part)
