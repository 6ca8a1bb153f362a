"""Whether an HTTP request may go over a connection, and with which secrets. The same for both versions of HTTP."""

from collections.abc import Iterable, Sequence

from stockade.gateway import dial, secrets, signatures, web
from stockade.gateway.config import Swap
from stockade.gateway.dial import Refused, Route
from stockade.gateway.link import Link
from stockade.gateway.screening import Screened
from stockade.gateway.shared import Shared
from stockade.plan.model import Denial


def misdirected(asked: str, route: Route) -> Refused:
    return Refused(Denial("connect", f"{asked} (over a connection to {route.name}:{route.port})"))


def as_alias(shared: Shared, link: Link, route: Route, name: str, stream: int = 0) -> Route:
    """Hold the connection, or one stream of it, to the rules of the name that it turns out to be for."""
    if name == route.name or not route.by_name:
        return route
    rules, route = shared.rules(), route._replace(name=name, action=None)
    route = route._replace(screened=not dial.allows(rules, route, None))
    shared.use(link, route, rules, stream)
    return route


class Admission:
    def __init__(self, shared: Shared, link: Link, route: Route, aliases: Iterable[str], tls: bool) -> None:
        """`aliases` are further allowed names that the program may have meant by the address that it dialled."""
        self._shared, self._link, self._route, self._tls = shared, link, route, tls
        self._names = {route.name, *aliases}

    def admit(self, request: web.Head) -> tuple[Route, list[Swap]]:
        """Return the route of the name that it asks for, and its secrets. Raises Refused."""
        route, swaps = self._route, []
        asked = request.names() or {route.name}
        other = asked - self._names
        if route.by_name and (other or len(asked) > 1):
            raise misdirected(min(other or asked - {route.name}), route)
        if len(asked) == 1 and not other:
            swaps = secrets.for_host(self._shared.config.swaps, min(asked), route.port, self._tls)
            route = as_alias(self._shared, self._link, route, min(asked), request.number)
        if route.screened or any(host.is_narrow for swap in swaps for host in swap.hosts):
            swaps = self._screen(request, route, swaps)
        return route, swaps

    def _screen(self, request: web.Head, route: Route, swaps: list[Swap]) -> list[Swap]:
        """Raise Refused unless the request is allowed, if need be by the user. Returns the secrets that go with it."""
        rules = self._shared.rules()
        patterns = [*rules.listing(route.name, route.port), *(host for swap in swaps for host in swap.hosts)]
        seen = Screened(request, route.port, patterns)
        kept = secrets.for_action(swaps, seen.action)
        if route.screened:
            if not dial.allows(rules, route, seen.action):
                refused = seen.denial(route.name, [swap for swap in swaps if swap not in kept])
                request.ask(self._shared.questions, refused)
                if not dial.allows(rules := self._shared.rules(), route, seen.action):
                    raise Refused(refused)
            in_use = route._replace(screened=bool(seen.action), action=seen.action)
            self._shared.use(self._link, in_use, rules, request.number)
        anywhere = seen.action and seen.action._replace(path=None)
        if (route.screened and not dial.allows(rules, route, anywhere)) or secrets.for_action(kept, anywhere) != kept:
            request.path = seen.target  # the path has decided, so the server gets the one that was matched
        return kept

    def answered(self, request: web.Head, swaps: Sequence[Swap], status: int) -> None:
        """Tell the user if the server's status may be due to a signature made with a placeholder."""
        if status in signatures.REJECTIONS and (names := signatures.spoilt_by(request, swaps)):
            self._shared.notify(signatures.explanation(min(request.names() or self._names), self._route.port, names))

    def release(self, stream: int) -> None:
        self._shared.release(self._link, stream)
