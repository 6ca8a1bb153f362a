"""Whether a policy lets the sandbox reach a host, and by which rule. No name is looked up, as that sends it out."""

from urllib.parse import urlsplit

from stockade.gateway import addresses
from stockade.gateway.rules import denial, is_localhost, of_policy
from stockade.plan.model import Answer
from stockade.policy.hosts import Pattern, canonical
from stockade.policy.model import Settings
from stockade.util.errors import StockadeError

_PORTS = {"http": 80, "ws": 80, "ssh": 22, "git": 9418}


def parse(target: str) -> tuple[str, str, int, str | None]:
    """The target in full, its name and port, and its class. A name is taken to have a public address."""
    try:
        url = urlsplit(target if "://" in target else f"//{target}")
        name, port = canonical(url.hostname or ""), url.port or _PORTS.get(url.scheme, 443)
    except ValueError as error:
        raise StockadeError(f"{target}: {error}. Write example.com, example.com:22, [::1]:80 or a URL") from None
    address = addresses.parse(name)
    kind = "localhost" if is_localhost(name) else addresses.classify(address) if address else "network"
    return str(Pattern(name, port=port)), name, port, kind


def answer(settings: Settings, target: str) -> tuple[str, Answer]:
    """The target in full, and the answer."""
    shown, name, port, kind = parse(target)
    rules, origins = of_policy(settings), dict(settings.origins)
    if settings.token == "restricted":
        return shown, Answer(True, f'token = "restricted", from {origins["sandbox.token"]}')
    if not rules.permits(name, port, kind):
        rule = "no rule allows it" if kind else "no policy reaches link-local, multicast or metadata addresses"
        return shown, Answer(False, rule, denial(name, port, [kind]).flag)
    if kind in rules.classes:
        return shown, Answer(True, f"{kind} = true, from {origins[f'allow.{kind}']}")
    entry = next(map(str, rules.listing(name, port)), str(port))
    key = "host port" if entry == str(port) else "host"
    return shown, Answer(True, f"{key} {entry}, from {dict(settings.listers)[entry]}")
