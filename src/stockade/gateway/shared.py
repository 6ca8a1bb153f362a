"""What all connections of one gateway share: the rules, the made-up addresses, the denials and the authority."""

import os
from typing import TYPE_CHECKING

from stockade.gateway import config
from stockade.gateway.denials import Table
from stockade.gateway.names import Names
from stockade.gateway.rules import Rules, matches_name
from stockade.policy.hosts import parse_pattern
from stockade.util.debug import suppress
from stockade.util.errors import PolicyError

if TYPE_CHECKING:
    from stockade.gateway.authority import Authority


class Shared:
    def __init__(self, settings: config.Config) -> None:
        self.config = settings
        self.denials = Table(config.DENIALS)
        self.names = Names(lambda name: any(matches_name(host, name) for host in self.rules().hosts))
        self.authority: Authority | None = None
        self._rules: tuple[object, Rules] = None, settings.rules  # with the version of the file that they came from
        if settings.swaps or settings.seed:
            from stockade.gateway import authority

            self.authority = authority.Authority(settings.seed)

    def rules(self) -> Rules:
        """Return the policy's rules, with what `policy allow` has added since the start."""
        with suppress(OSError, PolicyError):  # no such file, or a spoilt one: nothing is added
            if path := self.config.remembered:
                status = os.stat(path)
                if (version := (status.st_ino, status.st_mtime_ns)) != self._rules[0]:
                    from stockade.policy import remembered

                    flags, base = remembered.read(path), self.config.rules
                    hosts = base.hosts + tuple(map(parse_pattern, flags.get("host", ())))
                    self._rules = version, Rules(base.classes, hosts, base.host_ports | set(flags.get("host_port", ())))
                return self._rules[1]
        return self.config.rules
