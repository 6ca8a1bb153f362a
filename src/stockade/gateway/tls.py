"""A Stream that speaks TLS. It works on buffers, since the ClientHello has been read from the socket already."""

import ssl
import time
from contextlib import suppress  # not the one that logs: here an error is the usual answer

from stockade.gateway.relay import Stream, wait
from stockade.util import debug


class TlsStream(Stream):
    tls = True

    def __init__(self, plain: Stream, context: ssl.SSLContext, server: str | None, timeout: float) -> None:
        """Shake hands: as the client of `server`, or with none as the server."""
        super().__init__(plain.link, plain.peer)
        self._plain = plain
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server is None, server_hostname=server)
        self._closed = False
        deadline = time.monotonic() + timeout
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self.send_all(b"", timeout)
                wait([plain], [], timeout)
                if self._feed() == b"" or time.monotonic() > deadline:
                    raise ConnectionError("the TLS handshake was not completed") from None
        self.send_all(b"", timeout)
        self.is_http2 = self._tls.selected_alpn_protocol() == "h2"
        self.unread = self._decrypt()  # poll cannot see what came in with the handshake

    def _feed(self) -> bytes | None:
        if data := self._plain.receive():
            self._incoming.write(data)
        return data

    def _decrypt(self) -> bytes:
        pieces = []
        with suppress(ssl.SSLWantReadError):
            with suppress(ssl.SSLZeroReturnError):  # the end, once we have finished too
                while piece := self._tls.read(1 << 16):
                    pieces.append(piece)
            self._closed = self.peer.finished = True
        return b"".join(pieces)

    def receive(self) -> bytes | None:
        data, self.unread = self.unread, b""
        if not data and not self._closed:
            self._closed = self._feed() == b""
            data = self._decrypt()
        return data or (b"" if self._closed else None)

    def send(self, data: bytes = b"") -> bool:
        if data:
            self._tls.write(data)
        return super().send(self._outgoing.read())

    def finish(self) -> None:
        with suppress(OSError):
            self._tls.unwrap()
        with debug.suppress(OSError):
            self.send()
