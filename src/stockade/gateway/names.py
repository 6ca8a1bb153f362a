"""DNS for the sandbox. Nothing is looked up: each name gets a made-up address, which names it again when dialled."""

import socket
import threading
from collections.abc import Callable
from ipaddress import IPv4Address, ip_network
from pathlib import Path

from stockade.gateway.addresses import Address
from stockade.policy.hosts import canonical
from stockade.util.debug import suppress

POOL = ip_network("198.18.0.0/15")  # set aside for benchmarks, and not routed
_FIRST = POOL[256]
_MOST = 65536  # then the oldest address is used again


def _lines(path: str) -> list[list[str]]:
    with suppress(OSError):
        rows = (line.partition("#")[0].split() for line in Path(path).read_text("latin-1").splitlines())
        return [words for words in rows if words]
    return []


def in_hosts_file(address: Address) -> list[str]:
    """List the address's names in /etc/hosts. A program that finds one there asks no DNS, and dials the address."""
    names: list[str] = []
    for first, *aliases in _lines("/etc/hosts"):
        with suppress(ValueError):
            if canonical(first) == str(address):
                names += map(canonical, aliases)
    return names


class Names:
    def __init__(self, listed: Callable[[str], bool]) -> None:
        self._listed = listed
        self._lock = threading.Lock()
        self._slots: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._count = 0
        settings = _lines("/etc/resolv.conf")
        searches_first = any(w.startswith("ndots:") and w[6:] not in ("0", "1") for words in settings for w in words)
        self._search = [
            d.lower().strip(".") for key, *rest in settings if key == "search" and searches_first for d in rest
        ]

    def name_of(self, address: Address) -> str | None:
        return self._names.get(int(address) - int(_FIRST))

    def _address_of(self, name: str) -> IPv4Address:
        with self._lock:
            if name not in self._slots:
                slot, self._count = self._count % _MOST, self._count + 1
                self._slots.pop(self._names.get(slot, ""), None)
                self._slots[name], self._names[slot] = slot, name
            return IPv4Address(int(_FIRST) + self._slots[name])

    def _exists(self, name: str) -> bool:
        """Deny a name that is only a guess: resolvers other than glibc may try a search domain first."""
        guessed = any(name.endswith(f".{domain}") and "." in name[: -len(domain) - 1] for domain in self._search)
        return not guessed or self._listed(name)

    def answer(self, data: bytes, by_udp: bool) -> bytes:
        """Answer one query. Raises ValueError if `data` is no query."""
        import dns.exception
        import dns.message
        import dns.rcode
        import dns.rdatatype
        import dns.rrset

        try:
            query = dns.message.from_wire(data, question_only=True)
            reply = dns.message.make_response(query, recursion_available=True)
        except dns.exception.DNSException as error:
            raise ValueError(error) from None
        (question,) = query.question
        try:
            name = canonical(question.name.to_text())
        except ValueError:
            name = ""
        if not name or (by_udp and not self._exists(name)):
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            reply.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", str(self._address_of(name))))
        return reply.to_wire()

    def serve_datagrams(self, sock: socket.socket) -> None:
        while True:
            with suppress(ValueError, OSError):
                data, sender = sock.recvfrom(4096)
                sock.sendto(self.answer(data, by_udp=True), sender)

    def serve_stream(self, sock: socket.socket) -> None:
        with sock.makefile("rb") as stream:
            while size := int.from_bytes(stream.read(2)):
                reply = self.answer(stream.read(size), by_udp=False)
                sock.sendall(len(reply).to_bytes(2) + reply)
