"""User namespaces, and the mount calls that work on descriptors."""

import os
import struct

from stockade.system.libc import CLONE_NEWUSER, call

READ_ONLY, NOSUID, NODEV, NOEXEC, NOATIME, STRICTATIME, NODIRATIME = 1, 2, 4, 8, 0x10, 0x20, 0x80
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
RECURSIVELY_PRIVATE = 0x4000 | 0x40000


def unshare(flags: int, user: int, group: int) -> None:
    """Enter a user namespace in which we have these ids, and the other namespaces of `flags`."""
    maps = {"setgroups": "deny", "uid_map": f"{user} {os.geteuid()} 1", "gid_map": f"{group} {os.getegid()} 1"}
    call("unshare", CLONE_NEWUSER | flags)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb", 0) as file:
            file.write(text.encode())


def fresh(system: str, attributes: int, **options: str) -> int:
    """A new file system, not yet attached. An empty option is a switch."""
    context = call("fsopen", system, 1)
    for key, value in options.items():
        call("fsconfig", context, bool(value), key, value or 0)
    call("fsconfig", context, 6)
    tree = call("fsmount", context, 1, attributes)
    os.close(context)
    return tree


def set_attributes(tree: int, attributes: int, flags: int = 0) -> None:
    call("mount_setattr", tree, "", _AT_EMPTY_PATH | flags, struct.pack("4Q", attributes, 0, 0, 0), 32)


def clone(source: int, attributes: int = 0) -> int:
    """A copy of the mounts at `source`, not yet attached."""
    tree = call("open_tree", source, "", 1 | os.O_CLOEXEC | _AT_EMPTY_PATH | _AT_RECURSIVE)
    if attributes:
        set_attributes(tree, attributes, _AT_RECURSIVE)
    return tree


def attach(tree: int, target: int) -> None:
    call("move_mount", tree, "", target, "", 0x4 | 0x40)  # both are named by descriptor
