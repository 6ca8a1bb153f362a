"""What a client's first bytes say: TLS and for which name, HTTP, or something else. Pure."""

import re
from enum import StrEnum
from typing import NamedTuple

MAX_SIZE = 1 << 16
_CHANGE_CIPHER_SPEC, _HANDSHAKE, _APPLICATION_DATA = 0x14, 0x16, 0x17  # types of record
_CLIENT_HELLO, _SERVER_NAME, _ALPN = 1, 0, 16
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# Looser than h11, so that a request which only a lenient server would take is refused, not passed as something else.
_START_OF_REQUEST = re.compile(rb"[-!#$%&'*+.^_`|~\w]*(\s[^\0]*)?")
_VERSION = re.compile(rb"\sHTTP/", re.IGNORECASE)


class Kind(StrEnum):
    TLS = "tls"
    HTTP = "http"
    HTTP2 = "http2"  # without TLS
    SSH = "ssh"
    OTHER = "other"
    SILENT = "silent"  # the client finished without a byte


class Sniffed(NamedTuple):
    kind: Kind
    name: str | None = None  # the server that TLS asks for
    protocols: tuple[str, ...] = ()  # that it offers


def _field(data: bytes, width: int) -> tuple[bytes, bytes]:
    """Split off a field that starts with its length."""
    end = width + int.from_bytes(data[:width])
    if len(data) < end:
        raise ValueError("a malformed ClientHello")
    return data[width:end], data[end:]


def _client_hello(hello: bytes) -> Sniffed:
    rest = hello[2 + 32 :]  # past the version and the random bytes
    for width in 1, 2, 1:  # session, ciphers, compression
        _, rest = _field(rest, width)
    extensions, rest = _field(rest, 2) if rest else (b"", b"")
    names, protocols = [], []
    while extensions:
        kind = int.from_bytes(extensions[:2])
        body, extensions = _field(extensions[2:], 2)
        entries, extra = _field(body, 2) if kind == _SERVER_NAME else (b"", b"")
        rest += extra
        while entries:
            name, entries = _field(entries[1:], 2)
            names.append(name.decode("latin-1"))
        offers = _field(body, 2)[0] if kind == _ALPN else b""
        while offers:
            offer, offers = _field(offers, 1)
            protocols.append(offer.decode("latin-1"))
    if rest or len(names) > 1:  # a server might read another name than we do
        raise ValueError("an ambiguous ClientHello")
    return Sniffed(Kind.TLS, names[0] if names else None, tuple(protocols))


def _tls(data: bytes) -> Sniffed | None:
    message = b""
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):  # it may span records
        if len(data) < 5 or len(data) < 5 + int.from_bytes(data[3:5]):
            return None
        kind = data[0]
        fragment, data = _field(data[3:], 2)
        message += fragment
        if kind != _HANDSHAKE or not fragment or message[0] != _CLIENT_HELLO:
            raise ValueError("a malformed ClientHello")
    return _client_hello(_field(message[1:], 3)[0])


def is_http2_greeting(data: bytes) -> bool:
    """Say whether a server's first bytes are a SETTINGS frame: type 4, with no flags and no stream."""
    return data[3:9] == b"\4\0\0\0\0\0"


def read(data: bytes) -> Sniffed | None:
    """Tell the protocol, or return None if it takes more bytes to tell. Raises ValueError for a bad ClientHello."""
    if len(data) > MAX_SIZE:
        raise ValueError("too many bytes to tell the protocol by")
    # Any TLS record counts, since some servers skip an alert that comes first.
    if _CHANGE_CIPHER_SPEC <= data[0] <= _APPLICATION_DATA and data[1:2] in (b"", b"\3"):
        return _tls(data)
    if PREFACE.startswith(data[: len(PREFACE)]):
        return Sniffed(Kind.HTTP2) if len(data) >= len(PREFACE) else None
    line, newline, _ = data.lstrip().partition(b"\n")
    if _VERSION.search(line):
        return Sniffed(Kind.HTTP)
    if newline:
        return Sniffed(Kind.SSH if data.startswith((b"SSH-2.0-", b"SSH-1.99-")) else Kind.OTHER)
    return None if _START_OF_REQUEST.fullmatch(line) else Sniffed(Kind.OTHER)
