"""One sandbox, from policy to clean-up. The command line and the library both run through this."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from stockade import backends
from stockade.backends.base import Caller, Child, Compiled
from stockade.plan.model import WRITE, Denial, Network, ResolvedRule
from stockade.plan.request import Request
from stockade.policy.model import Settings
from stockade.runtime.bare import BareSession, cannot_prepare, first_tier, take_survey
from stockade.util import folders
from stockade.util.errors import StockadeError, reason

if TYPE_CHECKING:
    from stockade.gateway.handle import Handle
    from stockade.guard.project import ProjectSurvey
    from stockade.guard.runner import GuardRunner, Keep
    from stockade.home.private import Home


def _committed(settings: Settings, caller: Caller, matches: list[ResolvedRule]) -> list[ResolvedRule]:
    from stockade.runtime.committed import committed

    return committed(matches, settings, Caller(caller.is_command_line))


def preview(settings: Settings, caller: Caller) -> Compiled:
    """What a Session would enforce, or its refusal. Changes nothing."""
    survey = take_survey(settings, partial(_committed, settings, caller))
    return first_tier(settings, survey, lambda compiled: backends.current().probe(compiled, caller))


class Session(BareSession):
    def __init__(
        self,
        settings: Settings,
        caller: Caller,
        *,
        say: Callable[[str], None] | None = None,
        keep: "Keep | None" = None,
        before_start: Callable[[Compiled], None] | None = None,
    ) -> None:
        """Build the wall with the first tier that works here.

        `say` gets what the user should hear before a slow step; without it, that becomes a notice.
        """
        self._notices = [] if caller.is_command_line else backends.current().recover()
        self._say, self._keep = say or self._notices.append, keep
        self._guard: GuardRunner | None = None
        self._home: Home | None = None
        self._gateway: Handle | None = None
        self._ca_bundle: int | None = None
        self._last_refused: list[Denial] = []  # by a gateway that has ended
        self.gateway_died = False
        super().__init__(settings, caller, before_start)

    def _survey(self) -> Any:
        return take_survey(self.settings, partial(_committed, self.settings, self._caller))

    def _prepare(self, compiled: Compiled, stack: ExitStack) -> None:
        plan = compiled.plan
        if compiled.project:
            self._prepare_guard(compiled, compiled.project, stack)
        super()._prepare(compiled, stack)
        try:
            if backends.has(backends.Feature.HOME):
                self._prepare_home(compiled, stack)
            if plan.ca_bundle:
                self._ca_bundle = os.open(plan.ca_bundle, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
                stack.callback(os.close, self._ca_bundle)
        except OSError as error:
            raise cannot_prepare(error) from None

    def _prepare_guard(self, compiled: Compiled, project: "ProjectSurvey", stack: ExitStack) -> None:
        writes = any(each.rights & WRITE and not each.rule.implicit for each in compiled.plan.by_path.values())
        if writes and not self.settings.review:
            from stockade.guard.runner import GuardRunner

            try:
                self._guard = GuardRunner(self.settings, project, compiled.plan, stack, self._say, self._keep)
            except OSError as error:
                raise StockadeError(f"cannot prepare the guard on git's files: {reason(error)}") from None
        for tree in *project.scans, *project.other_scans:
            tree.save()

    def _prepare_home(self, compiled: Compiled, stack: ExitStack) -> None:
        plan = compiled.plan
        if plan.cache and self.settings.project:
            folders.make_persistent(plan.cache, self.settings.project)
        if plan.home:
            from stockade.home.private import Home

            self._home = Home(plan.home, self.settings, plan, self._notices, stack)

    def _meanwhile(self, compiled: Compiled) -> None:
        if self.settings.git and compiled.plan.home and compiled.project:
            from stockade.home.githome import seed

            seed(compiled.plan.home, self.settings, compiled.project, compiled.plan)

    def _started(self, stack: ExitStack) -> None:
        if self._guard:
            self._guard.start(stack)
        if self._home:
            self._home.start(stack)
            self.plan = self.plan._replace(warnings=(*self.plan.warnings, *self._home.warnings))
        if self.plan.gateway:
            self._start_gateway(stack)

    def _start_gateway(self, stack: ExitStack) -> None:
        from stockade.gateway.handle import Handle

        private, remembered = self.plan.network is Network.PRIVATE, self.settings.remembered
        channel = self.instance.gateway_channel()
        try:
            self._gateway = Handle(
                self.settings if private else self.settings._replace(publish=()),
                channel,
                placeholders=self.plan.placeholders,
                bundle=self._ca_bundle,
                remembered=remembered if remembered and not self.plan.rights(remembered) & WRITE else None,
                private_loopback=private,
            )
        except OSError as error:
            raise StockadeError(f"cannot start the network gateway: {reason(error)}") from None
        finally:
            os.close(channel)
        stack.callback(self._gateway.close)
        stack.callback(self._retire_gateway)

    def _retire_gateway(self) -> None:
        if gateway := self._gateway:
            self._last_refused, self.gateway_died = gateway.denials(0), gateway.died()
            self._gateway = None

    def spawn(self, request: Request, fds: list[int]) -> Child:
        if self._guard:
            self._guard.before_command()
        return super().spawn(request, fds)

    def denials(self, since: int = 0) -> tuple[Denial, ...]:
        """What has been refused since a `time.monotonic_ns`."""
        by_gateway = self._gateway.denials(since) if self._gateway else self._last_refused
        return tuple(dict.fromkeys((*by_gateway, *self.instance.denials(since))))

    def notices(self) -> tuple[str, ...]:
        """What has been kept from the host, set aside, hidden, changed or killed since the last call."""
        own = [self._notices.pop(0) for _ in range(len(self._notices))]  # another thread may be adding one
        return (*own, *self.instance.notices(), *(self._guard.take() if self._guard else ()))
