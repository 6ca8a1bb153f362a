"""Enters the namespaces and builds the file tree that `layout` planned."""

import _socket
import fcntl
import os
import stat
import struct

from stockade.backends.linux.spec import OURS, LaunchSpec, Mount
from stockade.plan.model import Network
from stockade.system.libc import CLONE_NEWNET, call, open_exact
from stockade.system.mount_calls import (
    NOATIME,
    NODEV,
    NODIRATIME,
    NOEXEC,
    NOSUID,
    READ_ONLY,
    RECURSIVELY_PRIVATE,
    STRICTATIME,
    attach,
    clone,
    fresh,
    set_attributes,
    unshare,
)
from stockade.util.debug import suppress
from stockade.util.paths import inside, nearest, parent

_NEW_MOUNT_UTS_IPC_PID = 0x20000 | 0x4000000 | 0x8000000 | 0x20000000
_SIOCSIFFLAGS, _IFF_UP, _MNT_DETACH = 0x8914, 1, 2
_ENTRIES = ("link", "folder")  # the kinds that mount nothing

# Mode 0 on a read-only mount: only the supervisor, which has capabilities, can look inside.
STAGING = f"{OURS}/staging"
STAND_INS = f"{STAGING}/stand-ins"
SHARED_HOME = f"{STAGING}/home"


def enter(spec: LaunchSpec) -> None:
    """Only a child of this process is in the new pid namespace."""
    unshare(
        _NEW_MOUNT_UTS_IPC_PID | (CLONE_NEWNET if spec.network is Network.PRIVATE else 0), os.geteuid(), os.getegid()
    )
    call("mount", 0, "/", 0, RECURSIVELY_PRIVATE)
    if spec.network is Network.PRIVATE:
        handle = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        handle.close()


def _make(root: int, path: str, mode: int, link: str = "", way: int = 0o111) -> None:
    """Make `path` beneath the new root, and the folders that lead to it, with the mode `way`."""
    if os.access(f".{path}", os.F_OK, dir_fd=root, follow_symlinks=False):
        return
    above, _, name = path.rpartition("/")
    _make(root, above, stat.S_IFDIR | way, way=way)
    folder = open_exact(f".{above}", os.O_PATH, root)
    try:
        if link:
            os.symlink(link, name, dir_fd=folder)
        elif stat.S_ISDIR(mode):
            os.mkdir(name, stat.S_IMODE(mode), dir_fd=folder)
        else:
            os.mknod(name, mode, dir_fd=folder)
    finally:
        os.close(folder)


def _file(mount: Mount) -> str:
    return f"{mount.layer}/upper" if mount.layer else mount.source


def _overlay(mount: Mount) -> int:
    """By descriptor, so that no path needs escaping. Without `volatile`, the end would wait for the whole disk."""
    paths = {"lowerdir": mount.source, "upperdir": f"{mount.layer}/upper", "workdir": f"{mount.layer}/work"}
    options = {name: f"/proc/self/fd/{open_exact(path)}" for name, path in paths.items()}
    if os.path.isdir(masks := f"{mount.layer}/masks"):  # see `reviewing`
        options["lowerdir"] = f"/proc/self/fd/{open_exact(masks)}:{options['lowerdir']}"
    try:
        return fresh("overlay", NOSUID | NODEV, userxattr="", volatile="", **options)
    except OSError as error:
        needs = "needs Linux 5.11, no mount beneath that folder, and a state folder on a local disk that is no overlay"
        raise OSError(error.errno, f"{error.strerror}. --review {needs}", f"a layer on {mount.source}") from None


def _way_mode(path: str, spec: LaunchSpec) -> int:
    """Build tools list the folders above a project. Outside the home, no rule would allow that anyway."""
    return 0o555 if spec.home and inside(path, spec.home) else 0o111


