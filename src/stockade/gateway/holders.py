"""Whether a program still holds the other end of a loopback connection.

On the wire, a client that has closed its socket looks like one that has only finished sending. sock_diag tells them
apart: a closed socket has no inode.
"""

import socket
import struct
import threading
from collections.abc import Callable

from stockade.gateway.protocol import SOCK_DIAG
from stockade.util.debug import suppress

_SOCK_DIAG_BY_FAMILY = 20
_HEADER = struct.Struct("IHH8xBB2xi")  # nlmsghdr, and the start of inet_diag_req_v2
_ENDS = struct.Struct("!HH16s16s4xq")  # inet_diag_sockid
_REPLY = struct.Struct("4xH78xI")  # the message's type, and the inode

Held = Callable[[], bool | None]  # None if the kernel cannot tell


class Holders:
    def __init__(self, diag: socket.socket | None) -> None:
        """`diag` is a sock_diag socket of the clients' network."""
        self._diag, self._lock = diag, threading.Lock()

    @classmethod
    def here(cls) -> "Holders":
        with suppress(OSError):  # a service's filter may forbid it
            return cls(socket.socket(*SOCK_DIAG))
        return cls(None)

    def of(self, sock: socket.socket, client: tuple[str, int]) -> Held:
        ends = client, sock.getsockname()
        request = _HEADER.pack(_HEADER.size + _ENDS.size, _SOCK_DIAG_BY_FAMILY, 1, sock.family, socket.IPPROTO_TCP, -1)
        request += _ENDS.pack(*(end[1] for end in ends), *(socket.inet_pton(sock.family, end[0]) for end in ends), -1)
        return lambda: self._ask(request)

    def _ask(self, request: bytes) -> bool | None:
        if self._diag:
            with self._lock, suppress(OSError):
                self._diag.send(request)
                kind, inode = _REPLY.unpack_from(self._diag.recv(4096, socket.MSG_DONTWAIT).ljust(_REPLY.size))
                return bool(inode) if kind == _SOCK_DIAG_BY_FAMILY else None
        return None
