"""One sandbox on Linux, from policy to clean-up. The command line and the library both run through this."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from stockade.util import folders
from stockade.util.errors import EnforcementError, StockadeError, reason

if sys.platform != "linux":
    raise EnforcementError(
        f"{'macOS' if sys.platform == 'darwin' else sys.platform} is not supported, so nothing was run. "
        "Use Stockade on Linux or Windows, as in a virtual machine"
    )

from stockade.backends.linux import wire
from stockade.backends.linux.host import survey, tiers
from stockade.backends.linux.host.launch import Command, Running, SetupError
from stockade.backends.linux.spec import LaunchSpec, StartMessage
from stockade.guard import baselines
from stockade.plan.environment import DEFAULT_PATH
from stockade.plan.model import READ, WRITE, Denial, refused_fork
from stockade.plan.request import NULL, Request, chosen
from stockade.policy.model import Settings
from stockade.system import scratch
from stockade.util.paths import nearest, parent
from stockade.util.text import abridged, printable, word

if TYPE_CHECKING:
    from stockade.gateway.handle import Handle
    from stockade.guard.runner import GuardRunner, Keep
    from stockade.home.private import Home

# The caller's own values of these lead to folders that the command cannot use.
_FOLDERS = ("TMP", "TEMP", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_SHORTEST_SECRET = 8  # a shorter value may turn up in another variable by chance


def _killed(message: bytes, memory: int) -> str:
    if message == wire.OVER_MEMORY:
        return f"killed what earlier commands left running, for the memory limit of {memory} MB. Raise it with --memory"
    names = [printable(os.fsdecode(name[:15])) for name in message[1:].split(b"\0")]
    counted = [name + f" ({names.count(name)})" * (names.count(name) > 1) for name in dict.fromkeys(names)]
    return f"killed what the command left running: {', '.join(abridged(counted, 8))}"


class Session:
    def __init__(
        self,
        settings: Settings,
        *,
        fork: bool = False,
        terminal: bool = False,
        streams: tuple[int, ...] = (),
        say: Callable[[str], None] | None = None,
        keep: "Keep | None" = None,
    ) -> None:
        """Build the wall with the first tier that works here. See `Running` for `fork`, and `Order` for the next two.

        `say` gets what the user should hear before a slow step; without it, that becomes a notice.
        """
        self.settings = settings
        self._notices = [] if fork or settings.trusted else baselines.repair()  # the command line has done that
        self._say, self._keep = say or self._notices.append, keep
        self._told_hidden: set[bytes] = set()
        self.facts = tiers.look(settings, fork)
        self._guard_runner: GuardRunner | None = None
        self.fallback: str | None = None  # why the namespaces tier did not start
        self.closed = self.gateway_died = False
        self._gateway: Handle | None = None
        self._last_denials: list[Denial] = []
        self._cleanup = ExitStack()
        scratch.sweep(scratch.root())
        for tier in tiers.TIERS if settings.tier == "auto" else (settings.tier,):
            self.plan, spec = tiers.plan_or_refuse(settings, self.facts, tier, self.fallback)
            try:
                self._start(StartMessage(spec, os.getpid(), terminal, terminal and settings.stdin, streams), fork)
                return
            except SetupError as error:
                if settings.tier != "auto" or self.fallback or settings.review or not tiers.is_withheld(error):
                    raise tiers.not_started(tier, error, self.fallback) from None
                self.fallback = printable(str(error))

    def _start(self, order: StartMessage, fork: bool) -> None:
        bundle = None
        with ExitStack() as stack:
            self._prepare_project(stack)
            try:
                for own in self.facts.config, self.facts.state:  # a mount cannot guard what is not there
                    if order.spec.namespaces and self.plan.rights(parent(own)) & WRITE:
                        os.makedirs(own, 0o700, exist_ok=True)
                if order.spec.scratch:
                    stack.enter_context(scratch.holding(order.spec.scratch))
                if self.plan.cache and self.settings.project:
                    folders.make_lasting(self.plan.cache, self.settings.project)
                home = self._prepare_home(self.plan.home, order.spec, stack) if self.plan.home else None
                if self.plan.bundle:
                    stack.callback(
                        os.close, bundle := os.open(self.plan.bundle, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
                    )
            except OSError as error:
                raise StockadeError(
                    f"cannot prepare the private folders: {reason(error)}. They go in $XDG_STATE_HOME "
                    "(~/.local/state) and $TMPDIR (/tmp): make those writable, or set them to other folders"
                ) from None
            if self.settings.review:
                from stockade.review.lifecycle import prepare

                prepare(self.settings.review, self.settings, self.facts, order.spec)
            try:
                self.running = Running(order, fork, self._prepare_identity)
            except OSError as error:
                raise StockadeError(f"cannot start the sandbox's helper process: {reason(error)}") from None
            stack.callback(self.running.close)
            if self.running.observed:
                stack.callback(self._retire_table)
                stack.callback(self.running.close)
            if self._guard_runner:
                self._guard_runner.start(stack)
            if home:
                home.start(stack)
            if order.spec.gateway:
                self._start_gateway(bundle, stack)
            self._cleanup = stack.pop_all()

    def _start_gateway(self, bundle: int | None, stack: ExitStack) -> None:
        from stockade.gateway.handle import Handle

        private, remembered = self.plan.network == "private", self.settings.remembered
        try:
            self._gateway = Handle(
                self.settings if private else self.settings._replace(publish=()),
                self.running.channel[0],
                placeholders=self.plan.placeholders,
                bundle=bundle,
                remembered=remembered if remembered and not self.plan.rights(remembered) & WRITE else None,
                private_loopback=private,
            )
        except OSError as error:
            raise StockadeError(f"cannot start the network gateway: {reason(error)}") from None
        finally:
            os.close(self.running.channel[0])
        stack.callback(self._gateway.close)
        stack.callback(self._retire_gateway)
        stack.callback(self.running.close)  # first, so that the gateway hears of every connection

    def _retire_gateway(self) -> None:
        if gateway := self._gateway:
            self._last_denials, self.gateway_died = gateway.denials(0), gateway.died()
            self._gateway = None

    def _observed(self, since: int) -> list[Denial]:
        from stockade.backends.linux.host import explain
        from stockade.system import table

        return explain.denials(table.read(self.running.observed[0], since), self.plan, self.facts)

    def _retire_table(self) -> None:
        self._last_denials += self._observed(0)
        os.close(self.running.observed.pop())

    def _prepare_home(self, path: str, spec: LaunchSpec, stack: ExitStack) -> "Home":
        from stockade.home.private import Home

        home = Home(path, self.settings, spec, self._notices, stack)
        if self.settings.copy or os.path.exists(f"{path}.copied"):
            from stockade.home.copies import Copies

            denied = survey.denied_paths(self.facts)
            hostile = survey.hostile_trees(self.settings, self.facts.found)
            copies = Copies(self.settings.copy, hostile, lambda source: bool(nearest(source, denied)))
            warnings = copies.add_hooks(self.plan.environment["HOME"], lambda real: bool(self.plan.rights(real) & READ))
            self.plan = self.plan._replace(warnings=(*self.plan.warnings, *warnings))
            home.take_copies(copies)
        return home

    def _prepare_project(self, stack: ExitStack) -> None:
        if self.settings.trusted:
            return
        facts, plan = self.facts, self.plan
        if (
            any(path_rights.rights & WRITE and not path_rights.implicit for path_rights in plan.by_path.values())
            and not self.settings.review
        ):
            from stockade.guard.runner import GuardRunner

            try:
                self._guard_runner = GuardRunner(self.settings, facts, plan, stack, self._say, self._keep)
            except OSError as error:
                raise StockadeError(f"cannot prepare the guard on git's files: {reason(error)}") from None
        for tree in *facts.scans, *facts.other_scans:
            tree.save()

    def _prepare_identity(self) -> None:
        if self.settings.git and self.plan.home:
            from stockade.home.githome import seed

            seed(self.plan.home, self.settings, self.facts, self.plan)

    def environment(self, given: dict[str, str]) -> dict[str, str]:
        """A caller's own `env`. What it merely copied from `os.environ` is still the policy's to withhold."""
        plan, earlier = self.plan, self.facts.environ
        reserved = {*_FOLDERS, *plan.placeholders, *plan.forced.keys() - dict(self.settings.variables).keys()}
        if self.settings.needs_gateway:  # the user's proxy, with its password, is the gateway's business
            reserved |= {name for name in given if name.lower().endswith("_proxy")}
        env = {name: value for name, value in given.items() if name in plan.environment} | plan.forced
        env |= chosen(given, reserved, os.environ, earlier)
        for secret, placeholder in plan.placeholders.items():  # under another name
            if len(real := earlier[secret].strip()) >= _SHORTEST_SECRET:
                env = {name: value.replace(real, placeholder) for name, value in env.items()}
        return env

    def request(self, argv: list[str], fds: list[int], given: dict[str, str] | None = None) -> Request:
        first = dict(self.settings.commands).get(os.path.basename(argv[0]), ())
        env = self.plan.environment if given is None else self.environment(given)
        # A command is found where the caller would find it, even if PATH is withheld from it.
        search = env.get("PATH", "")
        if not search or (given is None and search == DEFAULT_PATH and "PATH" not in self.plan.forced):
            search = self.facts.environ.get("PATH", DEFAULT_PATH)
        return Request(argv[0], [argv[0], *first, *argv[1:]], env, search, self.facts.cwd, fds, self.settings.timeout)

    def spawn(self, request: Request, fds: list[int]) -> Command:
        if self._guard_runner:
            self._guard_runner.before_command()
        try:
            return self.running.spawn(request, [self.running.null if fd == NULL else fd for fd in fds])
        except BlockingIOError:
            if not self.settings.processes:
                raise
            self.running.listen()  # this refusal is not the next command's
            raise StockadeError(
                f"the sandbox has its {self.settings.processes} processes. Wait for one to end, or raise --processes"
            ) from None

    def ended(self) -> StockadeError:
        return self.running.ended()

    def denials(self, since: int = 0) -> tuple[Denial, ...]:
        """`since` is a `time.monotonic_ns`."""
        found = list(self._gateway.denials(since) if self._gateway else self._last_denials)
        found += self._observed(since) if self.running.observed else []
        self.running.listen()
        if self.running.refusals.get(wire.FORK_REFUSED, -1) >= since:
            found.append(refused_fork(self.settings.processes))
        return tuple(dict.fromkeys(found))

    def notices(self) -> tuple[str, ...]:
        """What has been kept from the host, set aside, hidden, changed or killed since the last call."""
        self.running.listen()
        for message in self.running.refusals.keys() - self._told_hidden - {wire.FORK_REFUSED}:
            self._told_hidden.add(message)
            path = os.fsdecode(message[1:])
            self._notices.append(
                f"hid {path}, which appeared during the run. To let the command use it: --write {word(path)}"
            )
        self._notices += dict.fromkeys(_killed(message, self.settings.memory) for message in self.running.killed)
        self.running.killed.clear()
        taken = [self._notices.pop(0) for _ in range(len(self._notices))]  # another thread may be adding one
        return (*taken, *(self._guard_runner.take() if self._guard_runner else ()))

    def close(self) -> None:
        self.closed = True
        try:
            self._cleanup.close()
        except OSError as error:
            raise StockadeError(f"cannot save the private HOME's login: {reason(error)}") from None
