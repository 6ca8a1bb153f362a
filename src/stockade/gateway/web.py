"""HTTP/1, one request at a time, so that each can be checked. Bodies stream in both directions at once."""

import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from stockade.core.plan import Denial
from stockade.core.record import Record
from stockade.gateway import relay, secrets
from stockade.gateway.config import Swap
from stockade.gateway.dial import PATIENCE, Refused
from stockade.gateway.relay import End
from stockade.policy.hosts import Pattern, parse_pattern

_MAX_HEAD = 1 << 16
_IDLE = 120  # seconds between two requests
_SILENCE = 3600  # seconds within one
_BULK = 4 << 20  # a longer body is passed on unparsed


class Target(Record):
    """Where a request goes."""

    name: str
    port: int
    server: End
    swaps: list[Swap]
    proxy_headers: tuple[tuple[bytes, bytes], ...] | None = None  # if the server is the user's proxy


def authority(text: bytes) -> Pattern:
    try:
        if not (host := parse_pattern(text.decode("latin-1"))).wildcard:
            return host
    except ValueError:
        pass
    raise Refused(Denial("connect", f"{text[:255].decode('latin-1')} (not a valid host)", ""))


class Request:
    """A request's head, with its body still to come."""

    def __init__(self, client: End, http: h11.Connection, head: h11.Request) -> None:
        self.client, self.http, self.head = client, http, head
        self.host = next((value for name, value in head.headers if name == b"host"), None)
        self.url: Pattern | None = None  # the host in the request line, as a proxy is asked
        self.path = head.target
        if head.method == b"CONNECT":
            self.url = authority(head.target)
        elif head.target[:7].lower() == b"http://":
            rest = head.target[7:]
            host = rest.partition(b"/")[0].partition(b"?")[0]
            self.url, self.path = authority(host), b"/" + rest[len(host) :].removeprefix(b"/")
        elif not head.target.startswith(b"/") and head.target != b"*":
            raise h11.RemoteProtocolError("the target must be a path, or an http:// URL")

    def names(self) -> set[str]:
        """Every name by which it asks for a server."""
        return {host.name for host in (self.url, self.host is not None and authority(self.host)) if host}


def _next(http: h11.Connection, end: End) -> h11.Event | None:
    while (event := http.next_event()) is h11.NEED_DATA:
        if (data := end.receive()) is None:
            return None
        http.receive_data(data)
    return event if isinstance(event, h11.Event) else None


def next_request(client: End, server: End | None) -> Request | None:
    """None if the client has finished, or `server`, which is idle, has closed."""
    http = h11.Connection(h11.SERVER, _MAX_HEAD)
    while client not in relay.wait([client, *filter(None, [server])], [], _IDLE):
        if server and server.receive() is not None:
            return None
    deadline = time.monotonic() + PATIENCE
    while not (event := _next(http, client)):
        relay.wait([client], [], max(deadline - time.monotonic(), 0.001))
        if time.monotonic() > deadline:
            raise TimeoutError
    return Request(client, http, event) if isinstance(event, h11.Request) else None


def answer(client: End, status: int, text: str) -> None:
    """Our own last word on a connection."""
    body = f"stockade: {text}\n".encode()
    headers = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),
    ]
    head = h11.Connection(h11.SERVER).send(
        h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
    )
    deadline = time.monotonic() + 1
    with suppress(OSError):
        client.send_all(head + body, PATIENCE)
        client.finish()
        # Closing on unread data would reset the connection, and could lose the answer.
        while time.monotonic() < deadline and relay.wait([client], [], 0.1) and client.receive() != b"":
            pass


def _outgoing(request: Request, target: Target) -> h11.Request:
    head = request.head
    if head.method == b"CONNECT" or (
        head.method.upper() in (b"TRACE", b"TRACK") and (target.swaps or target.proxy_headers)
    ):
        raise h11.RemoteProtocolError("this method is not passed on", 405)  # TRACE would send the secret back
    host = str(Pattern(target.name, port=None if target.port == 80 else target.port)).encode()
    names = {name: value.lower() for name, value in head.headers}
    dropped = {b"proxy-authorization", b"proxy-connection"}
    if b"transfer-encoding" in names:  # with both, a server might find a second request in the body
        dropped.add(b"content-length")
    if names.get(b"upgrade") != b"websocket":  # h2c could then ask for any name
        dropped |= {b"upgrade", b"http2-settings"}
    headers = [(n, secrets.fill(n, v, target.swaps)) for n, v in head.headers.raw_items() if n.lower() not in dropped]
    headers += [(b"Host", host)] * (request.host is None) + list(target.proxy_headers or ())
    path = request.path if target.proxy_headers is None else b"http://" + host + request.path
    return h11.Request(method=head.method, target=path, headers=headers)


def _unread(http: h11.Connection, end: End) -> End:
    end.unread = http.trailing_data[0] + end.unread
    return end


def forward(request: Request, target: Target, on_answer: Callable[[], None]) -> bool:
    """Pass on one request and its response. Says whether both connections can take another."""
    client, server, near, far = request.client, target.server, request.http, h11.Connection(h11.CLIENT, _MAX_HEAD)
    server.send(far.send(_outgoing(request, target)))
    sending = True
    while far.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
        moved = False
        try:
            if sending and server.send() and near.their_state is h11.SEND_BODY and (event := _next(near, client)):
                server.send(far.send(event) or b"")
                moved = True
        except (BrokenPipeError, ConnectionResetError):  # it may have answered without waiting for the rest
            sending, server.unsent = False, b""
        if client.send() and (event := _next(far, server)):
            if isinstance(event, h11.Response):
                if event.status_code == 407 and target.proxy_headers is not None:
                    raise ConnectionError("your proxy answered 407")
                size = int(dict(event.headers).get(b"content-length", 0))
                plain = event.status_code in (200, 206) and b"transfer-encoding" not in dict(event.headers)
                if size > _BULK and plain and request.head.method == b"GET" and near.their_state is not h11.SEND_BODY:
                    kept = [(name, value) for name, value in event.headers.raw_items() if name.lower() != b"connection"]
                    last = h11.Response(
                        status_code=event.status_code, headers=[*kept, (b"Connection", b"close")], reason=event.reason
                    )
                    on_answer()
                    client.send(near.send(last))
                    relay.one_way(_unread(far, server), client, size)
                    return False
            if isinstance(event, h11.Response | h11.InformationalResponse):  # h11 sends no other version
                event = type(event)(status_code=event.status_code, headers=event.headers, reason=event.reason)
            on_answer()
            client.send(near.send(event) or b"")
        elif not moved:
            uploading = sending and near.their_state is h11.SEND_BODY and not server.unsent
            reading = [client] * uploading + [server] * (not client.unsent)
            relay.wait(reading, [end for end in (client, server) if end.unsent], _SILENCE)
    client.send_all(b"", _SILENCE)
    if far.their_state is h11.SWITCHED_PROTOCOL:
        relay.both_ways(_unread(near, client), _unread(far, server))
    _unread(near, client)
    states = {near.our_state, near.their_state, far.our_state, far.their_state}
    return states == {h11.DONE} and not (server.unsent or far.trailing_data[0])
