"""The last steps before untrusted code: rules, no capabilities, no new privileges, Landlock, seccomp."""

import errno
import fcntl
import os
import stat
import struct

from stockade.backends.linux.compile import seccomp
from stockade.backends.linux.landlock import Ruleset
from stockade.backends.linux.spec import LaunchSpec
from stockade.backends.linux.supervisor import mounts
from stockade.plan.model import READ, VIEW, WRITE, Network
from stockade.system.libc import call, open_exact
from stockade.util.debug import suppress

_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38


def allow(ruleset: Ruleset, path: str, rights: int) -> None:
    fd = open_exact(path)
    try:
        ruleset.allow(fd, rights)
    finally:
        os.close(fd)


def ruleset(spec: LaunchSpec, streams: tuple[int, ...]) -> Ruleset:
    """`streams` are standard descriptors that the command will get. It may open them again, as /dev/stdout."""
    rules = Ruleset(spec.abi, tcp=spec.network is not Network.NONE)
    for path, rights in spec.rules.items() if spec.abi else ():
        allow(rules, path, rights)
    for path, rights in spec.siblings.items() if spec.abi else ():
        try:
            allow(rules, path, rights)
        except OSError as error:  # gone, or a link, whose target has rights of its own
            if error.errno not in (errno.ENOENT, errno.ELOOP, errno.EACCES, errno.ENOTDIR):
                raise
    for fd in streams:
        if stat.S_ISREG(os.fstat(fd).st_mode):
            with suppress(OSError):  # a memfd, which Landlock leaves alone
                mode = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
                rules.allow(fd, READ * (mode != os.O_WRONLY) | WRITE * (mode != os.O_RDONLY))
    return rules


def _drop_capabilities() -> None:
    # Only a process with capabilities may shrink the bounding set. No new privileges does the same job for the rest.
    with suppress(PermissionError):
        try:
            for capability in range(64):
                call("prctl", _PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno != errno.EINVAL:  # past the kernel's last
                raise
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


def confine(spec: LaunchSpec, rules: Ruleset) -> int | None:
    """Confine this process and all that it starts. Returns the filter's listener, if it has one."""
    if spec.namespaces:
        mounts.mount_proc()
    if spec.abi:
        allow(rules, "/proc", VIEW)
    _drop_capabilities()
    call("prctl", seccomp.PR_SET_DUMPABLE, 0)  # this process remembers the caller's environment
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
    rules.enforce()
    return seccomp.install(spec)
