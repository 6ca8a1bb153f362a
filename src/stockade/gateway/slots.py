"""How many connections a listener has open, and to which hosts.

A host may hold as many as are still free. So one gets half of them at most, the next half of the rest, and so on.
"""

import errno
import threading
import time
from collections import Counter

from stockade.gateway.link import Link

MOST = 4096
_REST = 0.1  # seconds after a search in vain, so that one host's retries do not hold up the others
Host = tuple[str, int] | None


class Slots:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hosts: dict[Link, Host] = {}  # the oldest first
        self._counts = Counter[Host]()
        self._evicted: set[Link] = set()  # they have no slot, and their threads are about to end
        self._next_search = 0.0

    def take(self, link: Link, host: Host) -> None:
        """Give the link a slot for this host, in place of its last. Without room, an abandoned link makes way."""
        with self._lock:
            if link.evicted:
                return
            while self._counts[host] >= self._free_for(link):
                if not (left := self._abandoned(self._counts[host], link)):
                    raise OSError(errno.ECONNREFUSED, "too many connections to it are open")
                self._drop(left)
                self._evicted.add(left)
                left.evicted = True
            self._drop(link)
            self._hosts[link] = host
            self._counts[host] += 1

    def _free_for(self, link: Link) -> int:
        free = MOST - len(self._hosts)
        return free + 1 if link in self._hosts else free

    def _abandoned(self, least: int, asking: Link) -> Link | None:
        """Find the oldest abandoned link among the hosts that hold at least so many."""
        if len(self._evicted) >= MOST or time.monotonic() < self._next_search:
            return None
        for link, host in self._hosts.items():
            if self._counts[host] >= least and link is not asking and link.abandoned():
                return link
        self._next_search = time.monotonic() + _REST
        return None

    def release(self, link: Link) -> None:
        with self._lock:
            self._drop(link)
            self._evicted.discard(link)

    def _drop(self, link: Link) -> None:
        if link in self._hosts:
            host = self._hosts.pop(link)
            self._counts[host] -= 1
            if not self._counts[host]:
                del self._counts[host]
