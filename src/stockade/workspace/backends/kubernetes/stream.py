"""A command in a Pod, with its standard input and output as a socket."""

import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

from stockade.util.debug import suppress

_STDIN, _STDOUT = b"\0", b"\1"
_BINARY, _CLOSE = 2, 8  # kinds of websocket frame
_STALLED = 180  # seconds


def _pump(websocket: Any, ours: socket.socket, log: Callable[[bytes], object]) -> None:
    """Relay both ways in one thread, as a TLS connection needs. ssh and sshd always read, so neither way blocks."""
    from websocket import WebSocketException

    wire, waiting = websocket.sock, select.poll()
    with ours, closing(wire), suppress(OSError, WebSocketException):
        wire.settimeout(_STALLED)
        waiting.register(ours, select.POLLIN)
        waiting.register(wire, select.POLLIN)
        while True:
            decrypted = hasattr(wire, "pending") and wire.pending()
            ready = dict(waiting.poll(0 if decrypted else None))
            if ours.fileno() in ready:
                if not (data := ours.recv(1 << 16)):
                    return websocket.send_close()  # type: ignore[no-any-return]
                websocket.send_binary(_STDIN + data)
            if decrypted or wire.fileno() in ready:
                kind, data = websocket.recv_data(control_frame=True)
                if kind == _CLOSE:
                    return None
                if kind == _BINARY and data[1:]:
                    write = ours.sendall if data[:1] == _STDOUT else log
                    write(data[1:])


def as_socket(websocket: Any, log: str) -> socket.socket:
    """Wrap the stream in a socket, whose closing ends it. Its stderr and status are added to the file `log`."""

    def note(data: bytes) -> None:
        if b'"status":"Success"' not in data:
            with suppress(OSError), open(os.open(log, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(data.rstrip() + b"\n")

    ours, theirs = socket.socketpair()
    threading.Thread(target=_pump, args=(websocket, ours, note), daemon=True).start()
    return theirs
