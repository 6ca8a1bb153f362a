"""One sandbox on Windows, from policy to clean-up."""

import errno
import os
import threading
import time
from contextlib import ExitStack, suppress

from stockade.backends.windows import commandline, grants, journal, minifilter
from stockade.backends.windows import constants as c
from stockade.backends.windows.grants import NotConfined
from stockade.backends.windows.launch import Running
from stockade.backends.windows.plan import plan, wanted_token
from stockade.backends.windows.process import Command, Start
from stockade.backends.windows.spec import LaunchSpec, Survey
from stockade.backends.windows.survey import survey
from stockade.plan.model import Denial, Plan, refusal, refused_fork
from stockade.plan.request import Request, chosen
from stockade.policy.model import Settings
from stockade.policy.policy import working_folder
from stockade.util.errors import EnforcementError, StockadeError, reason
from stockade.util.paths import from_windows, inside
from stockade.util.text import printable

_MOST_DENIALS = 1000


def _look(settings: Settings) -> Survey:
    cwd = working_folder()
    outside = settings.root and not inside(from_windows(cwd), from_windows(settings.root))
    return survey(settings, settings.root if settings.root and outside else cwd)


def _tolerant(settings: Settings) -> bool:
    return settings.best_effort or not settings.fail_on_error


def _refuse_gaps(settings: Settings, planned: Plan) -> None:
    if planned.gaps and not _tolerant(settings):
        raise refusal(planned.gaps)


def _cause(error: Exception) -> str:
    return printable(str(error) if isinstance(error, NotConfined) else reason(error))


