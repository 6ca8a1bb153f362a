"""Brings a program's TCP connections to the gateway, whether or not it knows about proxies.

The filter hands each `connect` to the supervisor, which connects the program's own socket to the gateway instead.
This is a convenience, not the wall. Where the call is let through as it is, the private network or Landlock stops it.
"""

import _socket
import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable

from stockade.backends.linux import wire
from stockade.backends.linux.spec import LaunchSpec
from stockade.backends.linux.supervisor.notify import Notice, blinded_by_yama
from stockade.backends.linux.tree import Tree, proc_field
from stockade.backends.linux.wire import Socket
from stockade.gateway import protocol
from stockade.system import kernel
from stockade.system.libc import call, closing, signal
from stockade.util import debug
from stockade.util.debug import suppress

_INET, _INET6, _STREAM = _socket.AF_INET, _socket.AF_INET6, _socket.SOCK_STREAM
_PROTOCOLS = {b"TCP\0": _INET, b"TCPv6\0": _INET6, b"MPTCP\0": _INET, b"MPTCPv6\0": _INET6}
_LOOPBACK = bytes([127, 0, 0, 1])
_IFREQ_ADDR = struct.Struct("16sH2x4s16x")  # struct ifreq: ifr_name, and of its address sin_family and sin_addr
_SOCKADDR_IN = struct.Struct("!2sH4s8x")  # sin_family (in the machine's byte order), sin_port, sin_addr
_SOCKADDR_IN6 = struct.Struct("!2sH4x16s4x")  # sin6_family (likewise), sin6_port, sin6_addr
# struct nlmsghdr: len, type, flags. Then struct inet_diag_req_v2: sdiag_family, sdiag_protocol, idiag_states.
_DIAG_REQUEST = struct.Struct("IHH8xBB2xI48x")
_DIAG_REPLY = struct.Struct("IH10xi")  # struct nlmsghdr: len, type. Then, in the last message, an error.
_DIAG_PORT = struct.Struct("!20xH")  # after the header, in struct inet_diag_msg: id.idiag_sport
_MAX_WAITING = 256
_LONGEST_STALL = 500  # ms, for a connection on the loopback; the supervisor has other duties


def _resolver_socket(alias: int, address: str) -> Socket:
    """Bind a name server's address on the private loopback, so that resolv.conf needs no change."""
    sock = Socket(_INET, _socket.SOCK_DGRAM)
    if not address.startswith("127."):
        request = _IFREQ_ADDR.pack(b"lo:%d" % alias, _INET, _socket.inet_pton(_INET, address))
        fcntl.ioctl(sock, kernel.SIOCSIFADDR, request)
    sock.bind((address, 53))
    return sock


def _listening_ports() -> set[int]:
    """Ask sock_diag for the TCP ports that are listened on in this network namespace."""
    ports, sock = set(), Socket(*protocol.SOCK_DIAG)
    flags, states = kernel.NLM_F_REQUEST | kernel.NLM_F_DUMP, 1 << kernel.TCP_LISTEN
    try:
        for family in _INET, _INET6:
            kind = kernel.SOCK_DIAG_BY_FAMILY
            sock.send(_DIAG_REQUEST.pack(_DIAG_REQUEST.size, kind, flags, family, _socket.IPPROTO_TCP, states))
            while kind == kernel.SOCK_DIAG_BY_FAMILY:
                data, at = sock.recv(1 << 16), 0
                while at < len(data):
                    size, kind, status = _DIAG_REPLY.unpack_from(data, at)
                    if kind == kernel.SOCK_DIAG_BY_FAMILY:
                        ports.add(_DIAG_PORT.unpack_from(data, at)[0])
                    elif status and family == _INET:
                        raise OSError(-status, os.strerror(-status), "sock_diag")
                    at += size
    finally:
        sock.close()
    return ports


def _disconnect(sock: Socket) -> None:
    call("connect", sock.fileno(), bytes(_SOCKADDR_IN.size), _SOCKADDR_IN.size)  # the family is AF_UNSPEC


def _is_loopback(address: bytes) -> bool:
    return address.startswith(protocol.MAPPED + b"\x7f") or address == bytes(15) + b"\1"


