"""The sockets of the landlock tier, which is on the machine's network.

The supervisor makes each one, and so knows the sandbox's own listeners from all others. A TCP socket is tied to
the loopback device, so that no other machine reaches it, whatever address it listens on. Only a capability unties it.
"""

import _socket

from stockade.backends.linux.supervisor import listeners
from stockade.backends.linux.supervisor.notify import Notice
from stockade.backends.linux.wire import Socket
from stockade.system import kernel
from stockade.util.debug import suppress

_MOST_COOKIES = 1 << 14


class OwnSockets:
    def __init__(self) -> None:
        self._cookies: dict[bytes, None] = {}  # the oldest first

    def make(self, family: int, kind: int = _socket.SOCK_STREAM) -> Socket:
        sock = Socket(family, kind)
        try:
            if family != _socket.AF_UNIX:
                sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
            self._cookies[sock.getsockopt(_socket.SOL_SOCKET, kernel.SO_COOKIE, 8)] = None
            if len(self._cookies) > _MOST_COOKIES:
                self._forget_old()
        except OSError:
            sock.close()
            raise
        return sock

    def _forget_old(self) -> None:
        listening = set()
        for find in listeners.tcp, listeners.unix:
            with suppress(OSError):
                listening |= {each.cookie for each in find()}
        kept = [*(each for each in self._cookies if each in listening), *list(self._cookies)[-_MOST_COOKIES // 4 :]]
        self._cookies = dict.fromkeys(kept[-_MOST_COOKIES // 2 :])

    def give(self, notice: Notice, family: int, kind: int) -> None:
        """Answer a call of `socket`, whose flags apply."""
        flags = notice.integer(1)
        sock = self.make(family, kind | flags & _socket.SOCK_NONBLOCK)
        try:
            notice.reply(0, notice.give(sock.fileno(), flags & _socket.SOCK_CLOEXEC))
        finally:
            sock.close()

    def serves_port(self, destination: bytes, port: int) -> bool:
        """Say whether the sandbox listens on the port, and nobody else would get a connection to that address."""
        found = listeners.tcp(port)
        others = [each.address for each in found if each.cookie not in self._cookies]
        return len(others) < len(found) and {destination, *listeners.ANY}.isdisjoint(others)

    def serves_unix(self, name: bytes) -> bool:
        cookies = {each.cookie for each in listeners.unix() if each.address == name}
        return bool(cookies) and cookies <= self._cookies.keys()
