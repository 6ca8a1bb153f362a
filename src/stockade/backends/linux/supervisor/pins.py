"""Keeps this run's command from moving what other runs have mounted on in the HOME: see `home.mountpoints`."""

import errno
import fcntl
import os

from stockade.backends.linux.supervisor import mounts
from stockade.home.mountpoints import IN_USE, open_list
from stockade.system import mount_calls
from stockade.system.libc import open_exact, signal, signal_fd
from stockade.system.locks import lock_bytes
from stockade.system.spawn import contents
from stockade.util import debug
from stockade.util.debug import suppress


class Pins:
    """Mounts each listed entry on itself, in a second view of the home that no command sees."""

    def __init__(self, home: str) -> None:
        """Open the list, while the host's files are in sight. Call `on_events` once the root has changed."""
        self._mounted, self._done = open_list(f"{home}.mounted"), 0
        self._pinned: set[int] = set()
        lock_bytes(self._mounted, fcntl.F_RDLCK, 0, IN_USE)
        self.fd = signal_fd(signal.SIGUSR1)
        beside = open_exact(os.path.dirname(home), os.O_RDONLY | os.O_DIRECTORY)
        fcntl.fcntl(beside, fcntl.F_SETSIG, signal.SIGUSR1)
        with suppress(OSError):  # a kernel without dnotify
            fcntl.fcntl(beside, fcntl.F_NOTIFY, fcntl.DN_MODIFY | fcntl.DN_MULTISHOT)

    def on_events(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.fd, 4096)
        new, end, _ = contents(self._mounted)[self._done :].rpartition(b"\0")
        if not end:
            return
        for entry in os.fsdecode(new).split("\0"):
            try:
                self._pin(entry.partition(" ")[2])
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # else its run will ask again
                    raise
                debug.passed_over(error)
        self._done += len(new) + 1
        lock_bytes(self._mounted, fcntl.F_UNLCK, 0, self._done)

    def _pin(self, path: str) -> None:
        entry = open_exact(f"{mounts.SHARED_HOME}/{path}", os.O_PATH | os.O_NOFOLLOW)
        if (inode := os.fstat(entry).st_ino) in self._pinned:
            return os.close(entry)
        mount_calls.bind(entry, entry)  # `entry` stays open, so that no other file gets its number
        self._pinned.add(inode)
