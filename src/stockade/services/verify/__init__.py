"""`verify`: real probes behind the wall, each beside an unconfined control. Each backend has a module of its name."""

from collections.abc import Iterator
from importlib import import_module

from stockade import backends
from stockade.policy.model import Settings
from stockade.services.verify.outcome import Outcome


def verify(tier: str, settings: Settings | None) -> Iterator[Outcome]:
    """Run the probes, and with `settings` those of that policy. It changes HOME, so it is not for the library."""
    yield from import_module(f"{__name__}.{backends.current().name}").verify(tier, settings)
