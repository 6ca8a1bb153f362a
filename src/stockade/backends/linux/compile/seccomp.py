"""The system calls that are refused, and why. Pure but for `install`."""

import errno
import os
import struct

from stockade.backends.linux import landlock
from stockade.backends.linux.spec import LaunchSpec
from stockade.plan.model import Network
from stockade.system import bpf
from stockade.system.bpf import ALLOW, ERRNO, Arg, Rule
from stockade.system.libc import CLONE_FILES, CLONE_NEWUSER, CLONE_THREAD, CLONE_UNTRACED, MACHINE, address, call

TIOCGPTPEER = 0x5441
_TIOCSTI, _TIOCLINUX, _TIOCSETD = 0x5412, 0x541C, 0x5423
# FS_IOC_SETFLAGS and FS_IOC_SETVERSION in both sizes, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY and ext4's own
# SETVERSION. Each takes a file that is only open for reading.
_SETS_ATTRIBUTES = (0x40086602, 0x40046602, 0x40087602, 0x40047602, 0x401C5820, 0x40806685, 0x40086604)
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET = 1, 5
_TCP, _MSG_FASTOPEN, _IP_OPTIONS = 6, 0x20000000, 4
_NEW_LISTENER, _WAIT_KILLABLE = 8, 32
PR_SET_DUMPABLE = 4
_MODE = 3  # musl's O_ACCMODE has O_PATH in it too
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
        *(Rule("ioctl", _DENY, (Arg(1, request),)) for request in (_TIOCSTI, _TIOCLINUX, _TIOCSETD)),
        # Init shares the command's Landlock domain, so Landlock does not shield it.
        *_each("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open prlimit64", _DENY, Arg(0, init)),
        *(Rule("kill", _DENY, (Arg(0, group),)) for group in {-1, -init}),
    ]


def _sockets(spec: LaunchSpec) -> list[Rule]:
    """Only known families: vsock, for one, crosses network namespaces."""
    rules = [Rule("socket", ALLOW, (Arg(0, _AF_NETLINK), Arg(2, 0)))]  # NETLINK_ROUTE lists the interfaces
    if spec.network is not Network.NONE:
        rules += [Rule("socket", ALLOW, (Arg(0, family),)) for family in (_AF_INET, _AF_INET6)]
    elif spec.gateway:  # TCP alone, since only its connections can be held to the gateway
        tcp = [(Arg(0, f), Arg(1, _SOCK_STREAM, 0xF), Arg(2, p)) for f in (_AF_INET, _AF_INET6) for p in (0, _TCP)]
        rules += [Rule("socket", ALLOW, tests) for tests in tcp]
    if spec.unix_sockets:
        rules += _each("socket socketpair", ALLOW, Arg(0, _AF_UNIX))
    else:  # a datagram pair could still send to any address
        rules += [
            Rule("socketpair", ALLOW, (Arg(0, _AF_UNIX), Arg(1, t, 0xF))) for t in (_SOCK_STREAM, _SOCK_SEQPACKET)
        ]
    return rules + _each("socket socketpair", _NO_ACCESS)


def _without_namespaces() -> list[Rule]:
    other = Arg(0, 0, equal=False)
    return [
        *_each("shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl", _ABSENT),
        *_each("mq_open mq_unlink", _ABSENT),
        Rule("file_setattr", _ABSENT),  # by path, and Landlock does not see it
        # Lowering another process's limits can kill it, and that process could be the supervisor.
        *(Rule("prlimit64", _DENY, (other, Arg(2, 0, equal=False, high=high))) for high in (False, True)),
        Rule("ioctl", bpf.NOTIFY, (Arg(1, TIOCGPTPEER),)),  # see ptys.py
    ]


def _guarding_metadata(spec: LaunchSpec) -> list[Rule]:
    from stockade.backends.linux.supervisor.metadata import CALLS

    return [
        *(Rule(name, bpf.NOTIFY) for name in CALLS),
        # The supervisor must know first: see `_is_on_written_file`. It could not also count such a fork.
        Rule("clone", _DENY if spec.processes else bpf.NOTIFY, (Arg(0, CLONE_FILES, CLONE_FILES | CLONE_THREAD),)),
        *_each("setxattrat removexattrat", _ABSENT),
        *(Rule("ioctl", ERRNO | errno.EOPNOTSUPP, (Arg(1, request),)) for request in _SETS_ATTRIBUTES),
        # Once ours has gone, a listener of the command's own could let these through.
        Rule("seccomp", ERRNO | errno.EBUSY, (_has(1, _NEW_LISTENER),)),
    ]


