"""Hearing that a folder has changed. Unlike inotify, of which a user gets 128, this has no limit of its own."""

import errno
import fcntl
import os
import struct

from stockade.system.libc import signal, signal_fd

ENTRIES, CONTENT = fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_RENAME, fcntl.DN_MODIFY
_SIGNAL = signal.SIGRTMIN + 1  # which is queued, and names the descriptor. If the queue is full, SIGIO comes instead.
_SIGINFO = struct.Struct("I16xi104x")  # struct signalfd_siginfo: ssi_signo, ssi_fd


class Dnotify:
    """Reports changes in folders by signals, which the process must have blocked."""

    def __init__(self) -> None:
        self.fd = signal_fd(_SIGNAL, signal.SIGIO)

    def watch(self, folder: int, events: int) -> None:
        """Ask for one event. Call it again before looking at what has changed."""
        fcntl.fcntl(folder, fcntl.F_SETSIG, _SIGNAL)
        try:
            fcntl.fcntl(folder, fcntl.F_NOTIFY, events)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            remedy = "restrictions need dnotify. Set the sysctl fs.dir-notify-enable, in a kernel with CONFIG_DNOTIFY"
            raise OSError(errno.EINVAL, remedy) from None

    def changed(self) -> set[int] | None:
        """Return the descriptors of the folders that have changed, or None if it could be any."""
        try:
            events = list(_SIGINFO.iter_unpack(os.read(self.fd, 1024 * _SIGINFO.size)))
        except BlockingIOError:
            return set()
        return {fd for _, fd in events} if all(number == _SIGNAL for number, _ in events) else None
