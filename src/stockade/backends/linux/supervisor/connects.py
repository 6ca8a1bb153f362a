"""Brings a program's TCP connections to the gateway, whether or not it knows about proxies.

The filter hands each `connect` to the supervisor, which connects the program's own socket to the gateway instead.
This is a convenience, not the wall. Where the call is let through as it is, the private network or Landlock stops it.
In the landlock tier the supervisor also makes each `listen`, and the connections to the sandbox's own listeners.
"""

import _socket
import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from stockade.backends.linux import wire
from stockade.backends.linux.compile.seccomp import SOCK_TYPE_MASK
from stockade.backends.linux.spec import LaunchSpec, Refusal
from stockade.backends.linux.supervisor import borrowing, listeners
from stockade.backends.linux.supervisor.notify import Notice, blinded_by_yama
from stockade.backends.linux.supervisor.refusals import Refusals
from stockade.backends.linux.tree import Tree
from stockade.backends.linux.wire import Socket
from stockade.gateway import protocol
from stockade.system import kernel
from stockade.system.libc import call, signal
from stockade.util import debug
from stockade.util.debug import suppress

if TYPE_CHECKING:
    from stockade.backends.linux.supervisor.lookups import Lookups
    from stockade.backends.linux.supervisor.ownsockets import OwnSockets

_INET, _INET6, _STREAM = _socket.AF_INET, _socket.AF_INET6, _socket.SOCK_STREAM
_PROTOCOLS = {b"TCP\0": _INET, b"TCPv6\0": _INET6, b"MPTCP\0": _INET, b"MPTCPv6\0": _INET6}
_LOOPBACK = bytes([127, 0, 0, 1])
_LOOPBACK_6 = bytes(15) + b"\1"
_MEANT = {bytes(16): _LOOPBACK_6, protocol.MAPPED + bytes(4): protocol.MAPPED + _LOOPBACK}  # by an unspecified address
_IFREQ_ADDR = struct.Struct("16sH2x4s16x")  # struct ifreq: ifr_name, and of its address sin_family and sin_addr
_SOCKADDR_IN = struct.Struct("!2sH4s8x")  # sin_family (in the machine's byte order), sin_port, sin_addr
_SOCKADDR_IN6 = struct.Struct("!2sH4x16s4x")  # sin6_family (likewise), sin6_port, sin6_addr
_SOCKADDR_UN_SIZE = 110
_DNS = 53
_MAX_WAITING = 256
_LONGEST_STALL = 500  # ms, for a connection on the loopback; the supervisor has other duties


def _resolver_socket(alias: int, address: str) -> Socket:
    """Bind a name server's address on the private loopback, so that resolv.conf needs no change."""
    sock = Socket(_INET, _socket.SOCK_DGRAM)
    if not address.startswith("127."):
        request = _IFREQ_ADDR.pack(b"lo:%d" % alias, _INET, _socket.inet_pton(_INET, address))
        fcntl.ioctl(sock, kernel.SIOCSIFADDR, request)
    sock.bind((address, _DNS))
    return sock


def _sockaddr(family: int, address: bytes, port: int) -> bytes:
    layout, own_form = (_SOCKADDR_IN, address[-4:]) if family == _INET else (_SOCKADDR_IN6, address)
    return layout.pack(struct.pack("H", family), port, own_form)


def _dialled(raw: bytes) -> tuple[bytes, int] | None:
    """Return the IPv6 or IPv4-mapped address and the port, if this is a sockaddr with those."""
    (family,) = struct.unpack_from("H", raw)
    if family not in (_INET, _INET6):
        return None
    # The port and the address of _SOCKADDR_IN or _SOCKADDR_IN6. A program may leave out what follows them.
    port, address = struct.unpack_from("!2xH4s" if family == _INET else "!2xH4x16s", raw)
    address = address if family == _INET6 else protocol.MAPPED + address
    return _MEANT.get(address, address), port


def _is_loopback(address: bytes) -> bool:
    return address.startswith(protocol.MAPPED + b"\x7f") or address == _LOOPBACK_6


