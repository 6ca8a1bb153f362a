"""Init, the sandbox's first process. It is confined once, then starts each command on request and reaps.

It has no more rights than a command. If it is killed or stopped, the keeper ends the sandbox.
"""

import errno
import fcntl
import os
import select
import time
from contextlib import suppress

from stockade.core.request import Request
from stockade.linux import wire
from stockade.linux.libc import child_signals, signal
from stockade.linux.tree import ALL_CHILDREN
from stockade.linux.wire import PAIR, Socket

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def _candidates(request: Request) -> list[str]:
    if "/" in request.program:
        return [request.program]
    paths = (os.path.join(folder or ".", request.program) for folder in request.search.split(":"))
    return [path for path in paths if os.access(path, os.F_OK)] if request.program else []


def _start(path: str, request: Request, fds: list[int], terminal: int | None) -> int:
    if terminal is None or not request.foreground:
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for fd, number in zip(fds, request.fds, strict=True)]
        return os.posix_spawn(
            path,
            request.argv,
            request.env,
            file_actions=actions,
            setpgroup=0,
            setsigmask=(),
            setsigdef=_IGNORED_BY_PYTHON,
        )
    # posix_spawn cannot hand over the terminal before the program looks.
    failure, report = os.pipe()
    try:
        if not (pid := os.fork()):
            try:
                os.setpgid(0, 0)
                os.tcsetpgrp(terminal, os.getpid())
                for fd, number in zip(fds, request.fds, strict=True):
                    os.dup2(fd, number)
                for each in _IGNORED_BY_PYTHON:
                    signal.signal(each, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                os.execve(path, request.argv, request.env)
            except OSError as error:
                os.write(report, bytes([error.errno or errno.EINVAL]))
            finally:
                os._exit(127)
    finally:
        os.close(report)
        code = os.read(failure, 1)
        os.close(failure)
    if code:
        os.waitpid(pid, 0)
        raise OSError(code[0], "")
    return pid


def _spawn(request: Request, fds: list[int], terminal: int | None) -> int:
    code: int | None = errno.ENOENT
    for path in _candidates(request):
        try:
            return _start(path, request, fds, terminal)
        except (FileNotFoundError, PermissionError) as error:  # as execvp does, try the next
            code = errno.EACCES if code == errno.EACCES else error.errno
    raise OSError(code, "")


class _Command:
    def __init__(self, pid: int, channel: Socket, request: Request) -> None:
        self.pid, self.channel, self.last = pid, channel, request.last
        self.deadline = time.monotonic() + request.timeout if request.timeout else None

    def tell(self, kind: int, value: int = 0) -> None:
        with suppress(BlockingIOError):  # a caller that never reads must not hold up the others
            wire.send(self.channel, PAIR.pack(kind, value))

    def signal(self, number: int, group: bool) -> None:
        with suppress(ProcessLookupError):
            os.kill(-self.pid if group else self.pid, number)
        if group and number == signal.SIGKILL:  # it may have left its group
            os.kill(self.pid, number)


class Init:
    def __init__(self, control: Socket, keeper: Socket, terminal: int | None, appends: bool) -> None:
        self._control, self._keeper, self._terminal, self._appends = control, keeper, terminal, appends
        self._commands: dict[int, _Command] = {}  # by process id
        self._listening: dict[int, _Command] = {}  # by descriptor
        self._children = child_signals()
        self._poll = select.poll()
        for fd in control.fileno(), keeper.fileno(), self._children:
            self._poll.register(fd, select.POLLIN)

    def serve(self) -> None:
        """Raises EOFError when the sandbox should end."""
        while True:
            ready = [fd for fd, _ in self._poll.poll(self._enforce_deadlines())]
            # First, so that a kill for memory is known before its victims are reaped.
            if self._keeper.fileno() in ready:
                self._hear_keeper()
            for fd in ready:
                if fd in self._listening:
                    self._pass_signal(fd)
            if self._children in ready:
                self._reap()
            if self._control.fileno() in ready:
                self._accept()

    def _enforce_deadlines(self) -> float | None:
        """Returns the milliseconds until the next."""
        now, waits = time.monotonic(), []
        for command in self._commands.values():
            if command.deadline and command.deadline <= now:
                command.deadline = None
                command.tell(wire.TIMEOUT)
                command.signal(signal.SIGKILL, group=True)
            elif command.deadline:
                waits.append(min(command.deadline - now, 86400) * 1000)
        return min(waits, default=None)

    def _hear_keeper(self, wait: bool = False) -> bytes:
        try:
            message, _ = wire.receive(self._keeper, wait=wait)
        except BlockingIOError:
            return b""
        if not message:
            raise EOFError
        if message == wire.OVER_MEMORY:
            for command in self._commands.values():
                command.tell(wire.MEMORY)
                command.signal(signal.SIGKILL, group=True)
        return message

    def _accept(self) -> None:
        message, received = wire.receive(self._control, wire.MAX_FDS)
        if not message:
            raise EOFError
        channel = Socket(fileno=received[0])
        fds, mask, failure = [], None, wire.NO_ROOM
        try:
            # Out of descriptors, the kernel drops those that do not fit. There was room for the channel last time.
            request = wire.unpack(received[1]) if len(received) > 1 else None
            if not request or len(received) != 2 + len(request.fds):
                raise OSError(errno.EMFILE, "")
            # Above every number that is a target, so that placing one descriptor cannot overwrite another.
            floor = max(request.fds) + 1
            for fd in received[2:]:
                fds.append(fd if fd >= floor else fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, floor))
            mask = os.umask(request.umask) if request.umask >= 0 else None
            failure = wire.NO_FOLDER
            os.chdir(request.cwd)
            failure = wire.NO_PROGRAM
            command = _Command(_spawn(request, fds, self._terminal), channel, request)
        except OSError as error:
            wire.send(channel, PAIR.pack(failure, error.errno))
            channel.close()
        else:
            self._commands[command.pid] = self._listening[channel.fileno()] = command
            self._poll.register(channel, select.POLLIN)
            command.tell(wire.STARTED, command.pid)
            if request.hold:
                self._pass_signal(channel.fileno())
            channel.setblocking(False)
        for fd in {*fds, *received[2:]}:
            os.close(fd)
        if mask is not None:
            os.umask(mask)

    def _forget(self, fd: int) -> None:
        if self._listening.pop(fd, None):
            self._poll.unregister(fd)

    def _pass_signal(self, fd: int) -> None:
        command = self._listening[fd]
        message, _ = wire.receive(command.channel)
        if not message:
            return self._forget(fd)
        number, group = PAIR.unpack(message)
        with suppress(OSError):  # a zombie's group, or a number that is no signal
            if number != wire.FOREGROUND:
                command.signal(number, bool(group))
            elif self._terminal is not None:
                os.tcsetpgrp(self._terminal, command.pid)

    def _reap(self) -> None:
        os.read(self._children, 4096)
        with suppress(ChildProcessError):
            while (event := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | ALL_CHILDREN))[0]:
                if command := self._commands.get(event[0]):
                    self._report(command, event[1])

    def _report(self, command: _Command, status: int) -> None:
        if os.WIFSTOPPED(status):
            return command.tell(wire.STOPPED, os.WSTOPSIG(status))
        code = os.waitstatus_to_exitcode(status)
        del self._commands[command.pid]
        if code == -signal.SIGKILL and self._hear_keeper() == wire.OVER_MEMORY:
            command.tell(wire.MEMORY)
        # What it appended, or was refused, must be known before the caller looks; and a kill for memory must be over.
        if self._appends or code:
            wire.send(self._keeper, wire.SYNC)
            while self._hear_keeper(wait=True) != wire.SYNC:
                pass
        command.tell(wire.EXITED, code)
        self._forget(command.channel.fileno())
        command.channel.close()
        if command.last:
            raise EOFError
