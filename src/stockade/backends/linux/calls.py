"""The system calls that the filter hands to the supervisor, and where each has its arguments."""

from enum import Enum, auto
from typing import NamedTuple


class Change(Enum):
    MODE = auto()
    OWNER = auto()
    SECONDS = auto()
    MICROSECONDS = auto()
    NANOSECONDS = auto()
    SET_ATTRIBUTE = auto()
    REMOVE_ATTRIBUTE = auto()


class MetadataCall(NamedTuple):
    """What a call changes, and the positions of its arguments."""

    change: Change
    values: int  # the first that says what to set
    fd: int | None = None  # the file, or the folder that the path starts in
    path: int | None = None
    flags: int | None = None
    follows: bool = True


METADATA = {
    "chmod": MetadataCall(Change.MODE, 1, path=0),
    "fchmod": MetadataCall(Change.MODE, 1, fd=0),
    "fchmodat": MetadataCall(Change.MODE, 2, fd=0, path=1),
    "fchmodat2": MetadataCall(Change.MODE, 2, fd=0, path=1, flags=3),
    "chown": MetadataCall(Change.OWNER, 1, path=0),
    "lchown": MetadataCall(Change.OWNER, 1, path=0, follows=False),
    "fchown": MetadataCall(Change.OWNER, 1, fd=0),
    "fchownat": MetadataCall(Change.OWNER, 2, fd=0, path=1, flags=4),
    "utime": MetadataCall(Change.SECONDS, 1, path=0),
    "utimes": MetadataCall(Change.MICROSECONDS, 1, path=0),
    "futimesat": MetadataCall(Change.MICROSECONDS, 2, fd=0, path=1),
    "utimensat": MetadataCall(Change.NANOSECONDS, 2, fd=0, path=1, flags=3),
    "setxattr": MetadataCall(Change.SET_ATTRIBUTE, 1, path=0),
    "lsetxattr": MetadataCall(Change.SET_ATTRIBUTE, 1, path=0, follows=False),
    "fsetxattr": MetadataCall(Change.SET_ATTRIBUTE, 1, fd=0),
    "removexattr": MetadataCall(Change.REMOVE_ATTRIBUTE, 1, path=0),
    "lremovexattr": MetadataCall(Change.REMOVE_ATTRIBUTE, 1, path=0, follows=False),
    "fremovexattr": MetadataCall(Change.REMOVE_ATTRIBUTE, 1, fd=0),
}

# For each path of a call: the action, and the argument that holds it. In an `at` call, its folder comes just before.
# In the namespaces tier what is not granted is absent, so a program may give up after a mere look.
OBSERVED: dict[str, dict[int, str]] = {
    **{name: {0: "look"} for name in ("stat", "lstat", "access", "chdir")},
    **{name: {1: "look"} for name in ("newfstatat", "statx", "faccessat", "faccessat2")},
    **{name: {0: "write"} for name in ("creat", "truncate", "mkdir", "mknod", "chmod")},
    **{name: {1: "write"} for name in ("mkdirat", "mknodat", "fchmodat", "symlink", "link")},
    **{name: {0: "delete"} for name in ("unlink", "rmdir")},
    **{name: {1: "delete", 3: "write"} for name in ("renameat", "renameat2")},
    "open": {0: "open"},
    "openat": {1: "open"},
    "openat2": {1: "open"},
    "execve": {0: "execute"},
    "unlinkat": {1: "delete"},
    "rename": {0: "delete", 1: "write"},
    "symlinkat": {2: "write"},
    "linkat": {3: "write"},
    "execveat": {1: "execute"},
    "connect": {1: "connect"},
}