class Connects:
    def __init__(
        self, spec: LaunchSpec, tree: Tree, watch: Callable[[int, Callable[[], None] | None], None], refusals: Refusals
    ) -> None:
        """Make the gateway's sockets. `watch` sets the handler of a readable descriptor, or with None removes it."""
        if setting := blinded_by_yama(spec.namespaces):
            raise OSError(errno.EPERM, "the gateway cannot see where programs connect. Set it to 1", setting)
        self._spec, self._tree, self._watch, self._refusals = spec, tree, watch, refusals
        self._own: OwnSockets | None = None
        self._lookups: Lookups | None = None
        self._key = os.urandom(protocol.KEY_SIZE)
        self._waiting = 0
        self._armed = False
        listener = Socket(_INET, _STREAM)
        listener.bind(("127.0.0.1", 0))
        listener.listen(4096)
        self._port = listener.getsockname()[1]
        sockets = [listener]
        with suppress(OSError):  # a service's filter may forbid it
            sockets.append(Socket(*protocol.SOCK_DIAG))
        if spec.namespaces:
            listeners.tcp(self._port)  # fail now if the kernel cannot tell
            for alias, address in enumerate(spec.name_servers):
                with suppress(OSError):  # IPv6, say: glibc asks over TCP anyway
                    sockets.append(_resolver_socket(alias, address))
        elif spec.own_sockets:
            from stockade.backends.linux.supervisor import lookups, ownsockets, queued

            self._own = ownsockets.OwnSockets()
            self._lookups = lookups.Lookups(spec.accounts, tree, watch)
            self._queued = queued.Queued(self._is_served_inside)
            sockets.append(self._lookups.name_server)
        self._channel, self.far_end = wire.pair()
        self._sockets = sockets
        watch(self._channel.fileno(), self._hear_gateway)
        for sock in sockets:
            watch(sock.fileno(), self._hand_over)
        if not spec.standby:
            self._hand_over()

    def _hand_over(self) -> None:
        if self._sockets:
            wire.send(self._channel, self._key, [sock.fileno() for sock in self._sockets])
        while self._sockets:  # so that once the gateway has gone, connections are refused
            self._watch(self._sockets[-1].fileno(), None)
            self._sockets.pop().close()

    def _hear_gateway(self) -> None:
        family = wire.receive(self._channel)[0]
        self._hand_over()
        if not family:
            self._watch(self._channel.fileno(), None)
        elif family != protocol.NEEDED:
            self._lend_socket(family[0])

    def _lend_socket(self, family: int) -> None:
        try:
            sock = Socket(family, _STREAM)
        except OSError as error:
            debug.passed_over(error)
            wire.send(self._channel, b"!")
        else:
            wire.send(self._channel, b"!", [sock.fileno()])
            sock.close()

    def make_socket(self, notice: Notice) -> None:
        assert self._own
        family, kind = notice.integer(0), notice.integer(1) & SOCK_TYPE_MASK
        if kind == _socket.SOCK_DGRAM:  # the stand-in can do nothing but connect to a name server
            family, kind = _socket.AF_UNIX, _socket.SOCK_SEQPACKET
            self._refusals.note(Refusal.UDP, notice.thread)
        try:
            self._own.give(notice, family, kind)
        except OSError as error:
            notice.reply(error.errno or errno.EIO)

    def listen(self, notice: Notice) -> None:
        assert self._own
        try:
            if not (sock := borrowing.borrow(notice, self._tree)):
                raise OSError(errno.EBADF, "it cannot be borrowed")
            try:
                self._own.listen(sock, notice.integer(1))
            finally:
                sock.close()
        except OSError as error:
            return notice.reply(error.errno or errno.EIO)
        notice.reply(0)

    def answer(self, notice: Notice) -> None:
        try:
            raw = notice.memory(1, min(max(notice.integer(2), 0), _SOCKADDR_UN_SIZE))
            dialled = _dialled(raw)
            family = self._tcp_family(notice) if dialled else None
        except (OSError, OverflowError, struct.error) as error:  # a bad argument, or a process's private memory
            debug.passed_over(error)
            raw, dialled, family = b"", None, None
        try:
            if dialled and family:
                self._connect_tcp(notice, family, *dialled)
            elif self._own and self._lookups:
                self._connect_other(notice, raw, self._own, self._lookups)
            else:
                self._leave_to_the_kernel(notice)
        except OSError as error:
            notice.reply(error.errno or errno.EIO)

    def _tcp_family(self, notice: Notice) -> int | None:
        os.fchdir(self._tree.proc)
        return _PROTOCOLS.get(os.getxattr(f"{notice.thread}/fd/{notice.integer(0)}", "system.sockprotoname"))

    def _leave_to_the_kernel(self, notice: Notice) -> None:
        if not (self._spec.namespaces or self._spec.unix_sockets):
            raise OSError(errno.EACCES, "the kernel may be too old for Landlock to stop it")
        notice.let_through()

    def _connect_other(self, notice: Notice, raw: bytes, own: "OwnSockets", lookups: "Lookups") -> None:
        from stockade.backends.linux.supervisor import unix
        from stockade.backends.linux.supervisor.lookups import NSCD

        name = raw.removeprefix(unix.FAMILY) if raw.startswith(unix.FAMILY) else b""
        if raw and (dialled := _dialled(raw)):
            if dialled[1] != _DNS:
                raise OSError(errno.EACCES, "it is not TCP")
            self._refusals.withdraw(Refusal.UDP, notice.thread)
            lookups.accept_dns(notice)
        elif name.partition(b"\0")[0] == NSCD and any(self._spec.accounts):
            lookups.accept_nscd(notice)
        elif name and not self._spec.unix_sockets:
            unix.connect(notice, name, self._spec, own, self._tree)
        else:
            self._leave_to_the_kernel(notice)

    def _is_served_inside(self, address: bytes, port: int) -> bool:
        if _is_loopback(address) and port not in (0, self._port):
            with suppress(OSError):
                return self._own.serves_port(address, port) if self._own else bool(listeners.tcp(port))
        return False

    def _new_socket(self, family: int) -> Socket:
        sock = self._own.make(family) if self._own else Socket(family, _STREAM)
        sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        return sock

    def _connect_tcp(self, notice: Notice, family: int, address: bytes, port: int) -> None:
        if not self._is_served_inside(address, port):
            return self._divert(notice, family, address, port)
        if not self._own:
            return self._leave_to_the_kernel(notice)
        borrowed = borrowing.borrow(notice, self._tree)
        sock = borrowed or self._new_socket(family)
        with ExitStack() as stack:
            stack.callback(sock.close)
            if not borrowed:
                borrowing.replace(notice, self._tree, sock)
            code = self._begin_connecting(sock, _sockaddr(family, address, port))
            if code and not wire.is_ready(sock.fileno(), select.POLLOUT, 0):
                from stockade.backends.linux.supervisor.queued import Waiting

                self._queued.add(Waiting(sock, address, port, notice if code == errno.EINTR else None))
                stack.pop_all()
                if code == errno.EINTR:
                    return None
            elif code == errno.EINTR:
                code = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR)
        notice.reply(code)

    def _divert(self, notice: Notice, family: int, address: bytes, port: int) -> None:
        if self._waiting >= _MAX_WAITING:
            raise OSError(errno.EAGAIN, "too many at once")
        borrowed = borrowing.borrow(notice, self._tree)
        sock = borrowed or self._new_socket(family)
        try:
            self._connect_to_gateway(sock, protocol.REQUEST.pack(self._key, address, port))
        except OSError:
            sock.close()
            raise

        def on_verdict() -> None:
            try:
                code = (sock.recv(1, _socket.MSG_DONTWAIT) or [errno.ECONNREFUSED])[0]
            except OSError:
                code = errno.ECONNREFUSED
            self._waiting -= 1
            self._watch(sock.fileno(), None)
            try:
                if code:
                    borrowing.disconnect(sock)
                elif not borrowed:
                    borrowing.replace(notice, self._tree, sock)
            except OSError as error:
                debug.passed_over(error)
                code = code or errno.EIO
            sock.close()
            notice.reply(code)

        self._waiting += 1
        self._watch(sock.fileno(), on_verdict)

    def _begin_connecting(self, sock: Socket, where: bytes) -> int:
        """Returns 0, EINPROGRESS, or EINTR if the socket blocks and would have to wait."""
        if not self._armed:  # only now, so that init does not inherit it
            signal.signal(signal.SIGALRM, lambda number, frame: None)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
            self._armed = True
        # The program decides whether its socket blocks, so an alarm ends the wait. Python's connect would wait again.
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            return call("connect", sock.fileno(), where, len(where))
        except OSError as error:
            if error.errno not in (errno.EINPROGRESS, errno.EINTR):
                raise
            return error.errno
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _connect_to_gateway(self, sock: Socket, request: bytes) -> None:
        if sock.family == _INET6:
            with suppress(OSError):  # it is connected already, as we are about to hear
                sock.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
        self._begin_connecting(sock, _sockaddr(sock.family, protocol.MAPPED + _LOOPBACK, self._port))
        is_done = wire.is_ready(sock.fileno(), select.POLLOUT, _LONGEST_STALL)
        code = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR) if is_done else errno.ETIMEDOUT
        if code:
            borrowing.disconnect(sock)
            raise OSError(code, "")
        sock.send(request, _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL)
