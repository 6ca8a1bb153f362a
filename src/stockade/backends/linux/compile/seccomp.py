"""The system calls that are refused, and why. Pure.

`calls` is imported only where needed, for start-up time. The supervisor has loaded it by then, as init no longer can.
"""

import errno
import os
from _socket import (
    AF_INET,
    AF_INET6,
    AF_NETLINK,
    AF_UNIX,
    IP_OPTIONS,
    IPPROTO_IP,
    IPPROTO_TCP,
    SOCK_SEQPACKET,
    SOCK_STREAM,
)

from stockade.backends.linux import landlock
from stockade.backends.linux.spec import LaunchSpec
from stockade.plan.model import Network
from stockade.system import bpf, kernel
from stockade.system.bpf import ALLOW, ERRNO, Arg, Rule
from stockade.system.kernel import CLONE_FILES, CLONE_NEWUSER, CLONE_THREAD, CLONE_UNTRACED, O_ACCMODE

_SETS_ATTRIBUTES = (  # each takes a file that is only open for reading
    *(kernel.FS_IOC_SETFLAGS, kernel.FS_IOC32_SETFLAGS, kernel.FS_IOC_SETVERSION, kernel.FS_IOC32_SETVERSION),
    *(kernel.FS_IOC_FSSETXATTR, kernel.FS_IOC_ENABLE_VERITY, kernel.EXT4_IOC_SETVERSION),
)
_SOCK_TYPE_MASK = 0xF  # without SOCK_CLOEXEC and SOCK_NONBLOCK
_NEW_LISTENER = kernel.SECCOMP_FILTER_FLAG_NEW_LISTENER
_UNSUPPORTED = ERRNO | errno.EOPNOTSUPP
_DENY, _NO_ACCESS, _ABSENT = ERRNO | errno.EPERM, ERRNO | errno.EACCES, ERRNO | errno.ENOSYS


def _each(calls: str, action: int, *tests: Arg) -> list[Rule]:
    return [Rule(name, action, tests) for name in calls.split()]


def _has(position: int, flag: int) -> Arg:
    return Arg(position, flag, flag)


def _always(init: int) -> list[Rule]:
    return [
        # Parts of the kernel that no namespace divides, or that are common ways into it.
        *_each("add_key keyctl request_key bpf perf_event_open userfaultfd syslog fanotify_init", _DENY),
        *_each("mount umount2 pivot_root open_tree open_tree_attr move_mount fsopen fspick mount_setattr", _DENY),
        *_each("setns open_by_handle_at", _DENY),
        *_each("clone unshare", _DENY, _has(0, CLONE_NEWUSER)),
        # A filter cannot see what these do. Told that they are absent, libraries fall back.
        *_each("io_uring_setup io_uring_enter io_uring_register clone3", _ABSENT),
        # Typing into a terminal, and loading line disciplines.
        *(Rule("ioctl", _DENY, (Arg(1, request),)) for request in (kernel.TIOCSTI, kernel.TIOCLINUX, kernel.TIOCSETD)),
        # Init shares the command's Landlock domain, so Landlock does not shield it.
        *_each("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open prlimit64", _DENY, Arg(0, init)),
        *(Rule("kill", _DENY, (Arg(0, group),)) for group in {-1, -init}),
    ]


def _sockets(spec: LaunchSpec) -> list[Rule]:
    """Allow only known families: vsock, for one, crosses network namespaces."""
    rules = _each("socket", ALLOW, Arg(0, AF_NETLINK), Arg(2, kernel.NETLINK_ROUTE))  # which lists the interfaces
    for family in AF_INET, AF_INET6:
        if spec.network is not Network.NONE:
            rules += _each("socket", ALLOW, Arg(0, family))
        elif spec.gateway:  # TCP alone, since only its connections can be held to the gateway
            for protocol in 0, IPPROTO_TCP:
                rules += _each("socket", ALLOW, Arg(0, family), Arg(1, SOCK_STREAM, _SOCK_TYPE_MASK), Arg(2, protocol))
    if spec.unix_sockets:
        rules += _each("socket socketpair", ALLOW, Arg(0, AF_UNIX))
    else:  # a datagram pair could still send to any address
        for kind in SOCK_STREAM, SOCK_SEQPACKET:
            rules += _each("socketpair", ALLOW, Arg(0, AF_UNIX), Arg(1, kind, _SOCK_TYPE_MASK))
    return rules + _each("socket socketpair", _NO_ACCESS)


