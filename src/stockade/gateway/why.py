"""Whether a policy lets the sandbox reach a host, and by which rule. No name is looked up, as that sends it out."""

from urllib.parse import SplitResult, urlsplit

from stockade.gateway import actions, addresses
from stockade.gateway.addresses import AddressClass
from stockade.gateway.rules import WEB_PORTS, Action, applying, denial, is_localhost, of_policy
from stockade.plan.model import Answer
from stockade.policy.hosts import METHODS, Pattern, canonical, parse_rule
from stockade.policy.model import Settings
from stockade.util.errors import StockadeError

_PORTS = {"http": 80, "ws": 80, "ssh": 22, "git": 9418}


def _class_of(name: str) -> AddressClass | None:
    """Classify a name without a lookup, by taking it to have a public address."""
    if address := addresses.parse(name):
        return addresses.classify(address)
    return AddressClass.LOCALHOST if is_localhost(name) else AddressClass.NETWORK


def _split(target: str) -> tuple[str, SplitResult]:
    """Return the method, if the target starts with one, and the rest."""
    method, _, rest = target.partition(" ")
    method, rest = (method.upper(), rest.strip()) if rest and method.upper() in METHODS else ("", target)
    return method, urlsplit(rest if "://" in rest else f"//{rest}")


def _action(target: str) -> Action | None:
    """Return the request that a target stands for: a URL's is a GET. A bare host stands for anything there."""
    method, url = _split(target)
    if not (method or url.scheme in ("http", "https", "ws", "wss")):
        return None
    headers = [(b"upgrade", b"websocket")] if url.scheme.startswith("ws") else []
    if actions.disguise(method, f"?{url.query}", ()):
        return None
    return actions.of_request(method or "GET", url.path or "/", headers)[0]


def parse(target: str) -> tuple[str, str, int, str | None]:
    """Return the target in full, its name and port, and its class."""
    try:
        url = _split(target)[1]
        name, port = canonical(url.hostname or ""), url.port or _PORTS.get(url.scheme, 443)
    except ValueError as error:
        raise StockadeError(f"{target}: {error}. Write example.com, example.com:22, [::1]:80 or a URL") from None
    return str(Pattern(name, port=port)), name, port, _class_of(name)


def answer(settings: Settings, target: str) -> tuple[str, Answer]:
    """Return the target in full, and the answer."""
    shown, name, port, _ = parse(target)
    kind, rules, origins = _class_of(name), of_policy(settings), dict(settings.origins)
    if settings.token == "restricted":
        return shown, Answer(True, f'token = "restricted", from {origins["sandbox.token"]}')
    if not rules.permits(name, port, kind):
        rule = "no rule allows it" if kind else "no policy reaches link-local, multicast or metadata addresses"
        return shown, Answer(False, rule, denial(name, port, [kind]).flag)
    if kind in rules.classes:
        return shown, Answer(True, f"{kind} = true, from {origins[f'allow.{kind}']}")
    action, listed = None, rules.listing(name, port)
    if not rules.permits_action(name, port, kind, None):
        action = _action(target)
        refused = actions.denial(name, port, action) if action else denial(name, port)
        shown = refused.target
        if not rules.permits_action(name, port, kind, action):
            return shown, Answer(False, f"only some requests are allowed: {'; '.join(map(str, listed))}", refused.flag)
    listed = list(applying(listed, action)[0])
    key, entry = ("host", str(listed[0])) if listed else ("host port", str(port))
    origin = [origin for field, each, origin in settings.listers if each == entry and field != "publish"][-1]
    return shown, Answer(True, f"{key} {entry}, from {origin}")


def is_reachable(host: str) -> bool:
    """Say whether any policy could reach an entry of `hosts`."""
    return _class_of(parse_rule(host).name) is not None


def covers(settings: Settings, host: str) -> bool:
    """Say whether the policy allows all that an entry of `hosts` would."""
    pattern, rules = parse_rule(host), of_policy(settings)
    name = f"*.{pattern.name}" if pattern.wildcard else pattern.name
    action = Action(pattern.methods or ("any other",), pattern.path or None) if pattern.is_narrow else None
    ports = [pattern.port] if pattern.port else WEB_PORTS
    return all(rules.permits_action(name, port, _class_of(name), action) for port in ports)
