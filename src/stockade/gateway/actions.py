"""What an HTTP request asks a server to do, and the rule that would allow just that. Pure."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from stockade.gateway.rules import WEB_PORTS, Action
from stockade.plan.model import Denial, Flag
from stockade.policy import urlpaths
from stockade.policy.hosts import METHODS, Pattern
from stockade.util import tokens

Headers = Iterable[tuple[bytes, bytes]]  # with their names in lower case

# With these, a server may act on another method, path or host than the request line's.
_OVERRIDES = (
    rb"(x-)?(http-)?method(-override)?|x-(original|rewrite|override|forwarded)-(method|ur[il]|path|prefix|host|server)"
    rb"|x-envoy-original-path|x-host|x-http-host-override|forwarded"
)
_METHOD_IN_QUERY = r"(?i)(^|[&;])[ +]*[_.]method\b"
_RANDOM = r"(?=[A-Za-z_-]*\d)[\w-]{32}|(?=[A-Za-z]*\d)[A-Za-z\d]{16}|[A-Za-z]{24}"
_LONGEST_PATH = 200


def is_websocket(headers: Headers) -> bool:
    return [value.lower() for name, value in headers if name == b"upgrade"] == [b"websocket"]


def disguise(method: str, target: str, headers: Headers) -> str | None:
    """Name the part of a request by which a server might do something else than it says."""
    for name, value in headers:
        if re.fullmatch(_OVERRIDES, re.sub(rb"[_.]", b"-", name)):
            return f"the header {name.decode()}"
        has_body = name == b"transfer-encoding" or (name == b"content-length" and int(value))
        if has_body and method in ("GET", "HEAD"):  # a server that ignores it reads it as the next request
            return "a body"
    return "_method in its query" if re.search(_METHOD_IN_QUERY, unquote(target.partition("?")[2])) else None


def of_request(method: str, target: str, headers: Headers = ()) -> tuple[Action, str]:
    """Return the action, and the target that says just that to any server."""
    path, mark, query = target.partition("?")
    normal = urlpaths.normal(path)
    methods = dict.fromkeys((method, "GET", "POST") if is_websocket(headers) else (method,))  # it sends data too
    return Action(tuple(methods), normal and urlpaths.spelled(normal)), (normal or path) + mark + query


def _shown(path: str) -> str:
    """Return a pattern that matches the path, is short, and holds nothing like a token."""
    names = path.split("/")
    masked = ["*" if re.search(_RANDOM, name) or tokens.without_tokens(name) != name else name for name in names]
    glob = "/".join(masked)
    while len(glob) > _LONGEST_PATH or not urlpaths.matches(glob, path):
        masked.pop()
        glob = "/".join([*masked, "*"])
    return glob


def denial(name: str, port: int, action: Action, remark: str = "") -> Denial:
    methods = action.methods if set(action.methods) <= set(METHODS) else ()
    path = _shown(action.path) if action.path else ""
    rule = Pattern(name, False, None if port in WEB_PORTS else port, methods, path if methods or path != "/" else "/*")
    what = f"{','.join(methods) or 'an unusual method at'} {path or 'with a path that servers read differently'}"
    return Denial("connect", f"{Pattern(name, port=port)} for {what}{remark}", Flag("host", str(rule)))
