"""Mounts that take rights away inside a grant, kept in place while the sandbox runs.

A mount drops off when the host replaces the file under it, as editors do. So every folder on the way is watched.
Covers go by path, and another run can rename what leads to a grant in a private HOME. That ends the sandbox.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress

from stockade.core.paths import ancestors, parent, resolve
from stockade.linux import inotify, mounts
from stockade.linux.libc import open_exact
from stockade.linux.wall import Hide, Mount, Wall

_GONE = inotify.DELETE | inotify.MOVED_FROM


def _writable(fd: int) -> bool:
    return not os.fstatvfs(fd).f_flag & os.ST_RDONLY


def _moved(path: str) -> OSError:
    cause = "another run has moved it in the private HOME that both use, so its restrictions cannot be kept"
    return OSError(errno.ESTALE, f'{cause}. Run one at a time, or set home.keep = "temp"', path)


class Covers:
    def __init__(self, wall: Wall, placed: dict[str, os.stat_result], on_refusal: Callable[[str], None]) -> None:
        """`placed` is from `mounts.build`. `on_refusal` hears of a read-only file that git could not replace."""
        self.events = inotify.Inotify()
        self._wall, self._placed, self._on_refusal = wall, placed, on_refusal
        self._locks: dict[tuple[int, str], str] = {}
        self._blank_device = os.stat(mounts.VAULT).st_dev
        self._names: dict[int, set[str]] = {}  # by watch: the entries of that folder that matter
        self._hides: dict[int, Hide] = {}
        self._pinned: set[int] = set()
        self._anchored: dict[tuple[int, str], str] = {}  # by watch and name: the anchor that the entry leads to
        self._mount_points = {mount.path for mount in wall.mounts if mount.kind not in ("link", "folder")}
        self._refresh()
        self.on_events()

    def on_events(self) -> None:
        events = self.events.events()
        for watch, event, name in events:
            if path := self._anchored.get((watch, name)):
                raise _moved(path)
            # Git renames a lock file over the file, and removes it if that fails.
            if event & inotify.DELETE and (path := self._locks.get((watch, name))):
                self._on_refusal(path)
        if any(self._matters(watch, name) for watch, event, name in events if not event & _GONE):
            self._refresh()

    def _matters(self, watch: int, name: str) -> bool:
        hide = self._hides.get(watch)
        return watch == inotify.LOST or name in self._names.get(watch, ()) or bool(hide and hide.matches([name]))

    def _refresh(self) -> None:
        self._walked: dict[str, int] = {}
        for anchor in self._wall.anchors:
            if not self._holds(anchor):
                raise _moved(anchor.path)
        for action, path in self._wall.covers:
            self._keep(action, path)
        for hide in self._wall.hides:
            self._keep("pin", hide.folder, hide)

    def _holds(self, anchor: Mount) -> bool:
        """Whether it is in its place. The way to it is watched first, so that any later move sends an event."""
        with suppress(FileNotFoundError, NotADirectoryError, KeyError), ExitStack() as stack:
            self._walk(anchor.path, pin=False)
            for each in anchor.path, *ancestors(anchor.path):
                if each != "/":
                    self._anchored[self._walked[parent(each)], os.path.basename(each)] = anchor.path
            stack.callback(os.close, entry := open_exact(anchor.path, os.O_PATH | os.O_NOFOLLOW))
            status = os.fstat(entry)
            if anchor.kind == "link":
                return stat.S_ISLNK(status.st_mode) and os.readlink("", dir_fd=entry) == anchor.source
            return os.path.samestat(status, self._placed[anchor.path]) or status.st_dev == self._blank_device
        return False

    def _keep(self, action: str, path: str, hide: Hide | None = None) -> None:
        try:
            for _ in range(2):  # a link that appeared before its folder was watched shows in the second look
                watched = len(self._walked)
                try:
                    real, kind, links = resolve(path)
                except PermissionError:  # where the keeper cannot go, the command cannot
                    return
                for each in (*(link for link, _ in links), real):
                    self._walk(each, pin=each != real or action == "pin")
                if len(self._walked) == watched:
                    break
            if hide and kind == "folder":
                self._hides[self._walked[real]] = hide
                for name in hide.matches(os.listdir(real)):
                    if not (os.path.isdir(match := os.path.join(real, name)) and hide.files_only):
                        self._keep("mask", match)
            elif kind != "absent" and action != "pin":
                self._cover(action, real)
                self._locks[self._walked.get(parent(real), 0), f"{os.path.basename(real)}.lock"] = path
        except OSError as error:
            # The entry went away meanwhile; whatever replaces it sends an event. All else ends the sandbox.
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise

    def _walk(self, path: str, pin: bool) -> None:
        """Watch and pin each folder on the way to `path`, from the top, as far as they exist."""
        for each in [*list(ancestors(path))[::-1], path]:
            if each != "/":
                self._names.setdefault(self._walked[parent(each)], set()).add(os.path.basename(each))
            if each not in self._walked and (pin or each != path):
                if not os.path.lexists(each):
                    return
                if not os.path.islink(each) and not os.access(each, os.R_OK, effective_ids=True):
                    self._walked[each] = 0  # someone else's, such as a /home that is not listed
                    continue
                watch = self.events.watch(each, inotify.MOVED_TO | inotify.CREATE | _GONE)
                self._walked[each] = watch
                if watch not in self._pinned and each not in self._mount_points:
                    self._pin(each)
                    self._pinned.add(watch)

    def _blank(self, target: int) -> None:
        """Unreadable, not empty: git would take an empty file for an edit."""
        source = open_exact(f"{mounts.VAULT}/{'folder' if stat.S_ISDIR(os.fstat(target).st_mode) else 'file'}")
        tree = mounts.clone(source)
        try:
            mounts.attach(tree, target)
        finally:
            os.close(tree)
            os.close(source)

    def _cover(self, action: str, path: str) -> None:
        with ExitStack() as stack:
            stack.callback(os.close, target := open_exact(path))
            if action == "mask":
                status = os.fstat(target)
                if status.st_dev != self._blank_device:
                    self._blank(target)
            elif _writable(target):
                stack.callback(os.close, tree := mounts.clone(target, mounts.READ_ONLY))
                mounts.attach(tree, target)

    def _pin(self, path: str) -> None:
        """Stop `path` being renamed, which would free what is covered beneath it.

        The kernel refuses to rename what is a mount point anywhere in the namespace. So the mount goes on a second
        view of the folder, in the vault: the command's view stays one mount, and renames within it still work.
        """
        with ExitStack() as stack:
            stack.callback(os.close, folder := open_exact(parent(path)))
            if _writable(folder):
                stack.callback(os.close, view := mounts.clone(folder))
                stack.callback(os.close, entry := open_exact(os.path.basename(path), os.O_PATH | os.O_NOFOLLOW, view))
                stack.callback(os.close, shelf := open_exact(f"{mounts.VAULT}/pins"))
                mounts.attach(view, shelf)
                self._blank(entry)
                self._blank(view)
