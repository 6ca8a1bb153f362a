"""User namespaces, and the mount calls that work on descriptors."""

import os
import struct

from stockade.system import kernel
from stockade.system.libc import call, closing

READ_ONLY, NOSUID = kernel.MOUNT_ATTR_RDONLY, kernel.MOUNT_ATTR_NOSUID
NODEV, NOEXEC = kernel.MOUNT_ATTR_NODEV, kernel.MOUNT_ATTR_NOEXEC
RECURSIVELY_PRIVATE = kernel.MS_REC | kernel.MS_PRIVATE


def unshare(flags: int, user: int, group: int) -> None:
    """Enter a user namespace in which we have these ids, and the other namespaces of `flags`."""
    maps = {"setgroups": "deny", "uid_map": f"{user} {os.geteuid()} 1", "gid_map": f"{group} {os.getegid()} 1"}
    call("unshare", kernel.CLONE_NEWUSER | flags)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb", 0) as file:
            file.write(text.encode())


def fresh(system: str, attributes: int, **options: str) -> int:
    """Make a new file system, not yet attached. An empty option is a switch."""
    with closing(call("fsopen", system, kernel.FSOPEN_CLOEXEC)) as context:
        for key, value in options.items():
            call(
                "fsconfig", context, kernel.FSCONFIG_SET_STRING if value else kernel.FSCONFIG_SET_FLAG, key, value or 0
            )
        call("fsconfig", context, kernel.FSCONFIG_CMD_CREATE)
        return call("fsmount", context, kernel.FSMOUNT_CLOEXEC, attributes)


def set_attributes(tree: int, attributes: int, flags: int = 0, cleared: int = 0) -> None:
    change = struct.pack(
        "4Q", attributes, cleared, 0, 0
    )  # struct mount_attr: attr_set, attr_clr, propagation, userns_fd
    call("mount_setattr", tree, "", kernel.AT_EMPTY_PATH | flags, change, len(change))


def clone(source: int, attributes: int = 0) -> int:
    """Copy the mounts at `source`. The copy is not yet attached."""
    flags = kernel.OPEN_TREE_CLONE | os.O_CLOEXEC | kernel.AT_EMPTY_PATH | kernel.AT_RECURSIVE
    tree = call("open_tree", source, "", flags)
    if attributes:
        set_attributes(tree, attributes, kernel.AT_RECURSIVE)
    return tree


def writable_view(folder: int) -> int:
    """Copy the one mount at `folder`, as writable. The copy is not attached."""
    view = call("open_tree", folder, "", kernel.OPEN_TREE_CLONE | os.O_CLOEXEC | kernel.AT_EMPTY_PATH)
    set_attributes(view, 0, cleared=READ_ONLY)
    return view


def attach(tree: int, target: int) -> None:
    call("move_mount", tree, "", target, "", kernel.MOVE_MOUNT_F_EMPTY_PATH | kernel.MOVE_MOUNT_T_EMPTY_PATH)


def bind(source: int, target: int, attributes: int = 0) -> None:
    with closing(clone(source, attributes)) as tree:
        attach(tree, target)
