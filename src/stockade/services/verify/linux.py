"""The probes on Linux, in order."""

from collections.abc import Iterator

from stockade.policy.model import Settings
from stockade.services.verify import files, machine, network, own_policy, project
from stockade.services.verify.fixture import Fixture
from stockade.services.verify.outcome import Outcome
from stockade.system import scratch


def verify(tier: str, settings: Settings | None) -> Iterator[Outcome]:
    folder = scratch.name()
    with scratch.holding(folder):
        fixture = Fixture(folder, tier)
        own = list(own_policy.probes(fixture, settings)) if settings else []  # first, as it may be refused
        for group in (
            files.rights,
            files.restrictions,
            machine.system,
            machine.home,
            project.guards,
            machine.outside,
            network.gateway,
            machine.limits,
        ):
            yield from group(fixture)
        yield from own
