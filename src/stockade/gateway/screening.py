"""Holding one HTTP request to the rules that name a method or a path."""

from collections.abc import Iterable, Sequence

from stockade.gateway import actions, secrets, web
from stockade.gateway.config import Swap
from stockade.gateway.rules import Action, applying, denial
from stockade.plan.model import Denial
from stockade.policy.hosts import GRAPHQL, Pattern

_LONGEST_QUERY = 1 << 18


def _is_query(request: web.Head, action: Action, patterns: Iterable[Pattern]) -> bool:
    """Read the body, if a rule for GraphQL may depend on it."""
    (candidates,) = applying([each for each in patterns if GRAPHQL in each.methods], Action((GRAPHQL,), action.path))
    if action.methods != ("POST",) or b"?" in request.path or not candidates:
        return False
    from stockade.gateway import queries

    body = request.read_body(_LONGEST_QUERY)
    return body is not None and queries.only_reads(request.head.headers, body)


class Screened:
    """A request as narrow rules see it. It has no action if none of them can allow it."""

    def __init__(self, request: web.Head, port: int, patterns: Iterable[Pattern]) -> None:
        head, self._port = request.head, port
        self._headers, method = head.headers, head.method.decode()
        action, target = actions.of_request(method, request.path.decode(), head.headers)
        self.target = target.encode()
        self._disguise = actions.disguise(method, target, head.headers)
        if request.host is not None and web.authority(request.host).port not in (None, port):
            self._disguise = "another port in its Host"
        if method in (GRAPHQL, "CONNECT"):
            self._disguise = f"the method {method}"
        self.action = None if self._disguise else action
        if self.action and _is_query(request, action, patterns):
            self.action = action._replace(methods=(GRAPHQL,))

    def denial(self, name: str, withheld: Sequence[Swap]) -> Denial:
        """`withheld` are the secrets that a grant of the request would not add to it."""
        if not self.action:
            whole = denial(name, self._port)
            return whole._replace(target=f"{whole.target} for a request with {self._disguise}")
        held = (swap.name for swap in withheld if any(secrets.fill(n, v, [swap]) != v for n, v in self._headers))
        remark = "".join(f" ({each} is not for this request, even if it is allowed)" for each in held)
        return actions.denial(name, self._port, self.action, remark)
