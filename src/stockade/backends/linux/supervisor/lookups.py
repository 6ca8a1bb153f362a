"""Name services for the landlock tier, which has no files or network of its own to put them in.

Where a program connects to one, its socket is replaced by one end of a pair, and the supervisor has the other.
"""

import _socket
import errno
import struct
from collections.abc import Callable
from functools import partial

from stockade.backends.linux.spec import Accounts
from stockade.backends.linux.supervisor import borrowing
from stockade.backends.linux.supervisor.notify import Notice
from stockade.backends.linux.tree import Tree
from stockade.backends.linux.wire import Socket
from stockade.util.debug import suppress

Watch = Callable[[int, Callable[[], None] | None], None]  # sets the handler of a readable descriptor, or removes it
NSCD = b"/var/run/nscd/socket"
_MOST_CLIENTS = 256
_LONGEST = 1232  # bytes of a DNS message over UDP
_TRUNCATED = 0x02  # in its third byte
_NSCD_VERSION = 2
_NSCD_REQUEST = struct.Struct("4xi4x")  # request_header: type. The key follows.
_GETPWBYNAME, _GETPWBYUID, _GETGRBYNAME, _GETGRBYGID = range(4)


def _texts(*fields: bytes) -> tuple[list[int], bytes]:
    return [len(each) + 1 for each in fields], b"".join(each + b"\0" for each in fields)


def _nscd_answer(request: bytes, accounts: Accounts) -> bytes:
    """Answer glibc's question about a user or group. With no answer, it looks for itself."""
    (kind,), key = _NSCD_REQUEST.unpack_from(request), request[_NSCD_REQUEST.size :].partition(b"\0")[0]
    is_user, column = kind in (_GETPWBYNAME, _GETPWBYUID), 0 if kind in (_GETPWBYNAME, _GETGRBYNAME) else 2
    file = accounts.users if is_user else accounts.groups if kind in (_GETGRBYNAME, _GETGRBYGID) else b""
    if not file:
        return b""
    rows = (line.split(b":") for line in file.splitlines())
    row = next((row for row in rows if len(row) == (7 if is_user else 4) and row[column] == key), None)
    if not row:
        return struct.pack("9i", _NSCD_VERSION, *[0] * 8)
    if is_user:  # pw_response_header
        sizes, text = _texts(*row[:2], *row[4:])
        return struct.pack("4i2I3i", _NSCD_VERSION, 1, *sizes[:2], int(row[2]), int(row[3]), *sizes[2:]) + text
    sizes, text = _texts(*row[:2], *filter(None, row[3].split(b",")))  # gr_response_header, and each member's size
    header = struct.pack("4iIi", _NSCD_VERSION, 1, *sizes[:2], int(row[2]), len(sizes) - 2)
    return header + struct.pack(f"{len(sizes) - 2}I", *sizes[2:]) + text


class Lookups:
    def __init__(self, accounts: Accounts, tree: Tree, watch: Watch) -> None:
        self._accounts, self._tree, self._watch = accounts, tree, watch
        self._clients: dict[Socket, bytes] = {}  # each with the id of its last DNS query
        self._dns, self.name_server = (Socket(_socket.AF_INET, _socket.SOCK_DGRAM) for _ in range(2))
        for sock in self._dns, self.name_server:
            sock.bind(("127.0.0.1", 0))
        self._dns.connect(self.name_server.getsockname())  # so that nobody else can use either
        self.name_server.connect(self._dns.getsockname())
        watch(self._dns.fileno(), self._hear_name_server)

    def _accept(self, notice: Notice, kind: int, serve: Callable[[Socket, bytes], None]) -> None:
        if len(self._clients) >= _MOST_CLIENTS:
            raise OSError(errno.EAGAIN, "too many at once")
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, kind)
        try:
            ours.setblocking(False)
            self._clients[ours] = b""
            self._watch(ours.fileno(), partial(self._hear_client, ours, serve))
            borrowing.replace(notice, self._tree, theirs)
        finally:
            theirs.close()
        notice.reply(0)

    def _hear_client(self, client: Socket, serve: Callable[[Socket, bytes], None]) -> None:
        with suppress(OSError, ValueError, struct.error):
            if question := client.recv(_LONGEST):
                return serve(client, question)
        del self._clients[client]
        self._watch(client.fileno(), None)
        client.close()

    def accept_nscd(self, notice: Notice) -> None:
        self._accept(notice, _socket.SOCK_STREAM, self._serve_nscd)

    def _serve_nscd(self, client: Socket, request: bytes) -> None:
        client.send(_nscd_answer(request, self._accounts), _socket.MSG_NOSIGNAL)
        client.shutdown(_socket.SHUT_RDWR)

    def accept_dns(self, notice: Notice) -> None:
        self._accept(notice, _socket.SOCK_SEQPACKET, self._serve_dns)

    def _serve_dns(self, client: Socket, query: bytes) -> None:
        self._clients[client] = query[:2]
        self._dns.send(query, _socket.MSG_DONTWAIT)

    def _hear_name_server(self) -> None:
        with suppress(OSError):
            reply = bytearray(self._dns.recv(_LONGEST + 1, _socket.MSG_DONTWAIT))
            if len(reply) > _LONGEST:
                reply[2] |= _TRUNCATED
            for client in (client for client, asked in self._clients.items() if asked == reply[:2]):
                client.send(reply[:_LONGEST], _socket.MSG_NOSIGNAL)
