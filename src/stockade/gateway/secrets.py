"""Putting real values in place of placeholders. Pure."""

import base64
from collections.abc import Iterable
from fnmatch import fnmatchcase

from stockade.gateway.config import Swap
from stockade.gateway.rules import Action, applying, matches
from stockade.util.debug import suppress


def for_host(swaps: Iterable[Swap], name: str, port: int, tls: bool) -> list[Swap]:
    """Pick a host's secrets, each with its rules for that host.

    In the clear one goes only to a port that its rule names, or http:// would expose it.
    """
    found = []
    for swap in swaps:
        if hosts := [
            each for each in swap.hosts if matches(each, name, port) and (tls or each.port not in (None, 443))
        ]:
            found.append(swap._replace(hosts=tuple(hosts)))
    return found


def for_action(swaps: Iterable[Swap], action: Action | None) -> list[Swap]:
    """Pick among a host's secrets those that go with this request."""
    return [swap for swap in swaps if all(applying(swap.hosts, action))]


def _replace(text: bytes, swaps: Iterable[Swap]) -> bytes:
    for swap in swaps:
        text = text.replace(swap.placeholder, swap.value)
    return text


def fill(name: bytes, value: bytes, swaps: Iterable[Swap]) -> bytes:
    """Put the real values into one header's value."""
    header = name.decode("latin-1").lower()
    swaps = [swap for swap in swaps if not swap.headers or any(fnmatchcase(header, each) for each in swap.headers)]
    if header == "authorization" and value[:6].lower() == b"basic ":  # as git sends a token
        with suppress(ValueError):
            login = base64.b64decode(value[6:], validate=True)
            if (filled := _replace(login, swaps)) != login:
                return value[:6] + base64.b64encode(filled)
    return _replace(value, swaps)
