"""The caller's side of a running sandbox: starting the supervisor, asking init for commands, and ending both."""

import _socket
import _thread
import os
import select
import time
from collections.abc import Callable
from contextlib import suppress  # not the one that logs: here an error is the usual answer, that there is no news
from typing import IO, TYPE_CHECKING, Any

from stockade.backends.linux import wire
from stockade.backends.linux.spec import StartMessage
from stockade.backends.linux.supervisor import main as supervisor
from stockade.backends.linux.tree import proc_field
from stockade.backends.linux.wire import PAIR, Socket
from stockade.plan.request import Request
from stockade.system.libc import closing, signal
from stockade.system.spawn import in_memory
from stockade.util import debug
from stockade.util.errors import EnforcementError, StockadeError

if TYPE_CHECKING:
    from stockade.backends.output import Capture
    from stockade.backends.posix.pipes import Pipes

_START_TIMEOUT = 30_000  # ms
_MOST_KILLS = 10
_KILLED = -signal.SIGKILL  # as a return code


class SetupError(EnforcementError):
    """A step of building the wall failed. Another tier may do without it."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Command:
    """One command inside. Its descriptor is readable when there is news of it."""

    def __init__(self, channel: Socket, pid: int, to_supervisor: Socket) -> None:
        self._channel, self._to_supervisor = channel, to_supervisor
        self._lock = _thread.allocate_lock()
        self.pid = pid  # as seen inside, unless the request said `hold`
        self.returncode: int | None = None
        self.limit: str | None = None
        self.finishing = False  # it has ended, and what it left is being waited for
        self.lost = False  # the sandbox ended under it

    def fileno(self) -> int:
        return self._channel.fileno()

    def signal(self, number: int, group: bool = False) -> None:
        if self.returncode is None:
            wire.send(self._channel, PAIR.pack(number, group))

    def take_terminal(self) -> None:
        self.signal(wire.FOREGROUND)

    def exchange(self, stdin: IO[Any] | None, data: bytes, outputs: "dict[IO[Any], Capture]") -> "Pipes":
        from stockade.backends.posix.pipes import Pipes

        return Pipes(self, stdin, data, outputs)

    def release_output(self, pipe: int) -> None:
        if self.wait(0) is not None or self.finishing:  # else the command itself is to hear of the closing
            self.discard(pipe)

    def discard(self, pipe: int) -> None:
        """Have what is still written to the pipe read and dropped, for as long as the sandbox lives."""
        with suppress(OSError):  # it has been closed
            wire.send(self._to_supervisor, wire.DISCARD, [pipe])

    def update(self) -> int | None:
        """Take a piece of news, if there is one. Returns the signal if that stopped the command."""
        with self._lock:  # else a second thread could read the end of the channel before the first has the status
            try:
                return self._take(wire.receive(self._channel, wait=False)[0]) if self.returncode is None else None
            except BlockingIOError:
                return None

    def wait(self, timeout: float | None) -> int | None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while self.returncode is None:
            left = None if deadline is None else max(deadline - time.monotonic(), 0) * 1000
            if not wire.is_ready(self.fileno(), select.POLLIN, left):
                break
            self.update()
        return self.returncode

    def _take(self, message: bytes) -> int | None:
        if len(message) != PAIR.size:
            self.returncode, self.lost = _KILLED, True
            return None
        kind, value = PAIR.unpack(message)
        if kind == wire.EXITED:
            self.returncode = _KILLED if self.limit == "memory" else value
            if self.returncode != _KILLED:  # it had ended just before its timeout
                self.limit = None
        elif kind == wire.FINISHING:
            self.finishing = True
        elif kind in (wire.TIMEOUT, wire.MEMORY):
            self.limit = self.limit or ("timeout" if kind == wire.TIMEOUT else "memory")
        return int(value) if kind == wire.STOPPED else None

    def close(self) -> None:
        self._channel.close()


class Running:
    def __init__(self, start_message: StartMessage, fork: bool, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Start a supervisor, call `meanwhile`, and wait until the wall stands.

        `fork` saves the forkserver's start, and is for the command line only: it has no threads or state to copy.
        """
        self._control, control = wire.pair()
        self._status, status = wire.pair()
        self._supervisor, self._forked = 0, fork
        self.null = -1
        self.failure, self._code = "", 0
        self.refusals: dict[bytes, int] = {}  # each that the supervisor reported, and when we last heard of it
        self.killed: list[bytes] = []  # the messages of init about its kills, for the session to take
        try:
            try:
                if not fork:
                    from stockade.backends.linux.forkserver import start_supervisor

                    self._supervisor = start_supervisor(start_message, control, status)
                elif pid := os.fork():
                    self._supervisor = pid
                else:
                    supervisor.main(start_message, control, status)
            finally:
                control.close()
                status.close()
            debug.log(f"started supervisor {self._supervisor}")
            meanwhile()
            message, fds = wire.receive(self._control, 3)
            if message not in (wire.READY, wire.READY_WITHOUT_LISTENER):
                self.close()
                self._note_failure(message)
                raise SetupError(self.failure or "Stockade's helper process did not start", self._code)
            self.null, *self.terminal = fds  # the terminal's master and its other end
            spec = start_message.spec
            self.channel = wire.receive(self._status, 1)[1] if spec.gateway else []  # the gateway's
            if self.channel and message != wire.READY:
                os.close(self.channel.pop())
            self.observed = wire.receive(self._status, 1)[1]  # a table of what was refused
        except BaseException:
            self.close()
            raise

    def spawn(self, request: Request, fds: list[int]) -> Command:
        """Have init start a command. Raises OSError, as `subprocess` does, if its folder or program is not there."""
        channel, theirs = wire.pair()
        try:
            packed = wire.pack(request)
            try:
                wire.send(self._control, b"!", [theirs.fileno(), packed, *fds])
            finally:
                os.close(packed)
                theirs.close()
            # A command can stop init's child before its exec, and so init.
            if not wire.is_ready(channel.fileno(), select.POLLIN, _START_TIMEOUT):
                self._status.shutdown(_socket.SHUT_WR)
            reply, _ = wire.receive(channel)
            if len(reply) != PAIR.size:
                raise self.ended()
            kind, value = PAIR.unpack(reply)
            if kind != wire.STARTED:
                culprit = {wire.NO_FOLDER: request.cwd, wire.NO_PROGRAM: request.program}.get(kind)
                raise OSError(value, os.strerror(value), culprit)
            if request.hold:
                value = self._pid_outside(value)
                wire.send(channel, PAIR.pack(0, False))
        except BaseException:
            wire.send(channel, PAIR.pack(signal.SIGKILL, True))  # after an interrupt, it may have started anyway
            channel.close()
            raise
        return Command(channel, value, self._status)

    def ask_supervisor(self, change: bytes, trees: list[int]) -> None:
        """Have it carry out a change, and wait until that holds."""
        if len(trees) + 2 > wire.MAX_FDS:
            raise StockadeError("it needs too many mounts at once")
        ours, theirs = wire.pair()
        try:
            with closing(in_memory(change)) as packed, closing(theirs.detach()) as answer:
                wire.send(self._status, wire.CHANGE, [answer, packed, *trees])
            ours.setblocking(True)
            reply = wire.receive(ours)[0]
        finally:
            ours.close()
        if reply != wire.READY:
            raise StockadeError(f"cannot mount it: {os.fsdecode(reply[2:])}") if reply else self.ended()

    def _pid_outside(self, inside: int) -> int:
        def read(pid: int, name: str) -> bytes:
            with open(f"/proc/{pid}/task/{pid}/{name}", "rb") as file:
                return file.read()

        for init in map(int, read(self._supervisor, "children").split()):
            for pid in map(int, read(init, "children").split()):
                if int(proc_field(read(pid, "status"), b"NSpid").split()[-1]) == inside:
                    return pid
        raise self.ended()

    def _note_failure(self, message: bytes) -> None:
        if message[2:] and not self.failure:
            self.failure, self._code = os.fsdecode(message[2:]), message[1]

    def listen(self) -> None:
        """Take in what the supervisor and init have reported so far."""
        self._hear_supervisor(wait=False)
        self._hear_init(wait=False)

    def _hear_supervisor(self, wait: bool) -> None:
        with suppress(OSError):
            while message := wire.receive(self._status, wait=wait)[0]:
                if message.startswith(wire.FAILED):
                    self._note_failure(message)
                else:
                    self.refusals[message] = time.monotonic_ns()

    def _hear_init(self, wait: bool) -> None:
        with suppress(OSError):
            while message := wire.receive(self._control, wait=wait)[0]:
                if message.startswith(wire.FAILED):
                    self._note_failure(message)
                elif message.startswith((wire.KILLED, wire.OVER_MEMORY)):
                    self.killed[_MOST_KILLS:] = [message]

    def ended(self) -> StockadeError:
        self.listen()
        return StockadeError(f"the sandbox ended early: {self.failure or 'its helper was killed'}")

    def resume(self) -> None:
        """Set a forked supervisor going again if it has been stopped, since it holds the limits."""
        with suppress(ChildProcessError):
            if self._supervisor and os.waitid(os.P_PID, self._supervisor, os.WSTOPPED | os.WNOHANG):
                os.kill(self._supervisor, signal.SIGCONT)

    def close(self) -> None:
        """End the sandbox. When this returns, every process of it is gone."""
        if self._supervisor:
            self._status.shutdown(_socket.SHUT_WR)
            self._hear_supervisor(wait=True)
            if self._forked:
                with suppress(ChildProcessError):  # the caller may ignore SIGCHLD
                    os.waitpid(self._supervisor, 0)
            self._supervisor = 0
            # If the supervisor was killed, init is still clearing up. It holds this socket until it has.
            self._control.settimeout(5)
            self._hear_init(wait=True)
        if self.null >= 0:
            os.close(self.null)
            self.null = -1
        self._control.close()
        self._status.close()
