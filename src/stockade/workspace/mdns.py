"""A workspace's names in multicast DNS. They stand for loopback, where alone its dev servers are."""

from collections.abc import Iterator
from contextlib import contextmanager

from zeroconf import ServiceInfo, Zeroconf

_KIND = "_stockade._tcp.local."


@contextmanager
def published(name: str) -> Iterator[None]:
    with Zeroconf() as responder:
        hosts = f"{name}.sandbox.local.", f"{name}-sandbox.local."  # nss-mdns takes the second
        for number, host in enumerate(hosts):
            service = ServiceInfo(_KIND, f"{name}-{number}.{_KIND}", 0, server=host, parsed_addresses=["127.0.0.1"])
            responder.register_service(service, cooperating_responders=True)
        yield
