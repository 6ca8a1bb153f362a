"""The gateway's process: a thread for each listener, and one for each connection."""

import errno
import hmac
import os
import resource
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv6Address
from typing import NoReturn

from stockade.gateway import addresses, config, dial, protocol, relay
from stockade.gateway.connection import Connection
from stockade.gateway.holders import Holders
from stockade.gateway.link import Link
from stockade.gateway.relay import Stream
from stockade.gateway.shared import Shared
from stockade.gateway.slots import Slots
from stockade.system import messages
from stockade.util import debug
from stockade.util.debug import suppress

_REQUEST_TIMEOUT = 5  # seconds


def _in_thread(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()


class Server:
    def __init__(self, settings: config.Config) -> None:
        self._caller = socket.socket(fileno=config.CALLER)
        self._shared = Shared(settings, self._caller)
        self._published: dict[int, list[socket.socket]] = {}
        self._inward_links: dict[Link, int] = {}
        self._channel = socket.socket(fileno=config.CHANNEL)
        self._channel_lock, self._links_lock = threading.Lock(), threading.Lock()

    def _accept(self, listener: socket.socket, holders: Holders, serve: Callable[[Link, Slots], None]) -> None:
        slots = Slots()

        def handle(link: Link) -> None:
            # No connection's failure, of whatever kind, is any other's concern.
            with suppress(Exception), ExitStack() as stack:
                stack.callback(slots.release, link)
                dial.tune(stack.enter_context(link.client.sock))
                stack.callback(link.close)
                stack.callback(self._shared.release, link)
                serve(link, slots)

        listener.setblocking(True)
        while True:
            try:
                sock, client = listener.accept()
            except OSError as error:
                if error.errno == errno.EINVAL:  # its port is published no more
                    return listener.close()
                debug.passed_over(error)  # out of descriptors, until a connection ends
                time.sleep(0.05)
                continue
            link = Link(sock, holders.of(sock, client))
            try:
                slots.take(link, None)
                _in_thread(partial(handle, link))
            except (ConnectionRefusedError, RuntimeError) as error:  # out of slots, or of threads
                debug.passed_over(error)
                slots.release(link)
                link.fail()
                sock.close()

    def _outward(self, key: bytes, link: Link, slots: Slots) -> None:
        sock = link.client.sock
        sock.settimeout(_REQUEST_TIMEOUT)
        given, address, port = protocol.REQUEST.unpack(sock.recv(protocol.REQUEST.size))  # it is sent in one piece
        if hmac.compare_digest(given, key):
            Connection(self._shared, link, slots).run(addresses.plain(IPv6Address(address)), port)
        else:
            debug.log("dropped a connection that lacks the key")

    def _inward(self, port: int, link: Link, _: Slots) -> None:
        debug.log(f"a connection to the published port {port}")
        with self._links_lock:
            if port not in self._published:
                return link.fail()
            self._inward_links[link] = port
        try:
            self._relay_inward(port, link)
        finally:
            with self._links_lock:
                del self._inward_links[link]

    def _relay_inward(self, port: int, link: Link) -> None:
        with suppress(OSError):
            for address in dial.LOOPBACKS:
                with self._channel_lock:
                    self._channel.send(bytes([dial.family(address)]))
                    fds = socket.recv_fds(self._channel, 1, 1)[1]
                for fd in fds:
                    inner = link.attach(dial.tune(socket.socket(fileno=fd)))
                    if not inner.sock.connect_ex((str(address), port)):
                        return relay.both_ways(Stream(link, link.client), Stream(link, inner))
                    link.detach()
        link.fail()

    def _publish(self, port: int, fds: list[int]) -> None:
        self._published[port] = [socket.socket(fileno=fd) for fd in fds]
        for listener in self._published[port]:
            _in_thread(partial(self._accept, listener, Holders.here(), partial(self._inward, port)))

    def _publish_only(self, ports: tuple[int, ...]) -> None:
        with self._links_lock:
            for port in self._published.keys() - set(ports):
                for listener in self._published.pop(port):
                    listener.shutdown(socket.SHUT_RD)
            for link, port in self._inward_links.items():
                if port not in ports:
                    link.cut()

    def _hear_caller(self) -> None:
        message, fds = messages.receive(self._caller)
        if isinstance(message, config.Publish):
            self._publish(message.port, fds)
        elif isinstance(message, config.NewRules):
            self._shared.change(message.rules)
            self._publish_only(message.published)
            os.close(fds[0])
        else:
            self._shared.questions.take(message)

    def serve(self) -> None:
        """Serve until the backend closes the channel."""
        key, fds, _, _ = socket.recv_fds(self._channel, protocol.KEY_SIZE, 16)
        listener, *others = (socket.socket(fileno=fd) for fd in fds)
        diag = next((sock for sock in others if sock.family == socket.AF_NETLINK), None)
        _in_thread(partial(self._accept, listener, Holders(diag), partial(self._outward, key)))
        for sock in others:
            if sock is not diag:
                _in_thread(partial(self._shared.names.serve_datagrams, sock))
        with suppress(BrokenPipeError), open(config.READY, "wb") as ready:
            ready.write(self._shared.authority.certificate if self._shared.authority else b"")
        debug.log("listening")
        events = select.poll()
        events.register(self._channel, select.POLLHUP)
        events.register(self._caller, select.POLLIN)
        with suppress(EOFError):
            while config.CHANNEL not in dict(events.poll()):
                self._hear_caller()


def start(settings: config.Config) -> NoReturn:
    try:
        debug.become("gateway", 2)
        os.closerange(config.CALLER + 1, 1024)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the secrets
        threading.stack_size(1 << 19)
        Server(settings).serve()
        os._exit(0)
    except Exception as error:
        debug.passed_over(error)
    finally:
        os._exit(1)