class Connects:
    def __init__(self, spec: LaunchSpec, tree: Tree, watch: Callable[[int, Callable[[], None] | None], None]) -> None:
        """Make the gateway's sockets. `watch` sets the handler of a readable descriptor, or with None removes it."""
        if setting := blinded_by_yama(spec.namespaces):
            raise OSError(errno.EPERM, "the gateway cannot see where programs connect. Set it to 1", setting)
        if spec.standby and not spec.namespaces:  # else `listen` would fail, for the sake of a gateway not asked for
            with closing(call("pidfd_open", os.getpid())) as process:
                os.close(call("pidfd_getfd", process, process))
        self._spec, self._tree, self._watch = spec, tree, watch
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
            _listening_ports()  # fail now if the kernel cannot tell
            for alias, address in enumerate(spec.name_servers):
                with suppress(OSError):  # IPv6, say: glibc asks over TCP anyway
                    sockets.append(_resolver_socket(alias, address))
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

    def answer(self, notice: Notice) -> None:
        try:
            target = self._target(notice)
        except (OSError, OverflowError, struct.error) as error:  # a bad argument, or a process's private memory
            debug.passed_over(error)
            target = None
        if not target:
            if self._spec.namespaces or self._spec.unix_sockets:
                return notice.let_through()
            return notice.reply(errno.EACCES)  # the kernel may be too old for Landlock to stop a TCP connection
        try:
            if self._waiting >= _MAX_WAITING:
                raise OSError(errno.EAGAIN, "too many at once")
            self._divert(notice, *target)
        except OSError as error:
            notice.reply(error.errno or errno.EIO)

    def listen(self, notice: Notice) -> None:
        """In the landlock tier, listen on a unix socket for the program. It could swap one that we only looked at."""
        code = errno.EACCES
        try:
            if sock := self._borrow(notice):
                with closing(sock.fileno()) as fd:
                    is_unix = sock.family == _socket.AF_UNIX
                    sock.detach()
                    code = call("listen", fd, notice.integer(1)) if is_unix else code
        except OSError as error:
            code = error.errno or errno.EIO
        notice.reply(code)

    def _target(self, notice: Notice) -> tuple[int, bytes, int] | None:
        """Return the socket's family and what it dials, if this connection is the gateway's to decide."""
        fd, raw = notice.integer(0), notice.memory(1, min(max(notice.integer(2), 0), _SOCKADDR_IN6.size))
        (kind,) = struct.unpack_from("H", raw)
        if kind not in (_INET, _INET6):
            return None
        # The port and the address of _SOCKADDR_IN or _SOCKADDR_IN6. A program may leave out what follows them.
        port, address = struct.unpack_from("!2xH4s" if kind == _INET else "!2xH4x16s", raw)
        address = address if kind == _INET6 else protocol.MAPPED + address
        if address in (bytes(16), protocol.MAPPED + bytes(4)):
            address = protocol.MAPPED + _LOOPBACK
        os.fchdir(self._tree.proc)
        if not (family := _PROTOCOLS.get(os.getxattr(f"{notice.thread}/fd/{fd}", "system.sockprotoname"))):
            return None
        inside = self._spec.namespaces and _is_loopback(address) and port != self._port and port in _listening_ports()
        return None if inside else (family, address, port)

    def _borrow(self, notice: Notice) -> Socket | None:
        """Get the program's own socket, with its options and its place in epoll.

        Docker forbids this, and it goes through the first thread, which may have ended.
        """
        group = int(proc_field(self._tree.read(f"{notice.thread}/status"), b"Tgid") or 0)
        with closing(call("pidfd_open", group)) as process:
            try:
                notice.check()
                fd = call("pidfd_getfd", process, notice.integer(0))
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOSYS, errno.ESRCH, errno.EBADF):
                    raise
                debug.passed_over(error)
                return None
        try:
            return Socket(fileno=fd)
        except OSError:  # it is no socket
            os.close(fd)
            raise

    def _divert(self, notice: Notice, family: int, address: bytes, port: int) -> None:
        borrowed = self._borrow(notice)
        sock = borrowed or Socket(family, _STREAM)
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
                    _disconnect(sock)
                elif not borrowed:
                    self._put_in_place(notice, sock)
            except (OSError, ValueError) as error:
                debug.passed_over(error)
                code = code or errno.EIO
            sock.close()
            notice.reply(code)

        self._waiting += 1
        self._watch(sock.fileno(), on_verdict)

    def _connect_to_gateway(self, sock: Socket, request: bytes) -> None:
        if not self._armed:  # only now, so that init does not inherit it
            signal.signal(signal.SIGALRM, lambda number, frame: None)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
            self._armed = True
        family = struct.pack("H", sock.family)
        if sock.family == _INET:
            where = _SOCKADDR_IN.pack(family, self._port, _LOOPBACK)
        else:
            with suppress(OSError):  # it is connected already, as we are about to hear
                sock.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
            where = _SOCKADDR_IN6.pack(family, self._port, protocol.MAPPED + _LOOPBACK)
        # The program decides whether its socket blocks, so an alarm ends the wait. Python's connect would wait again.
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        try:
            call("connect", sock.fileno(), where, len(where))
        except OSError as error:
            if error.errno not in (errno.EINPROGRESS, errno.EINTR):
                raise
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        is_done = wire.is_ready(sock.fileno(), select.POLLOUT, _LONGEST_STALL)
        code = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR) if is_done else errno.ETIMEDOUT
        if code:
            _disconnect(sock)
            raise OSError(code, "")
        sock.send(request, _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL)

    def _put_in_place(self, notice: Notice, sock: Socket) -> None:
        fd = notice.integer(0)
        flags = int(proc_field(self._tree.read(f"{notice.thread}/fdinfo/{fd}"), b"flags"), 8)
        sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        sock.setblocking(not flags & os.O_NONBLOCK)
        notice.give(sock.fileno(), flags & os.O_CLOEXEC, fd)