def _on_the_machines_network() -> list[Rule]:
    """What a TCP socket could do besides `connect`."""
    unsupported = ERRNO | errno.EOPNOTSUPP
    return [
        Rule("listen", _NO_ACCESS),  # it binds by itself, which Landlock does not see
        *(
            Rule(name, unsupported, (_has(at, _MSG_FASTOPEN),))
            for name, at in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
        ),
        Rule("setsockopt", _DENY, (Arg(1, 0), Arg(2, _IP_OPTIONS))),  # source routing
        # Once ours has gone, a listener of the command's own could let its connections through.
        Rule("seccomp", ERRNO | errno.EBUSY, (_has(1, _NEW_LISTENER),)),
    ]


def _no_opening(flags: int, mask: int) -> list[Rule]:
    tested = (Rule(name, _NO_ACCESS, (Arg(at, flags, mask),)) for name, at in (("open", 1), ("openat", 2)))
    return [*tested, Rule("openat2", _ABSENT)]


def _for_older_landlock(spec: LaunchSpec) -> list[Rule]:
    rules = []
    if spec.abi < landlock.ABI_TRUNCATE:
        rules += [Rule("truncate", _NO_ACCESS), *_no_opening(os.O_RDONLY | os.O_TRUNC, _MODE | os.O_TRUNC)]
    # The access mode 3 asks Landlock for no right, yet it truncates, and its descriptor takes a device's ioctls.
    if spec.abi < (landlock.ABI_TRUNCATE if spec.namespaces else landlock.ABI_IOCTL):
        rules += _no_opening(_MODE, _MODE)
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
    from stockade.backends.linux.supervisor.observe import CALLS

    return [Rule(name, bpf.TRACE) for name in CALLS]


def rules(spec: LaunchSpec, init: int) -> list[Rule]:
    """`init` is the process id of the sandbox's first process, as seen inside."""
    return [
        *_always(init),
        *_sockets(spec),
        *([] if spec.namespaces else _without_namespaces()),
        *(_guarding_metadata(spec) if spec.changeable else []),  # see metadata.py
        *([Rule("connect", bpf.NOTIFY)] if spec.gateway else []),  # see connects.py
        *(_on_the_machines_network() if spec.gateway and not spec.namespaces else []),
        *(_for_older_landlock(spec) if spec.abi else []),
        # The supervisor could not see an undumpable process's arguments, or its memfds. This pretends to succeed.
        *(
            _each("prctl", ERRNO, Arg(0, PR_SET_DUMPABLE), Arg(1, 0))
            if spec.gateway or spec.memory or spec.changeable
            else []
        ),
        *(_counting_forks() if spec.processes else []),
        *(_observing() if spec.observed is not None else []),  # last, so that a refusal above comes first
    ]


def install(spec: LaunchSpec) -> int | None:
    """Confine this process. Returns the descriptor on which the supervisor answers, if the filter has one."""
    program = bytearray(bpf.assemble(rules(spec, os.getpid()), MACHINE))
    header = struct.pack("HP", len(program) // 8, address(program))
    if spec.gateway or not spec.namespaces:
        try:
            try:  # a signal then does not interrupt a call that the supervisor has begun on
                return call("seccomp", 1, _NEW_LISTENER | _WAIT_KILLABLE, header)
            except OSError as error:
                if error.errno != errno.EINVAL:  # before Linux 5.19
                    raise
            return call("seccomp", 1, _NEW_LISTENER, header)
        except OSError as error:
            # A process may have one listener, and a container may hold it. Without ours, openpty fails.
            if error.errno != errno.EBUSY:
                raise
            if spec.gateway or spec.changeable:
                what = "the gateway" if spec.gateway else "the landlock tier"
                raise OSError(errno.EBUSY, f"{what} needs a seccomp listener, and something else holds it") from None
    call("seccomp", 1, 0, header)
    return None
