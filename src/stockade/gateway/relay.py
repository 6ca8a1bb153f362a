"""Moving bytes between two sockets in one thread. Nothing is read from one side until the other has taken the last."""

import fcntl
import os
import select
import socket
from contextlib import suppress

_CHUNK = 1 << 16
_PIPE_SIZE = 1 << 20
_HALF_OPEN = 3600  # seconds of silence after one side has finished


class End:
    """A socket that never blocks. `unread` is what has come in already, and is returned first."""

    tls = False

    def __init__(self, sock: socket.socket, unread: bytes = b"") -> None:
        sock.setblocking(False)
        self.sock, self.unread = sock, unread
        self.unsent = b""

    def receive(self) -> bytes | None:
        """None if nothing has come yet; no bytes at the end."""
        data, self.unread = self.unread, b""
        try:
            return data or self.sock.recv(_CHUNK)
        except BlockingIOError:
            return None

    def send(self, data: bytes = b"") -> bool:
        """Says whether everything has gone out."""
        self.unsent += data
        with suppress(BlockingIOError):
            while self.unsent:
                self.unsent = self.unsent[self.sock.send(self.unsent) :]
        return not self.unsent

    def finish(self) -> None:
        """Say that this is the end of the data, and not a cut. Closing a plain socket does."""

    def send_all(self, data: bytes, timeout: float) -> None:
        while not self.send(data):
            data = b""
            wait([], [self], timeout)


def wait(reading: list[End], writing: list[End], timeout: float | None) -> list[End]:
    """Returns those that are ready. Raises TimeoutError."""
    poll = select.poll()
    for end in {*reading, *writing}:
        poll.register(end.sock, select.POLLIN * (end in reading) | select.POLLOUT * (end in writing))
    held = [end for end in reading if end.unread]
    ready = dict(poll.poll(0 if held else timeout and timeout * 1000))
    if not ready and not held:
        raise TimeoutError
    return held + [end for end in (*reading, *writing) if end.sock.fileno() in ready]


class _Flow:
    """One direction. Bulk between plain sockets goes through a pipe, without being copied here."""

    def __init__(self, source: End, sink: End, left: int | None) -> None:
        self.source, self.sink, self.left = source, sink, left
        self.pipe: tuple[int, int] | None = None
        self.in_pipe = 0
        self.ended = left == 0

    @property
    def full(self) -> bool:
        return bool(self.in_pipe or self.sink.unsent)

    def step(self) -> None:
        with suppress(BlockingIOError):
            if not self.full and not self.ended:
                self._fill()
            if self.sink.send() and self.pipe and self.in_pipe:
                self.in_pipe -= os.splice(self.pipe[0], self.sink.sock.fileno(), self.in_pipe)

    def _fill(self) -> None:
        if self.pipe:
            size = self.in_pipe = os.splice(
                self.source.sock.fileno(), self.pipe[1], min(self.left or _PIPE_SIZE, _PIPE_SIZE)
            )
        elif (data := self.source.receive()) is None:
            return
        else:
            size = len(data := data[: self.left])
            self.sink.send(data)
            if size >= _CHUNK // 2 and not (self.source.tls or self.sink.tls):
                with suppress(OSError):  # over a limit on descriptors or pipes: go on as we are
                    self.pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
                    fcntl.fcntl(self.pipe[1], fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self.left = self.left and self.left - size
        self.ended = not size or self.left == 0
        if not size and not self.sink.tls:
            with suppress(OSError):  # it has closed altogether, and what it sent may still be waiting
                self.sink.sock.shutdown(socket.SHUT_WR)

    def drop_pipe(self) -> None:
        for fd in self.pipe or ():
            os.close(fd)
        self.pipe = None


def _pump(*flows: _Flow) -> None:
    try:
        while active := [flow for flow in flows if flow.full or not flow.ended]:
            if len(active) < len(flows) and (active[0].source.tls or active[0].sink.tls):
                return  # TLS is not left half open
            idle_pipes = [flow for flow in flows if flow.pipe and not flow.full]
            try:
                reading, writing = [f.source for f in active if not f.full], [f.sink for f in active if f.full]
                ready = wait(reading, writing, 1 if idle_pipes else None if len(active) == len(flows) else _HALF_OPEN)
            except TimeoutError:
                if not idle_pipes:
                    raise
                for flow in idle_pipes:
                    flow.drop_pipe()
                continue
            for flow in active:
                if (flow.sink if flow.full else flow.source) in ready:
                    try:
                        flow.step()
                    except BrokenPipeError:  # that side reads no more, but its answer may still be on the way
                        flow.drop_pipe()
                        flow.ended, flow.in_pipe, flow.sink.unsent = True, 0, b""
    finally:
        for flow in flows:
            flow.drop_pipe()


def both_ways(a: End, b: End) -> None:
    """Until both sides have finished."""
    _pump(_Flow(a, b, None), _Flow(b, a, None))


def one_way(source: End, sink: End, size: int) -> None:
    _pump(_Flow(source, sink, size))
