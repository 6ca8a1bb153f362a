"""What a gateway is started with. It holds the secrets, so it goes by a private descriptor and is never shown."""

from typing import NamedTuple

from stockade.gateway.rules import Rules
from stockade.policy.hosts import Pattern


class Swap(NamedTuple):
    placeholder: bytes
    value: bytes
    hosts: tuple[Pattern, ...]


class Config(NamedTuple):
    rules: Rules
    swaps: tuple[Swap, ...]
    published: tuple[int, ...]  # the port of each listener that is passed along
    remembered: str | None  # the file of `policy allow`, whose hosts apply at once
    private_loopback: bool  # a refused connection to localhost may then be meant for a server inside
    seed: str = ""  # of the authority's key, for a workspace: its programs outlast a gateway


# The gateway's descriptors. The published listeners follow.
CHANNEL, DENIALS, READY, PUBLISHED = 3, 4, 5, 6
