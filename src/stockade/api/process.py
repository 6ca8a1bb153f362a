"""A command running in a sandbox, in the manner of `subprocess.Popen`."""

import codecs
import io
import locale
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any, Self, TypedDict

from stockade.backends.base import Child, Exchange
from stockade.backends.output import Capture
from stockade.plan.request import NULL, Request
from stockade.runtime.session import Session
from stockade.util.debug import suppress
from stockade.util.text import native

_KILL = 9

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Args = Word | Sequence[Word]
Stream = int | IO[Any] | None


class Options(TypedDict, total=False):
    """The arguments that `run` and `popen` share with `subprocess`."""

    stdin: Stream
    stdout: Stream
    stderr: Stream
    cwd: Word | None
    env: Mapping[str, str] | None
    shell: bool
    executable: Word | None
    text: bool | None
    universal_newlines: bool | None
    encoding: str | None
    errors: str | None
    bufsize: int
    pass_fds: Sequence[int]
    umask: int
    # Every command already has a process group of its own, and only the descriptors it was given.
    close_fds: bool
    start_new_session: bool


def _text(word: Word) -> str:
    text = native(os.fsdecode(word))
    if b"\0" in os.fsencode(text):
        raise ValueError("embedded null byte")
    return text


def prepare(session: Session, args: Args, options: Options, timeout: float | None) -> Request:
    """Check the arguments here, since init trusts them."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    argv = [_text(args)] if isinstance(args, str | bytes | os.PathLike) else list(map(_text, args))
    program = options.get("executable")
    shell = _text(program or "") if options.get("shell") else None
    argv, line = session.backend.command_line(argv, isinstance(args, str), shell)
    if not argv or not argv[0]:
        raise ValueError("there is no command to run")
    env = None
    if (given := options.get("env")) is not None:
        env = {_text(name): _text(value) for name, value in given.items()}
        if not all(name and "=" not in name for name in env):
            raise ValueError("illegal environment variable name")
    extra = sorted(set(map(int, options.get("pass_fds", ()))) - {0, 1, 2})
    if len(extra) > (most := session.backend.most_passed_fds) or min(extra, default=0) < 0:
        raise ValueError(f"pass_fds takes up to {most} open descriptors on this platform")
    request = session.request(argv, [0, 1, 2, *extra], env)
    if timeout is not None and timeout != timeout:
        raise ValueError("timeout is not a number")
    if timeout is not None:  # it can shorten the policy's, never lengthen it
        request = request._replace(timeout=max(min(float(timeout), request.timeout or 1e9), 1e-9))
    return request._replace(
        program=_text(program) if program else request.program,
        cwd=os.path.join(request.cwd, _text(cwd)) if (cwd := options.get("cwd")) else request.cwd,
        line=line,
        umask=min(int(options.get("umask", -1)), 0o777),
    )


class Process:
    """Made by `Sandbox.popen`. Signals go to the command's process group, and `kill` to all that it started."""

    stdin: IO[Any] | None = None
    stdout: IO[Any] | None = None
    stderr: IO[Any] | None = None

    def __init__(self, args: Args, options: Options, start: Callable[[list[int]], Child]) -> None:
        self.args = args
        self._start = start  # keeps the Sandbox alive
        self._exchange: Exchange | None = None
        self._codec: tuple[str, str] | None = None
        if any(options.get(name) for name in ("text", "universal_newlines", "encoding", "errors")):
            encoding = codecs.lookup(options.get("encoding") or locale.getpreferredencoding(False)).name
            self._codec = encoding, options.get("errors") or "strict"
        with ExitStack() as theirs, ExitStack() as ours:
            fds: list[int] = []
            for number, stream in enumerate((options.get("stdin"), options.get("stdout"), options.get("stderr"))):
                if stream == subprocess.PIPE:
                    ends = os.pipe()
                    theirs.callback(os.close, fd := ends[bool(number)])
                    pipe = self._open(ends[not number], number, options.get("bufsize", -1))
                    setattr(self, ("stdin", "stdout", "stderr")[number], ours.enter_context(pipe))
                elif stream == subprocess.DEVNULL or (stream is None and not number):
                    fd = NULL
                elif stream == subprocess.STDOUT and number == 2:
                    fd = fds[1]
                else:
                    fd = number if stream is None else stream if isinstance(stream, int) else stream.fileno()
                fds.append(fd)
            self._command = start(fds)
            ours.pop_all()

    def _open(self, fd: int, number: int, bufsize: int) -> IO[Any]:
        pipe = open(fd, "rb" if number else "wb", -1 if bufsize == 1 else bufsize)
        return (
            io.TextIOWrapper(pipe, *self._codec, write_through=True, line_buffering=bufsize == 1)
            if self._codec
            else pipe
        )

    @property
    def pid(self) -> int:
        """The process id as the caller sees it."""
        return self._command.pid

    @property
    def returncode(self) -> int | None:
        return self._command.returncode

    @property
    def limit(self) -> str | None:
        """None, or the limit that stopped the command: "timeout" or "memory"."""
        return self._command.limit

    def poll(self) -> int | None:
        return self._command.wait(0)

    def wait(self, timeout: float | None = None) -> int:
        """Raises `subprocess.TimeoutExpired`, and leaves the command running, if it has not ended in time."""
        if (code := self._command.wait(timeout)) is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return code

    def communicate(self, input: str | bytes | None = None, timeout: float | None = None) -> tuple[Any, Any]:
        """As `Popen.communicate`."""
        if self._exchange and input:
            raise ValueError("Cannot send input after starting communication")
        exchange = self._exchange or self._begin(input, None)
        if not exchange.finish(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout or 0, *self._captured())
        return self._outputs()

    def _begin(self, input: Any, cap: int | None) -> Exchange:
        data = input.encode(*self._codec) if self._codec and input is not None else input or b""
        self._captures = {pipe: Capture(cap) for pipe in (self.stdout, self.stderr) if pipe}
        self._exchange = self._command.exchange(self.stdin, data, self._captures)
        return self._exchange

    def _captured(self) -> list[bytes | None]:
        return [bytes(self._captures[pipe].data) if pipe else None for pipe in (self.stdout, self.stderr)]

    def _truncated(self) -> bool:
        return any(each.truncated for each in self._captures.values())

    def _outputs(self) -> tuple[Any, Any]:
        def decode(data: bytes | None) -> str | bytes | None:
            if data is None or not self._codec:
                return data
            whole = not (self._truncated() or self.limit)  # else it may end within a character
            text = codecs.getincrementaldecoder(self._codec[0])(self._codec[1]).decode(data, whole)
            return text.replace("\r\n", "\n").replace("\r", "\n")

        stdout, stderr = map(decode, self._captured())
        return stdout, stderr

    def send_signal(self, sig: int) -> None:
        self._command.signal(abs(sig), group=True)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(_KILL)

    def _close_pipes(self) -> None:
        for pipe in filter(None, (self.stdout, self.stderr, self.stdin)):
            with suppress(OSError):  # its reader has gone
                pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for pipe in self.stdout, self.stderr:
            if pipe and not pipe.closed:
                self._command.release_output(pipe.fileno())
        self._close_pipes()
        self.wait()

    def __del__(self) -> None:
        if command := getattr(self, "_command", None):
            command.close()

    def __repr__(self) -> str:
        return f"<Process: returncode: {self.returncode} args: {self.args!r}>"
