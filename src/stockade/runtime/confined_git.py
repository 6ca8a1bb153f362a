"""Git behind a wall of its own. Stockade never runs it otherwise, since a sandbox may have written the repository."""

import os
from collections.abc import Callable
from typing import Self

from stockade.backends.base import Caller, Compiled
from stockade.backends.output import Capture
from stockade.plan.request import NULL
from stockade.policy.model import Settings
from stockade.runtime.bare import BareSession
from stockade.util.errors import StockadeError

_MAX_OUTPUT = 16 << 20


class GitError(StockadeError):
    pass


class ConfinedGit:
    def __init__(
        self, settings: Settings, caller: Caller, before_start: Callable[[Compiled], None] | None = None
    ) -> None:
        """`settings` holds the grants and a timeout."""
        self._session = BareSession(
            settings._replace(system_dirs=True, toolchains=True, inherit=False, trusted=True), caller, before_start
        )

    def __call__(
        self, *args: str, stdin: int = NULL, stdout: int | None = None, env: dict[str, str] | None = None
    ) -> bytes:
        """Returns the output, unless it goes to `stdout`."""
        argv = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *args]
        request = self._session.request(argv, [0, 1, 2])
        request = request._replace(cwd="/", env=request.env | (env or {}))
        (out, out_sink), (err, err_sink) = os.pipe(), os.pipe()
        with open(out, "rb", 0) as output, open(err, "rb", 0) as errors:
            try:
                command = self._session.spawn(request, [stdin, stdout or out_sink, err_sink])
            except OSError as error:
                raise GitError(f"cannot run git: {error.strerror}") from None
            finally:
                os.close(out_sink)
                os.close(err_sink)
            printed, complaint = Capture(_MAX_OUTPUT), Capture(_MAX_OUTPUT)
            command.exchange(None, b"", {output: printed, errors: complaint}).finish()
            command.close()
        if command.returncode == -9 and not command.limit:  # no GitError, or it would pass for git's "no"
            raise StockadeError("git was killed before it had finished. Nothing is lost: try again")
        if command.returncode or printed.truncated:
            said = os.fsdecode(bytes(complaint.data)).strip().partition("\n")[0][:300]
            raise GitError(f"git said: {said}" if said else "git failed")
        return bytes(printed.data)

    def attempt(self, *args: str) -> str | None:
        try:
            return os.fsdecode(self(*args)).strip()
        except GitError:
            return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._session.close()
