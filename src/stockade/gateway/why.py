"""Whether a policy lets the sandbox reach a host, and by which rule. No name is looked up, as that sends it out."""

from urllib.parse import urlsplit

from stockade.gateway import addresses
from stockade.gateway.addresses import AddressClass
from stockade.gateway.rules import WEB_PORTS, denial, is_localhost, of_policy
from stockade.plan.model import Answer
from stockade.policy.hosts import Pattern, canonical, parse_pattern
from stockade.policy.model import Settings
from stockade.util.errors import StockadeError

_PORTS = {"http": 80, "ws": 80, "ssh": 22, "git": 9418}


def _class_of(name: str) -> AddressClass | None:
    """Classify a name without a lookup, by taking it to have a public address."""
    if address := addresses.parse(name):
        return addresses.classify(address)
    return AddressClass.LOCALHOST if is_localhost(name) else AddressClass.NETWORK


def parse(target: str) -> tuple[str, str, int, str | None]:
    """Return the target in full, its name and port, and its class."""
    try:
        url = urlsplit(target if "://" in target else f"//{target}")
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
    listed = rules.listing(name, port)
    key, entry = ("host", str(listed[0])) if listed else ("host port", str(port))
    origin = [origin for field, each, origin in settings.listers if each == entry and field != "publish"][-1]
    return shown, Answer(True, f"{key} {entry}, from {origin}")


def is_reachable(host: str) -> bool:
    """Say whether any policy could reach an entry of `hosts`."""
    return _class_of(parse_pattern(host).name) is not None


def covers(settings: Settings, host: str) -> bool:
    """Say whether the policy allows all that an entry of `hosts` would."""
    pattern, rules = parse_pattern(host), of_policy(settings)
    name = f"*.{pattern.name}" if pattern.wildcard else pattern.name
    return all(rules.permits(name, port, _class_of(name)) for port in ([pattern.port] if pattern.port else WEB_PORTS))