def _source(mount: Mount, spec: LaunchSpec) -> int:
    if mount.kind == "empty":
        return fresh("tmpfs", NOSUID | NODEV, mode=f"{_way_mode(mount.path, spec):o}")
    if mount.kind == "private":
        return fresh("tmpfs", NOSUID | NODEV, mode="1777", **({"size": str(spec.memory * 2)} if spec.memory else {}))
    if mount.kind == "terminals":
        return fresh("devpts", NOSUID | NOEXEC, ptmxmode="666", mode="620")
    if mount.layer and os.path.isdir(mount.source):
        return _overlay(mount)
    source = open_exact(_file(mount))
    devices = mount.source.startswith("/dev/")
    tree = clone(source, NOSUID | (0 if devices else NODEV) | (0 if mount.writable else READ_ONLY))
    os.close(source)
    return tree


def build(spec: LaunchSpec) -> tuple[dict[int, int], dict[str, os.stat_result]]:
    """Build the tree and make it the root.

    Returns the host's file that each append pipe ends in, and what was mounted at each path.
    """
    # The new root goes on top of the old one, where paths from `/` do not see it.
    root = _source(spec.mounts[0], spec)
    attach(root, open_exact("/"))
    to_seal = [root] if spec.mounts[0].kind == "empty" else []
    appends: dict[int, int] = {}
    placed: dict[str, os.stat_result] = {}
    # Entries are made in our own folders only. In the host's they exist, and the caller makes those in the HOME.
    ours = {m.path: m.kind != "bind" or m.source == spec.temp for m in spec.mounts if m.kind not in _ENTRIES}
    for mount in spec.mounts[1:]:
        may_make = ours[nearest(parent(mount.path), ours) or "/"]
        way = _way_mode(mount.path, spec)
        if mount.kind in _ENTRIES:
            if may_make:
                _make(root, mount.path, stat.S_IFDIR | way, mount.source, way)
            continue
        if mount.kind == "append":
            name = f"{OURS}/append-{len(appends)}"
            _make(root, name, stat.S_IFIFO | 0o200)
            pipe = open_exact(f".{name}", os.O_RDWR | os.O_NONBLOCK, root)
            file = open_exact(_file(mount), os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
            appends[pipe] = file
            tree = clone(pipe, READ_ONLY)
        else:
            tree = _source(mount, spec)
        placed[mount.path] = status = os.fstat(tree)
        if may_make:
            _make(root, mount.path, stat.S_IFDIR | 0o111 if stat.S_ISDIR(status.st_mode) else stat.S_IFREG, way=way)
        attach(tree, target := open_exact(f".{mount.path}", os.O_PATH, root))
        os.close(target)
        if mount.kind == "empty":
            to_seal.append(tree)
        else:
            os.close(tree)
    for folder in STAGING, f"{STAGING}/folder", f"{STAGING}/pins", STAND_INS, SHARED_HOME:
        _make(root, folder, stat.S_IFDIR)
    _make(root, f"{STAGING}/file", stat.S_IFREG)
    if spec.overmounts or spec.hides:
        attach(fresh("tmpfs", NOSUID | NODEV | NOEXEC, mode="0"), open_exact(f".{STAND_INS}", os.O_PATH, root))
    if spec.shared_home:
        attach(clone(open_exact(spec.shared_home), READ_ONLY), open_exact(f".{SHARED_HOME}", os.O_PATH, root))
    for tree in to_seal:
        set_attributes(tree, READ_ONLY)
    os.fchdir(root)
    call("pivot_root", ".", ".")
    call("umount2", ".", _MNT_DETACH)
    os.chdir("/")
    return appends, placed


def mount_proc() -> None:
    """For the first process of the pid namespace. Read-only, since root owns /proc/sys even without capabilities."""
    host = os.statvfs("/proc").f_flag  # the kernel insists on the same handling of access times
    times = NOATIME if host & os.ST_NOATIME else 0 if host & os.ST_RELATIME else STRICTATIME
    tree = fresh("proc", READ_ONLY | NOSUID | NODEV | NOEXEC | times | NODIRATIME * bool(host & os.ST_NODIRATIME))
    # The kernel gave a new /proc only because the host's was in sight. Where it is locked in place, ours goes over it.
    with suppress(OSError):
        call("umount2", "/proc", _MNT_DETACH)
    attach(tree, open_exact("/proc"))