class Session:
    def __init__(self, settings: Settings, *, fork: bool = False) -> None:
        """With `fork` the caller is the command line, which has repaired what killed runs left."""
        self.settings, self.closed, self.gateway_died = settings, False, False
        self._said: list[str] = []
        self._denials: dict[Denial, int] = {}
        self._commands: list[Command] = []
        self._minifilter: minifilter.Minifilter | None = None
        self._registered = ExitStack()
        self._lock = threading.RLock()
        failures, first = [], wanted_token(settings)
        try:
            self._said += [] if fork else journal.repair()
            for token in dict.fromkeys([first, *["restricted"] * _tolerant(settings)]):
                self.facts = _look(settings)
                self.plan, spec = plan(settings, self.facts, token)
                _refuse_gaps(settings, self.plan)
                with ExitStack() as stack:
                    try:
                        self._running = Running(self.plan, spec, stack, self._said)
                    except (OSError, NotConfined) as error:
                        failures.append(f"the {token} token does not work here ({_cause(error)})")
                        continue
                    self._complete(spec, failures, stack)
                    self._cleanup = stack.pop_all()
                    return
        except (OSError, NotConfined) as error:
            failures.append(f"the wall could not be built ({_cause(error)})")
        raise EnforcementError(
            "\n".join([f"{'; '.join(failures)}, so nothing was run. See `stockade doctor`", *self._said])
        )

    def _complete(self, spec: LaunchSpec, failures: list[str], stack: ExitStack) -> None:
        running = self._running
        layer = self._connect(spec, stack)
        warnings = [*failures, *self.plan.warnings, *running.grant()]
        # After the grants, since one may reach a restricted file by another name.
        self.plan = self.plan._replace(gaps=(*self.plan.gaps, *grants.breaches(spec, running.token)))
        _refuse_gaps(self.settings, self.plan)
        if spec.memory or spec.processes:
            running.job.listen(self._on_limit, stack)
        self._cwd = spec.temp  # Windows does not start a program in a folder that it cannot open
        with suppress(OSError):
            if grants.access(running.token, "folder", os.path.realpath(self.facts.cwd)) & c.FILE_TRAVERSE:
                self._cwd = self.facts.cwd
        if self._cwd != self.facts.cwd:
            warnings.append(f"{self.facts.cwd} is not granted, so commands start in their temp folder")
        self.plan = self.plan._replace(layers=f"{self.plan.layers}, {layer}", warnings=tuple(warnings))
        stack.callback(self._end_commands)

    def _connect(self, spec: LaunchSpec, stack: ExitStack) -> str:
        """Returns the minifilter's part of the banner."""
        if not self.settings.use_minifilter:
            return "minifilter off"
        try:
            with ExitStack() as trial:
                self._minifilter = minifilter.Minifilter(self.plan, spec, self._running.user, self._denied, trial)
                stack.push(trial.pop_all())
        except OSError as error:
            if self.settings.use_minifilter == "required":
                raise EnforcementError(
                    f'use_minifilter = "required", but {minifilter.absence(error)}, so nothing was run. '
                    "To run without that layer: use_minifilter = true"
                ) from None
            return f"no minifilter: {minifilter.absence(error)}"
        return "minifilter"

    def _denied(self, denial: Denial) -> None:
        if denial in self._denials or len(self._denials) < _MOST_DENIALS:
            self._denials[denial] = time.monotonic_ns()

    def _on_limit(self, message: int) -> None:
        if message == c.JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT:
            self._denied(refused_fork(self.settings.processes))
        elif message == c.JOB_OBJECT_MSG_JOB_MEMORY_LIMIT:
            with self._lock:
                for command in self._commands:
                    command.stop("memory")
                self._running.job.kill()

    def request(self, argv: list[str], fds: list[int], given: dict[str, str] | None = None) -> Request:
        name = os.path.splitext(os.path.basename(argv[0]))[0].lower()
        first = {key.lower(): args for key, args in self.settings.commands}.get(name, ())
        env = self.plan.environment
        if given is not None:  # what the caller merely copied from `os.environ` is still the policy's to withhold
            given = {name.upper(): value for name, value in given.items()}
            secrets = {name.upper() for name, _ in self.settings.secrets}
            reserved = secrets | (self.plan.forced.keys() - {name.upper() for name, _ in self.settings.variables})
            env = {name: value for name, value in given.items() if name in env} | self.plan.forced
            env |= chosen(given, reserved, os.environ, self.facts.environ)
            withheld = {self.facts.environ.get(name, "").strip() for name in secrets} - {""}
            env = {name: value for name, value in env.items() if value.strip() not in withheld}
        search = env.get("PATH") or self.facts.environ.get("PATH", "")
        return Request(argv[0], [argv[0], *first, *argv[1:]], env, search, self.facts.cwd, fds, self.settings.timeout)

    def spawn(self, request: Request, fds: list[int]) -> Command:
        """Raises OSError, as `subprocess` does, if the folder or the program is not there."""
        if not os.path.isdir(request.cwd):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), request.cwd)
        program = commandline.find(request.program, request.search, request.cwd, os.path.isfile)
        cwd = self._cwd if request.cwd == self.facts.cwd else os.path.normpath(request.cwd)
        start = Start(
            *commandline.build(program, request.argv, self._running.shell, request.line), request.env, cwd, fds
        )

        def register(pid: int) -> None:
            if self._minifilter:  # until the sandbox ends, as what the command started may outlive it
                self._minifilter.register(pid, self.settings.project or cwd, fds, self._registered)

        with self._lock:
            try:
                command = self._running.spawn(start, request.timeout, register)
            except (OSError, NotConfined) as error:
                if isinstance(error, OSError) and str(error.filename).startswith("CreateProcess"):
                    raise OSError(None, error.strerror, request.program, error.winerror) from None
                raise EnforcementError(f"the command was not run: {_cause(error)}") from None
            self._commands = [each for each in self._commands if not each.released] + [command]
            return command

    def _end_commands(self) -> None:
        with self._lock:
            for command in self._commands:
                command.lost = command.wait(0) is None
        self._running.job.end()
        with self._lock:
            for command in self._commands:
                command.release()
        self._registered.close()

    def ended(self) -> StockadeError:
        return StockadeError("the sandbox was closed")

    def denials(self, since: int = 0) -> tuple[Denial, ...]:
        return tuple(denial for denial, heard in list(self._denials.items()) if heard >= since)

    def notices(self) -> tuple[str, ...]:
        if self._minifilter and self._minifilter.failure:
            self._said.append(
                f"the minifilter's client failed, so the driver denies changes ({self._minifilter.failure})"
            )
            self._minifilter.failure = None
        said, self._said[:] = tuple(self._said), []
        return said

    def close(self) -> None:
        self.closed = True
        try:
            self._cleanup.close()
        except OSError as error:
            raise StockadeError(f"cannot take the grants back: {reason(error)}. `stockade clean` tries again") from None


def try_token(token: str) -> str | None:
    """Returns what went wrong, or None. No permission is changed."""
    settings = Settings(token=token, system_dirs=True)
    try:
        with ExitStack() as stack:
            Running(*plan(settings, _look(settings), token), stack, [])
    except (OSError, NotConfined) as error:
        return _cause(error)
    return None


def preview(settings: Settings, fork: bool) -> tuple[Plan, LaunchSpec, Survey]:
    """What a Session would ask Windows for, or its refusal. Changes nothing."""
    planned, spec = plan(settings, facts := _look(settings), wanted_token(settings))
    _refuse_gaps(settings, planned)
    return planned, spec, facts
