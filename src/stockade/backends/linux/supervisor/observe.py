"""Notes the calls on paths that fail, for `--explain`. It only looks: the kernel decides."""

import errno
import os
from collections.abc import Collection
from contextlib import suppress  # not the one that logs: these paths may be a command's arguments
from typing import NamedTuple

from stockade.backends.linux.calls import OBSERVED
from stockade.backends.linux.supervisor.listeners import SOCKADDR_UN_SIZE, UNIX
from stockade.backends.linux.tree import Tree
from stockade.plan.model import ALL, VIEW
from stockade.system import kernel
from stockade.system.libc import as_int, closing, number
from stockade.system.table import Table
from stockade.util.paths import inside, nearest, parent, resolve

_NAMES = {number(name): name for name in OBSERVED}
_AT = {name for name in OBSERVED if name.endswith(("at", "at2")) and name not in ("stat", "lstat", "creat")} | {"statx"}
_REFUSALS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)
_MOST = 20_000
OVERFLOW = "overflow"


class _Use(NamedTuple):
    action: str
    folder: int
    path: str


class Observer:
    def __init__(self, tree: Tree, rights: dict[str, int], table: Table, hidden: Collection[str]) -> None:
        """`rights` spares the table the many files that are simply not there.

        Opening a `hidden` file succeeds, and counts as denied all the same.
        """
        self._hidden = hidden
        self._tree, self._rights, self._table = tree, rights, table
        self._pending: dict[int, list[_Use]] = {}
        self._absent: dict[str, dict[str, list[object]]] = {}  # by last name and path, the keys in the table
        self._searches: dict[int, tuple[str, list[object]]] = {}  # by thread: the name that it keeps failing to find
        self._library_folders: dict[int, str] = {}

    def _memory(self, thread: int, at: int, size: int) -> bytes:
        with closing(os.open(f"{thread}/mem", os.O_RDONLY, dir_fd=self._tree.proc)) as memory:
            return os.pread(memory, size, at)

    def began(self, thread: int, which: int, args: list[int]) -> bool:
        """Note a call's paths, and say whether its result is of interest."""
        name, uses = _NAMES.get(which, ""), []
        with suppress(OSError, OverflowError):  # a bad pointer, or a process that keeps its memory private
            for at, action in OBSERVED.get(name, {}).items():
                if action == "connect":
                    raw = self._memory(thread, args[at], min(args[2], SOCKADDR_UN_SIZE))
                    raw = raw[2:] if raw.startswith(UNIX) else b""
                else:
                    raw = self._memory(thread, args[at], kernel.PATH_MAX)
                folder = as_int(args[at - 1]) if name in _AT else kernel.AT_FDCWD
                if path := os.fsdecode(raw.partition(b"\0")[0]):
                    actions = self._of_open(thread, name, args[at + 1]) if action == "open" else [action]
                    uses += [_Use(each, folder, path) for each in actions]
        self._pending[thread] = uses
        return bool(uses)

    def _of_open(self, thread: int, name: str, flags: int) -> list[str]:
        flags = int.from_bytes(self._memory(thread, flags, 8), "little") if name == "openat2" else flags
        if flags & os.O_PATH:
            return ["look"]
        actions = [] if flags & os.O_ACCMODE == os.O_WRONLY else ["read"]
        return [*actions, "write"] if flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC) else actions

    def ended(self, thread: int, result: int) -> None:
        for use in self._pending.pop(thread, ()):
            with suppress(OSError):
                if result >= 0 and self._is_hidden(thread, use):
                    self._failed(thread, use, errno.EACCES)
                elif result >= 0:
                    self._succeeded(thread, use)
                elif -result in _REFUSALS:
                    self._failed(thread, use, -result)

    def _is_hidden(self, thread: int, use: _Use) -> bool:
        name = "/" + os.path.basename(use.path)
        named_so = use.action == "read" and any(path.endswith(name) for path in self._hidden)
        return named_so and resolve(self._whole(thread, use)).real in self._hidden

    def _whole(self, thread: int, use: _Use) -> str:
        if use.path.startswith("/"):
            return use.path
        base = f"{thread}/cwd" if use.folder == kernel.AT_FDCWD else f"{thread}/fd/{use.folder}"
        return os.path.join(os.readlink(base, dir_fd=self._tree.proc), use.path)

    def _failed(self, thread: int, use: _Use, code: int) -> None:
        whole = self._whole(thread, use)
        path, kind, links = resolve(whole)
        name = os.path.basename(path)
        # The loader looks at each folder in which it did not find a library.
        if use.action == "look" and self._library_folders.get(thread) == path:
            return
        self._library_folders[thread] = parent(path) if ".so" in name else ""
        granted = self._rights.get(nearest(path, self._rights) or "", 0)
        needed = ALL if use.action == "write" else VIEW
        if kind == "absent" and code == errno.ENOENT and granted & needed == needed:
            return
        if any(inside(each, "/proc") for each in (path, *dict(links))):
            return
        key = use.action, path
        if key not in self._table.offsets and len(self._table.offsets) >= _MOST:
            return self._table.add(OVERFLOW, (OVERFLOW, "", ""))
        self._table.add(key, (use.action, path, errno.errorcode[code]))
        if code == errno.ENOENT:
            self._absent.setdefault(name, {}).setdefault(os.path.normpath(whole), []).append(key)
        wanted = os.path.basename(whole.rstrip("/"))
        if thread not in self._searches or self._searches[thread][0] != wanted:
            self._searches[thread] = wanted, []
        self._searches[thread][1].append(key)

    def _succeeded(self, thread: int, use: _Use) -> None:
        """Drop the failures for what the program then made itself, or for a library or program found further on."""
        name = os.path.basename(use.path.rstrip("/"))
        wanted, keys = self._searches.get(thread, ("", []))
        if name in self._absent or name == wanted:
            path = os.path.normpath(self._whole(thread, use))
            found = list(self._absent.get(name, {}).pop(path, ()))
            if name == wanted and (".so" in name or (os.path.isfile(path) and os.stat(path).st_mode & 0o111)):
                found += [key for key in keys if key not in (("read", path), ("write", path), ("execute", path))]
            for key in found:
                self._table.drop(key)
