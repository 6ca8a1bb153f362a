"""Which of `network`, `lan` and `localhost` an address belongs to. Pure."""

from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address


class AddressClass(StrEnum):
    """Each value is the key of the policy that opens the class."""

    NETWORK = "network"
    LAN = "lan"
    LOCALHOST = "localhost"


# The first match decides. None: no policy reaches it.
_CLASSES = [
    (ip_network(block), kind)
    for kind, blocks in (
        # Link-local, and the clouds' metadata services that lie elsewhere.
        (None, "169.254.0.0/16 fe80::/10 fd00:ec2::/32 100.100.100.200/32 168.63.129.16/32 192.0.0.0/24"),
        (AddressClass.LOCALHOST, "127.0.0.0/8 0.0.0.0/32 ::1/128 ::/128"),
        (None, "0.0.0.0/8 224.0.0.0/3"),
        (AddressClass.LAN, "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7 fec0::/10"),
        (None, "2001::/32"),  # Teredo
        (AddressClass.NETWORK, "0.0.0.0/0 2000::/3"),
    )
    for block in blocks.split()
]
POOL = ip_network("198.18.0.0/15")  # of made-up addresses: it is set aside for benchmarks, and not routed
_NAT64 = ip_network("64:ff9b::/96")


def plain(address: Address) -> Address:
    return getattr(address, "ipv4_mapped", None) or address


def parse(name: str) -> Address | None:
    """Return the address that a name spells, if any. The name is from `hosts.canonical`, so it has one spelling."""
    try:
        return plain(ip_address(name))
    except ValueError:
        return None


def classify(address: Address) -> AddressClass | None:
    address = plain(address)
    if isinstance(address, IPv6Address):  # what a translator would pass on
        inner = IPv4Address(address.packed[12:]) if address in _NAT64 else address.sixtofour
        if inner:
            kind = classify(inner)
            return None if kind is AddressClass.LOCALHOST else kind
    return next((kind for block, kind in _CLASSES if address in block), None)
