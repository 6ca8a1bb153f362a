"""What the policy lets a sandbox reach. Pure. Every name here has been through `hosts.canonical`."""

from collections.abc import Iterable
from typing import NamedTuple

from stockade.gateway import addresses
from stockade.gateway.addresses import AddressClass
from stockade.plan.model import NO_FLAG, Denial, Flag
from stockade.policy.hosts import GRAPHQL, Pattern, parse_rule
from stockade.policy.model import Settings

WEB_PORTS = (80, 443)
_INCLUDED_IN = {"HEAD": "GET", GRAPHQL: "POST"}


class Action(NamedTuple):
    """An HTTP request, as a narrow rule sees it."""

    methods: tuple[str, ...]  # each must be allowed
    path: str | None  # as `urlpaths.spelled` gives it; None if servers differ on what it means


def matches_name(pattern: Pattern, name: str) -> bool:
    return name.endswith(f".{pattern.name}") if pattern.wildcard else name == pattern.name


def matches(pattern: Pattern, name: str, port: int) -> bool:
    return matches_name(pattern, name) and (port == pattern.port if pattern.port else port in WEB_PORTS)


def _allows(pattern: Pattern, method: str, path: str | None) -> bool:
    if pattern.methods and method not in pattern.methods and _INCLUDED_IN.get(method) not in pattern.methods:
        return False
    if pattern.path in ("", "/*"):
        return True
    from stockade.policy import urlpaths

    return path is not None and urlpaths.matches(pattern.path, path)


def applying(patterns: Iterable[Pattern], action: Action | None) -> list[tuple[Pattern, ...]]:
    """For each of the action's methods, the patterns that allow it. With no action, those for a whole host."""
    if not action:
        return [tuple(each for each in patterns if not each.is_narrow)]
    return [tuple(each for each in patterns if _allows(each, method, action.path)) for method in action.methods]


def is_localhost(name: str) -> bool:
    return name == "localhost" or name.endswith(".localhost")


class Rules(NamedTuple):
    classes: frozenset[AddressClass] = frozenset()
    hosts: tuple[Pattern, ...] = ()
    host_ports: frozenset[int] = frozenset()

    def listing(self, name: str, port: int) -> list[Pattern]:
        return [pattern for pattern in self.hosts if matches(pattern, name, port)]

    @property
    def looks_up_all(self) -> bool:
        """Whether any name could be allowed, since its address decides."""
        return bool(self.classes & {AddressClass.NETWORK, AddressClass.LAN})

    def may_look_up(self, name: str, port: int) -> bool:
        """Say whether the name could be allowed. No other is looked up, since that carries it out."""
        return self.looks_up_all or bool(self.listing(name, port))

    def permits(self, name: str, port: int, kind: AddressClass | None) -> bool:
        """Say whether `name` may be reached at an address of this class, if only for some requests."""
        if kind is None:
            return False
        if kind in self.classes:
            return True
        if kind is AddressClass.LOCALHOST and port in self.host_ports and (is_localhost(name) or addresses.parse(name)):
            return True
        # Whoever owns a name under a wildcard chooses its address, so that may not lead inward.
        return any(kind is AddressClass.NETWORK or not pattern.wildcard for pattern in self.listing(name, port))

    def permits_action(self, name: str, port: int, kind: AddressClass | None, action: Action | None) -> bool:
        """Say whether this may be done there. With no action, whether anything may."""
        choices = applying(self.listing(name, port), action)
        return all(self._replace(hosts=hosts).permits(name, port, kind) for hosts in choices)


def of_policy(settings: Settings) -> Rules:
    classes = frozenset(kind for kind in AddressClass if getattr(settings, kind))
    return Rules(classes, tuple(map(parse_rule, settings.allowed_hosts)), frozenset(settings.host_ports))


def denial(name: str, port: int, kinds: Iterable[AddressClass | None] = (AddressClass.NETWORK,)) -> Denial:
    """Describe a refusal and the flag that lifts it. `kinds` are the classes of the name's addresses, if known."""
    address = addresses.parse(name)
    if not any(kinds):
        flag = NO_FLAG
    elif is_localhost(name) or (address and (address.is_loopback or address.is_unspecified)):
        flag = Flag("host-port", str(port))
    else:
        flag = Flag("host", str(Pattern(name, port=None if port in WEB_PORTS else port)))
    return Denial("connect", str(Pattern(name, port=port)), flag)