def _without_namespaces() -> list[Rule]:
    other = Arg(0, 0, equal=False)
    return [
        *_each("shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl", _ABSENT),
        *_each("mq_open mq_unlink", _ABSENT),
        Rule("file_setattr", _ABSENT),  # by path, and Landlock does not see it
        # Lowering another process's limits can kill it, and that process could be the supervisor.
        *(Rule("prlimit64", _DENY, (other, Arg(2, 0, equal=False, high=high))) for high in (False, True)),
        Rule("ioctl", bpf.NOTIFY, (Arg(1, kernel.TIOCGPTPEER),)),  # see ptys.py
    ]


def _guarding_metadata(spec: LaunchSpec) -> list[Rule]:
    from stockade.backends.linux.calls import METADATA

    return [
        *(Rule(name, bpf.NOTIFY) for name in METADATA),
        # The supervisor must know first: see `_is_on_written_file`. It could not also count such a fork.
        Rule("clone", _DENY if spec.processes else bpf.NOTIFY, (Arg(0, CLONE_FILES, CLONE_FILES | CLONE_THREAD),)),
        *_each("setxattrat removexattrat", _ABSENT),
        *(Rule("ioctl", _UNSUPPORTED, (Arg(1, request),)) for request in _SETS_ATTRIBUTES),
        # Once ours has gone, a listener of the command's own could let these through.
        Rule("seccomp", ERRNO | errno.EBUSY, (_has(1, _NEW_LISTENER),)),
    ]


def _on_the_machines_network() -> list[Rule]:
    """Refuse what a TCP socket could do besides `connect`."""
    return [
        Rule("listen", bpf.NOTIFY),  # it binds by itself, which Landlock does not see: see connects.py
        *_each("sendto sendmmsg", _UNSUPPORTED, _has(3, kernel.MSG_FASTOPEN)),
        *_each("sendmsg", _UNSUPPORTED, _has(2, kernel.MSG_FASTOPEN)),
        Rule("setsockopt", _DENY, (Arg(1, IPPROTO_IP), Arg(2, IP_OPTIONS))),  # source routing
        # Once ours has gone, a listener of the command's own could let its connections through.
        Rule("seccomp", ERRNO | errno.EBUSY, (_has(1, _NEW_LISTENER),)),
    ]


def _no_opening(flags: int, mask: int) -> list[Rule]:
    tested = (Rule(name, _NO_ACCESS, (Arg(at, flags, mask),)) for name, at in (("open", 1), ("openat", 2)))
    return [*tested, Rule("openat2", _ABSENT)]


def _for_older_landlock(spec: LaunchSpec) -> list[Rule]:
    rules = []
    if spec.abi < landlock.ABI_TRUNCATE:
        rules += [Rule("truncate", _NO_ACCESS), *_no_opening(os.O_RDONLY | os.O_TRUNC, O_ACCMODE | os.O_TRUNC)]
    # The access mode 3 asks Landlock for no right, yet it truncates, and its descriptor takes a device's ioctls.
    if spec.abi < (landlock.ABI_TRUNCATE if spec.namespaces else landlock.ABI_IOCTL):
        rules += _no_opening(O_ACCMODE, O_ACCMODE)
    return rules


def _counting_forks() -> list[Rule]:
    return [
        # Either would let a fork go by without the supervisor: see forks.py.
        Rule("clone", _DENY, (_has(0, CLONE_UNTRACED),)),
        Rule("seccomp", _DENY, (_has(1, _NEW_LISTENER),)),
        Rule("clone", bpf.TRACE, (Arg(0, 0, CLONE_THREAD),)),
        *_each("fork vfork", bpf.TRACE),
    ]


def _observing() -> list[Rule]:
    from stockade.backends.linux.calls import OBSERVED

    return [Rule(name, bpf.TRACE) for name in OBSERVED]


def rules(spec: LaunchSpec, init: int) -> list[Rule]:
    """Return the filter's rules. `init` is the process id of the sandbox's first process, as seen inside."""
    found = _always(init) + _sockets(spec)
    if not spec.namespaces:
        found += _without_namespaces()
    if spec.changeable:
        found += _guarding_metadata(spec)  # see metadata.py
    if spec.gateway:
        found.append(Rule("connect", bpf.NOTIFY))  # see connects.py
    if spec.gateway and not spec.namespaces:
        found += _on_the_machines_network()
    if spec.abi:
        found += _for_older_landlock(spec)
    if spec.gateway or spec.memory or spec.changeable:
        # The supervisor could not see an undumpable process's arguments, or its memfds. This pretends to succeed.
        found += _each("prctl", ERRNO, Arg(0, kernel.PR_SET_DUMPABLE), Arg(1, 0))
    if spec.processes:
        found += _counting_forks()
    if spec.observed is not None:
        found += _observing()  # last, so that a refusal above comes first
    return found
