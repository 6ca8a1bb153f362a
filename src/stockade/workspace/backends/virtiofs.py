"""Serving a shared folder to QEMU. The host's kernel keeps it read-only, whatever the guest or virtiofsd does.

virtiofsd makes the folder its root, and has a seccomp filter of its own. Before that, `main` gives it namespaces in
which no other file can be written.
"""

import errno
import os
import socket
import stat
import struct
import sys

from stockade.system import bpf, libc, mount_calls
from stockade.system.libc import call, open_exact
from stockade.util import debug
from stockade.util.errors import StockadeError, reason
from stockade.workspace import daemon, disk, programs
from stockade.workspace.images import AGENT
from stockade.workspace.shares import Share

_CLONE_NEWNS, _CLONE_NEWIPC = 0x20000, 0x8000000
_PR_SET_NO_NEW_PRIVS, _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 38, 47, 2
_SECCOMP_SET_MODE_FILTER = 1
_LINUX_CAPABILITY_VERSION_3 = 0x20080522
_SEALED = mount_calls.NOSUID | mount_calls.NODEV
_SERVED = "/run/share"
_MODE_AT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2}
_MODE_AT |= {"open": 2, "openat": 3}


def serve(server: daemon.Daemon, share: Share, folder: str) -> socket.socket:
    """Start a share's server, and return QEMU's end of its connection. The server ends when that is closed."""
    path, address = share["path"], f"{folder}/share"
    if not os.path.isdir(path) or os.path.realpath(path) != path:
        raise StockadeError(f"the shared folder {path} has gone, or become a link. Put it back, or add --no-share")
    program = programs.find("virtiofsd")
    in_rust = b"--shared-dir" in programs.capture([program, "--help"], b"", 10).stdout  # else it is QEMU's old one
    options = [f"--shared-dir={_SERVED}", "--announce-submounts"]
    if not in_rust:
        options = [f"-osource={_SERVED},announce_submounts"]
    env = {"STOCKADE_DEBUG": "1"} if debug.ON else {}
    with disk.listen(address) as listener:
        arguments = program, str(listener.fileno()), path, "rw" if share["writable"] else "ro", *options
        server.start(daemon.python(__name__, *arguments), pass_fds=[listener.fileno()], env=env)
        try:
            return disk.connect(address, None)
        finally:
            os.unlink(address)


def _enter(flags: int = 0) -> None:
    """Enter mount, IPC and user namespaces in which we are the guest's user, so that it owns what we own."""
    mount_calls.unshare(_CLONE_NEWNS | _CLONE_NEWIPC | flags, AGENT, AGENT)


def _keep_capabilities() -> None:
    """Keep them across `exec`, as virtiofsd needs them for its own namespaces. They count only in ours."""
    header = struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0)  # __user_cap_header_struct: version, pid
    # Two of __user_cap_data_struct, for the first 32 and the rest: effective, permitted, inheritable.
    call("capset", header, struct.pack("6I", *[0xFFFFFFFF] * 3, 0, 0, 0))
    for capability in range(32):
        call("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)


def _forbid_set_id() -> None:
    """Refuse set-id modes: such a program in a writable share would run as us, for any user of the host."""
    bits = stat.S_ISUID, stat.S_ISGID
    refusal = bpf.ERRNO | errno.EPERM
    rules = [bpf.Rule(name, refusal, (bpf.Arg(at, bit, bit),)) for name, at in _MODE_AT.items() for bit in bits]
    # QEMU's virtiofsd ends unless it can drop the user's other groups, which a user namespace forbids.
    rules.append(bpf.Rule("setgroups", bpf.ERRNO))
    # virtiofsd opens what exists with openat2, whose mode a filter cannot see, and falls back to openat.
    program = bytearray(bpf.assemble([*rules, bpf.Rule("openat2", bpf.ERRNO | errno.ENOSYS)], libc.MACHINE))
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
    fprog = struct.pack("HP", len(program) // 8, libc.address(program))  # sock_fprog: len, filter
    call("seccomp", _SECCOMP_SET_MODE_FILTER, 0, fprog)


def main(program: str, listener: str, path: str, mode: str, *options: str) -> None:
    debug.become("share server", 2)  # its log file
    debug.log(f"serving {path}, {mode}")
    try:
        _enter(libc.CLONE_NEWNET)
        call("mount", 0, "/", 0, mount_calls.RECURSIVELY_PRIVATE)
        tree = mount_calls.clone(open_exact(path), _SEALED | mount_calls.READ_ONLY if mode == "ro" else _SEALED)
        program = os.path.realpath(program)  # on NixOS it is reached through /run
        for name in set(os.listdir("/")) - {"proc", "dev", "sys"}:
            if os.path.isdir(f"/{name}") and not os.path.islink(f"/{name}"):
                top = open_exact(f"/{name}")
                mount_calls.attach(mount_calls.clone(top, mount_calls.READ_ONLY), top)
        for name in "/run", "/tmp":  # for its pid file and mount points
            if not program.startswith(f"{name}/"):
                mount_calls.attach(mount_calls.fresh("tmpfs", _SEALED), open_exact(os.path.realpath(name)))
        os.mkdir(_SERVED)
        mount_calls.attach(tree, open_exact(_SERVED))
        os.chdir("/")
        _enter()  # in a second one, the kernel locks those mounts and their flags
        _keep_capabilities()
        _forbid_set_id()
        os.execv(program, [program, f"--fd={listener}", *options])
    except OSError as error:
        sys.exit(f"{reason(error)}. --share needs user namespaces")
