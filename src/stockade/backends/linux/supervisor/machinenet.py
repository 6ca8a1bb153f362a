"""The calls on sockets in the landlock tier, which is on the machine's network, apart from those for the gateway."""

import _socket
import errno
import select
from collections.abc import Callable
from contextlib import ExitStack

from stockade.backends.linux import wire
from stockade.backends.linux.compile.seccomp import SOCK_TYPE_MASK
from stockade.backends.linux.spec import LaunchSpec, Refusal
from stockade.backends.linux.supervisor import borrowing, unix
from stockade.backends.linux.supervisor.lookups import NSCD, Lookups, Watch
from stockade.backends.linux.supervisor.notify import Notice
from stockade.backends.linux.supervisor.ownsockets import OwnSockets
from stockade.backends.linux.supervisor.queued import Queued, Waiting
from stockade.backends.linux.supervisor.refusals import Refusals
from stockade.backends.linux.tree import Tree
from stockade.backends.linux.wire import Socket


class MachineNetwork:
    """Each method that takes a notice answers it, or raises OSError."""

    def __init__(self, spec: LaunchSpec, tree: Tree, watch: Watch, refusals: Refusals) -> None:
        self._spec, self._tree, self._refusals = spec, tree, refusals
        self.own = OwnSockets()
        self.lookups = Lookups(spec.accounts, tree, watch)
        self._queued = Queued(self.own.serves_port)

    def make_socket(self, notice: Notice) -> None:
        family, kind = notice.integer(0), notice.integer(1) & SOCK_TYPE_MASK
        if kind == _socket.SOCK_DGRAM:  # the stand-in can do nothing but connect to a name server
            family, kind = _socket.AF_UNIX, _socket.SOCK_SEQPACKET
            self._refusals.note(Refusal.UDP, notice.thread)
        self.own.give(notice, family, kind)

    def listen(self, notice: Notice) -> None:
        if not (sock := borrowing.borrow(notice, self._tree)):
            raise OSError(errno.EBADF, "it cannot be borrowed")
        try:
            self.own.listen(sock, notice.integer(1))
        finally:
            sock.close()
        notice.reply(0)

    def connect_name_server(self, notice: Notice) -> None:
        self._refusals.withdraw(Refusal.UDP, notice.thread)
        self.lookups.accept_dns(notice)

    def connect_unix(self, notice: Notice, name: bytes) -> None:
        if name.partition(b"\0")[0] == NSCD and any(self._spec.accounts):
            self.lookups.accept_nscd(notice)
        elif self._spec.unix_sockets:
            notice.let_through()
        else:
            unix.connect(notice, name, self._spec, self.own, self._tree)

    def connect_inside(
        self, notice: Notice, family: int, address: bytes, port: int, make: Callable[[], Socket]
    ) -> None:
        """Connect to one of the sandbox's own servers. `make` gives a socket, if the program's cannot be borrowed."""
        borrowed = borrowing.borrow(notice, self._tree)
        sock = borrowed or make()
        with ExitStack() as stack:
            stack.callback(sock.close)
            if not borrowed:
                borrowing.replace(notice, self._tree, sock)
            code = borrowing.begin_connecting(sock, family, address, port)
            blocks = code == errno.EINTR
            if code and not wire.is_ready(sock.fileno(), select.POLLOUT, 0):
                self._queued.add(Waiting(sock, address, port, notice if blocks else None))
                stack.pop_all()
                if blocks:
                    return
            elif blocks:
                code = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR)
        notice.reply(code)
