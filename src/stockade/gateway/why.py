"""Whether a policy lets the sandbox reach a host, and by which rule. No name is looked up, as that sends it out."""

from urllib.parse import urlsplit

from stockade.core.errors import StockadeError
from stockade.core.plan import Answer
from stockade.gateway import addresses
from stockade.gateway.rules import denial, is_localhost, of_policy
from stockade.policy.hosts import Pattern, canonical
from stockade.policy.model import Settings

_PORTS = {"http": 80, "ws": 80, "ssh": 22, "git": 9418}


def _parse(target: str) -> tuple[str, int]:
    try:
        url = urlsplit(target if "://" in target else f"//{target}")
        return canonical(url.hostname or ""), url.port or _PORTS.get(url.scheme, 443)
    except ValueError as error:
        raise StockadeError(f"{target}: {error}. Write example.com, example.com:22, [::1]:80 or a URL") from None


def answer(settings: Settings, target: str) -> tuple[str, Answer]:
    """The target in full, and the answer. A name is taken to have a public address."""
    name, port = _parse(target)
    rules, origins, shown = of_policy(settings), dict(settings.origins), str(Pattern(name, port=port))
    address = addresses.parse(name)
    kind = "localhost" if is_localhost(name) else addresses.classify(address) if address else "network"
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
