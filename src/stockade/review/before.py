"""What a review's folders held when its run began.

Each folder is listed, and no file is looked at. A name that was listed, in the same folder, whose file the kernel has
not marked as changed since, is still the version that the run began from. No program can set that mark back.
"""

import json
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

from stockade.guard.scan import entries
from stockade.review import layers
from stockade.review.layers import ABSENT, UNKNOWN, Kind, State
from stockade.system import files
from stockade.system.disk import TICK, status_of
from stockade.util import atomic
from stockade.util.debug import suppress
from stockade.util.paths import nearest, parent


def _boot_time() -> int:
    """Return when the machine started, by the wall clock. That moves when the clock is set."""
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _time_at(folder: str) -> int:
    """Return the present by the clock of that file system, which may be a server's or count whole seconds."""
    status = os.stat(folder)
    try:
        os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))
    except PermissionError:  # another user's
        return time.time_ns() - TICK
    return os.stat(folder).st_ctime_ns


def _listings(roots: Iterable[str], is_git: Callable[[str], bool]) -> dict[str, tuple[int, int, str]]:
    """Return each folder's inode, mode and names."""
    found, todo = {}, list(roots)
    for folder in todo:
        if not is_git(folder) and (status := status_of(folder)):
            inner, names = entries(folder, but=())
            found[folder] = status.st_ino, status.st_mode & 0o1777, "/".join(names)
            todo += [f"{folder}/{name}" for name in inner]
    return found


def record(
    file: str, roots: list[str], private: list[str], known: dict[str, State], is_git: Callable[[str], bool]
) -> None:
    """Write the listings to `file`.

    `private` folders hold nothing of the user's, and are not listed. The layers hold the `known` paths already.
    """
    times = {root: _time_at(root) for root in roots}
    listed = _listings((root for root in roots if root not in private), is_git)
    atomic.replace(file, json.dumps({"boot": _boot_time(), "times": times, "folders": listed, "known": known}).encode())


class Before:
    def __init__(self, file: str, started: int, known: dict[str, State]) -> None:
        """Load what `record` wrote. Without the file, only `started` and `known` are there to go by."""
        stored: dict[str, Any] = {"boot": 0, "times": {"/": started}, "folders": {}, "known": {}}
        with suppress(FileNotFoundError), open(file, encoding="ascii") as text:
            stored = json.load(text)
        set_back = stored["boot"] - _boot_time()
        self._times: dict[str, int] = {
            root: began - set_back if set_back > TICK else began for root, began in stored["times"].items()
        }
        self._folders: dict[str, tuple[int, int, str]] = stored["folders"]
        self._known = known | {path: State.from_json(state) for path, state in stored["known"].items()}
        self._names: dict[str, set[str]] = {}

    def _was_listed(self, path: str) -> bool:
        if (folder := parent(path)) not in self._names:
            self._names[folder] = set(self._folders[folder][2].split("/")) if folder in self._folders else set()
        return os.path.basename(path) in self._names[folder]

    def _is_same_folder(self, path: str) -> bool:
        status = files.status(path)
        return status is not None and status.st_ino == self._folders[path][0]

    def _is_untouched(self, path: str, earlier: os.stat_result | None) -> bool:
        """Say whether the file has not changed since the run began.

        `earlier` is its status from before it was read, since reading a locked file changes its mode for a moment.
        """
        if not earlier or not (status := files.status(path)):
            return False
        is_same = all(getattr(status, name) == getattr(earlier, name) for name in ("st_ino", "st_size", "st_mtime_ns"))
        return is_same and earlier.st_ctime_ns < self._times.get(nearest(path, self._times) or "", 0)

    def state(self, path: str, now: State, new: State, status: os.stat_result | None) -> State:
        """Return what the run's change to `new` began from. `status` was taken before `now` was read."""
        if path in self._known:
            return self._known[path]
        if path in self._folders:
            return State(Kind.FOLDER, self._folders[path][1])
        if not nearest(path, self._folders):
            return now if now == ABSENT or now.kind == Kind.FOLDER or self._is_untouched(path, status) else UNKNOWN
        if not self._was_listed(path):
            return UNKNOWN if new == ABSENT else ABSENT  # else it would pass for no change at all
        is_same = now.kind != Kind.FOLDER and self._is_same_folder(parent(path)) and self._is_untouched(path, status)
        return now if is_same else UNKNOWN

    def change(self, path: str, source: str) -> layers.Change | None:
        """Return the run's change to a path, or None if it left it as it was, or as it is."""
        status = files.status(path)
        now, new = layers.state(path), layers.state(source) if source else ABSENT
        old = self.state(path, now, new, status)
        return None if new in (now, old) else layers.Change(path, old, new, source)
