"""Landlock: which of the kernel's rights stand for ours, at each ABI."""

import os
import stat
import struct

from stockade.plan import model
from stockade.system.libc import call

(
    EXECUTE,
    WRITE_FILE,
    READ_FILE,
    READ_DIR,
    REMOVE_DIR,
    REMOVE_FILE,
    MAKE_CHAR,
    MAKE_DIR,
    MAKE_REG,
    MAKE_SOCK,
    MAKE_FIFO,
    MAKE_BLOCK,
    MAKE_SYM,
    REFER,
    TRUNCATE,
    IOCTL_DEV,
    RESOLVE_UNIX,
) = (1 << bit for bit in range(17))

# What each ABI added. No port is ever allowed to connect to, since it would be open on every host.
ABI_REFER, ABI_TRUNCATE, ABI_IOCTL, ABI_SCOPES, ABI_UNIX = 2, 3, 5, 6, 9
_ADDED = {1: REFER - 1, ABI_REFER: REFER, ABI_TRUNCATE: TRUNCATE, ABI_IOCTL: IOCTL_DEV, ABI_UNIX: RESOLVE_UNIX}
_ABI_TCP, _BIND_TCP, _CONNECT_TCP = 4, 1, 2
_SCOPES = 0b11  # abstract sockets and signals

_OURS = {
    model.READ: READ_FILE,
    model.LIST: READ_DIR,
    model.EXECUTE: EXECUTE,
    model.WRITE: WRITE_FILE | TRUNCATE | IOCTL_DEV | REFER | MAKE_REG | MAKE_DIR | MAKE_SYM | MAKE_FIFO | MAKE_SOCK,
    model.DELETE: REMOVE_FILE | REMOVE_DIR | REFER,
    model.CONNECT: RESOLVE_UNIX,
}
_FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX


def abi() -> int:
    """The kernel's ABI, or 0 without Landlock."""
    try:
        return call("landlock_create_ruleset", 0, 0, 1)
    except OSError:
        return 0


def handled(abi: int) -> int:
    """The rights that this ABI can deny."""
    return sum(bits for since, bits in _ADDED.items() if since <= abi)


def access(rights: int, folder: bool, abi: int) -> int:
    bits = 0
    for ours, theirs in _OURS.items():
        if rights & ours:
            bits |= theirs
    return bits & handled(abi) & (-1 if folder else _FOR_FILES)


class Ruleset:
    """At ABI 0 this does nothing. The plan has then recorded a gap, so only best effort gets here."""

    def __init__(self, abi: int, tcp: bool) -> None:
        """Without `tcp`, no process can connect a TCP socket itself, or choose a port to bind."""
        self.abi = abi
        network = 0 if tcp or abi < _ABI_TCP else _BIND_TCP | _CONNECT_TCP
        attributes = struct.pack("QQQ", handled(abi), network, _SCOPES if abi >= ABI_SCOPES else 0)
        self.fd = call("landlock_create_ruleset", attributes, len(attributes), 0) if abi else -1
        if network:  # port 0, as some clients bind before they connect
            call("landlock_add_rule", self.fd, 2, struct.pack("QQ", _BIND_TCP, 0), 0)

    def allow(self, fd: int, rights: int) -> None:
        if bits := access(rights, stat.S_ISDIR(os.fstat(fd).st_mode), self.abi):
            call("landlock_add_rule", self.fd, 1, struct.pack("=Qi", bits, fd), 0)

    def enforce(self) -> None:
        if self.abi:
            call("landlock_restrict_self", self.fd, 0)
            os.close(self.fd)
