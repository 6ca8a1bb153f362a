"""The supervisor builds the wall, starts init behind it, and stays outside to do what a confined process cannot.

It keeps masks in place, drains pipes and holds the limits. Whatever goes wrong in it ends the sandbox, and so
does the end of the caller.
"""

import errno
import fcntl
import gc
import os
import select
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from stockade.backends.linux import wire
from stockade.backends.linux.init import confine
from stockade.backends.linux.init.commands import Init
from stockade.backends.linux.landlock import Ruleset
from stockade.backends.linux.spec import StartMessage
from stockade.backends.linux.supervisor import mounts, notify
from stockade.backends.linux.supervisor.masks import Masks
from stockade.backends.linux.supervisor.pins import Pins
from stockade.backends.linux.tree import ALL_CHILDREN, KILL, Tree
from stockade.backends.linux.wire import Socket
from stockade.plan.model import READ, WRITE
from stockade.system.files import open_folder
from stockade.system.libc import call, child_signals, close_all_but, number, signal
from stockade.system.spawn import in_memory
from stockade.util.debug import suppress
from stockade.util.errors import reason
from stockade.util.paths import nearest

if TYPE_CHECKING:
    from stockade.backends.linux.supervisor.connects import Connects
    from stockade.backends.linux.supervisor.memory import MemoryMonitor
    from stockade.backends.linux.supervisor.metadata import Metadata
    from stockade.backends.linux.supervisor.observe import Observer
    from stockade.backends.linux.supervisor.tracer import Tracer

_TIOCSCTTY, _RLIMIT_NOFILE = 0x540E, 7


def _fail(sock: Socket, error: BaseException) -> None:
    with suppress(OSError):
        wire.send(sock, wire.FAILED + bytes([getattr(error, "errno", None) or 0]) + os.fsencode(reason(error))[:4000])


def _limit_descriptors(limits: bytes | None) -> bytes:
    """Set them, or with None raise the soft limit to the hard one. Returns them as they were."""
    call("prlimit64", 0, _RLIMIT_NOFILE, 0, old := bytearray(16))
    call("prlimit64", 0, _RLIMIT_NOFILE, limits or bytes(old[8:] * 2))
    return bytes(old)


def _resume_on_input(sock: Socket) -> None:
    """If we are stopped, whoever needs us sets us going again: the kernel sends SIGCONT with each message."""
    fcntl.fcntl(sock, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sock, fcntl.F_SETSIG, signal.SIGCONT)
    fcntl.fcntl(sock, fcntl.F_SETFL, fcntl.fcntl(sock, fcntl.F_GETFL) | os.O_ASYNC)


def _be_init(
    start_message: StartMessage, rules: Ruleset, control: Socket, supervisor: Socket, pty: tuple[int, ...]
) -> NoReturn:
    spec, tree = start_message.spec, None
    try:
        close_all_but(control.fileno(), supervisor.fileno(), rules.fd, *pty)
        os.setsid()
        if spec.namespaces:
            call("prctl", 1, KILL)  # PR_SET_PDEATHSIG; the kernel then ends the whole namespace
        else:
            tree = Tree()
        if start_message.controlling:
            fcntl.ioctl(pty[1], _TIOCSCTTY, 0)
        if spec.traced and not wire.receive(supervisor)[0]:  # it must be tracing us first
            raise EOFError
        listener = confine.confine(spec, rules)
        if listener is not None:
            wire.send(supervisor, wire.READY, [listener])
            os.close(listener)
        syncs = bool(spec.memory) or any(mount.kind == "append" for mount in spec.mounts)
        init = Init(control, supervisor, pty[1] if start_message.controlling else None, tree or Tree(), syncs)
        wire.send(control, wire.READY, (0, *pty))  # 0 is the null device, as opened in here
        if pty:
            os.close(pty[0])
        init.serve()
    except BaseException as error:
        if not isinstance(error, EOFError):
            _fail(control, error)
        if tree:  # in case it is the supervisor that has gone
            tree.end()
    finally:
        os._exit(0)


class _Supervisor:
    def __init__(self, start_message: StartMessage, status: Socket) -> None:
        self._start_message, self._spec, self._status = start_message, start_message.spec, status
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._appends: dict[int, int] = {}
        self._masks: Masks | None = None
        self._connects: Connects | None = None
        self._metadata: Metadata | None = None
        self._shared_descriptors = False  # two processes have had one table of them, as LeakSanitizer's do
        self._tracer: Tracer | None = None
        self._observer: Observer | None = None
        self._monitor: MemoryMonitor | None = None
        self.tree = Tree()
        self._on(status.fileno(), self._hear_caller)
        _resume_on_input(status)
        # The socket alone would stay open in a process that the caller has forked.
        with suppress(OSError):
            self._on(call("pidfd_open", start_message.caller), self._stop)

    def _on(self, fd: int, handler: Callable[[], object] | None) -> None:
        if handler:
            self._handlers[fd] = handler
            self._poll.register(fd, select.POLLIN)
        else:
            del self._handlers[fd]
            self._poll.unregister(fd)

    def _stop(self) -> None:
        raise EOFError

    def _hear_caller(self) -> None:
        message, pipes = wire.receive(self._status, 1)
        if not message:
            raise EOFError
        for pipe in pipes:
            os.set_blocking(pipe, False)
            self._on(pipe, partial(self._discard, pipe))

    def _discard(self, pipe: int) -> None:
        """The output of what a command left running. Were the pipe closed, its next write would kill it."""
        with suppress(BlockingIOError):
            if not os.read(pipe, 1 << 16):
                self._on(pipe, None)
                os.close(pipe)

    def start(self, control: Socket) -> None:
        spec = self._spec
        # Only what this run needs, and now: nothing can be imported once the root has changed.
        if spec.memory or spec.traced:
            from stockade.backends.linux.supervisor import forks, memory, observe, tracer
        if self._start_message.terminal:
            from stockade.backends.linux.supervisor import ptys
        if spec.gateway:
            from stockade.backends.linux.supervisor import connects
        if spec.changeable:
            from stockade.backends.linux.supervisor import metadata
        if spec.hides and spec.object_folders:
            import hashlib  # noqa: F401 (for `standins`)
        limits = _limit_descriptors(None)  # each watched folder takes one
        placed: dict[str, os.stat_result] = {}
        layered = {mount.source for mount in spec.mounts if mount.layer}
        lower = {
            h.folder: open_folder(h.folder)
            for h in spec.hides
            if nearest(h.folder, layered) and os.access(h.folder, os.R_OK)
        }
        pins = Pins(spec.shared_home) if spec.shared_home else None
        if spec.namespaces:
            mounts.enter(spec)
            self._appends, placed = mounts.build(spec)
        if pins:
            pins.on_events()
            self._on(pins.fd, pins.on_events)
        for pipe in self._appends:
            self._on(pipe, partial(self._drain, pipe))
        rules = confine.ruleset(spec, self._start_message.streams)
        if spec.overmounts or spec.hides:
            self._masks = Masks(spec, placed, lower, lambda path: self._report(wire.HIDDEN + os.fsencode(path)))
            for stand_in in self._masks.stand_ins.values():  # also where a rule keeps the folder's files closed
                confine.allow(rules, stand_in, READ)
            self._on(self._masks.events.fd, self._masks.on_events)
        pty = ptys.open_pair() if self._start_message.terminal else ()
        if pty:
            rules.allow(pty[1], READ | WRITE)
        if spec.gateway:
            self._connects = connects.Connects(spec, self.tree, self._on)
            wire.send(self._status, wire.READY, [self._connects.far_end.fileno()])
            self._connects.far_end.close()
        if spec.observed is not None:
            self._observer = observe.Observer(
                self.tree, spec.observed, table := in_memory(b""), self._masks.stand_ins if self._masks else {}
            )
            wire.send(self._status, wire.READY, [table])
        self._link, theirs = wire.pair()
        _resume_on_input(self._link)
        self._children = child_signals()
        self._init = os.fork()
        if not self._init:
            with suppress(OSError):
                _limit_descriptors(limits)
            _be_init(self._start_message, rules, control, theirs, pty)
        theirs.close()
        for fd in (*pty, *self._start_message.streams):
            os.close(fd)
        if spec.changeable:
            self._metadata = metadata.Metadata(spec.changeable, self.tree)
        self._on(self._link.fileno(), self._hear_init)
        self._on(self._children, self._reap)
        if spec.memory:
            folders = [mount.path for mount in spec.mounts if mount.kind == "private"]
            self._monitor = memory.MemoryMonitor(self.tree, self._init, spec.memory, folders)
        if spec.traced:
            refused = partial(self._report, wire.FORK_REFUSED)
            limit = forks.ForkLimit(self.tree, self._init, spec.processes, refused) if spec.processes else None
            self._tracer = tracer.Tracer(self._init, limit, self._observer)
            wire.send(self._link, wire.READY)

    def watch(self) -> None:
        """Raises EOFError when the sandbox should end."""
        monitor = self._monitor
        due = time.monotonic() + 0.01
        while True:
            for fd, _ in self._poll.poll(max(due - time.monotonic(), 0) * 1000 if monitor else None):
                self._handlers[fd]()
            if monitor and time.monotonic() >= due:
                if (pause := monitor.check()) is None:
                    self._kill_for_memory(monitor)
                due = time.monotonic() + (pause or 0.02)

    def _kill_for_memory(self, monitor: "MemoryMonitor") -> None:
        wire.send(self._link, wire.OVER_MEMORY)
        self.tree.kill_beneath(self._init)
        monitor.make_room()

    def _drain(self, pipe: int) -> None:
        with suppress(BlockingIOError):
            data = os.read(pipe, 1 << 20)  # as much as a pipe can hold
            while data:
                data = data[os.write(self._appends[pipe], data) :]

    def end(self) -> None:
        self.tree.end()
        self._catch_up()

    def _catch_up(self) -> None:
        for pipe in self._appends:
            self._drain(pipe)

    def _hear_init(self) -> None:
        message, fds = wire.receive(self._link, 1)
        if not message:
            raise EOFError
        if fds:
            self._on(fds[0], partial(self._answer, notify.Listener(fds[0])))
        elif message == wire.SYNC:
            self._catch_up()
            if self._monitor and self._monitor.files_are_over():  # written since the last look
                self._kill_for_memory(self._monitor)
            wire.send(self._link, wire.SYNC)

    def _answer(self, listener: notify.Listener) -> None:
        notice = listener.receive()
        if self._metadata and not (self._observer or self._shared_descriptors):
            notice = self._metadata.answer_many(notice, listener)
        if not notice:
            return
        if notice.call == number("clone"):
            self._shared_descriptors = True
            return notice.let_through()
        observed = self._observer and self._observer.began(notice.thread, notice.call, notice.args)
        if self._metadata and self._metadata.handles(notice):
            code = self._metadata.answer(notice)
            if observed and self._observer:
                self._observer.ended(notice.thread, -code)
            notice.reply(code)
        elif self._connects and notice.call == number("connect"):
            if observed and self._observer:
                self._observer.ended(notice.thread, -errno.EACCES)  # its result is not ours to see, so the plan decides
            self._connects.answer(notice)
        else:  # in the landlock tier only, where the root is the machine's
            from stockade.backends.linux.supervisor import ptys

            ptys.answer(notice, self.tree)

    def _report(self, message: bytes) -> None:
        with suppress(BlockingIOError):
            wire.send(self._status, message)

    def _reap(self) -> None:
        os.read(self._children, 4096)
        for _ in range(256):  # bounded, so that a flood of forks cannot starve the other duties
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | ALL_CHILDREN)
            if not pid:
                return
            tracer = self._tracer
            if pid == self._init and (not tracer or not os.WIFSTOPPED(status) or tracer.is_group_stop(status)):
                raise EOFError
            if tracer:
                tracer.on_status(pid, status)
        os.kill(os.getpid(), signal.SIGCHLD)


def main(start_message: StartMessage, control: Socket, status: Socket) -> NoReturn:
    """`control` goes to init. On `status` the supervisor reports, and its closing is the order to end."""
    supervisor = None
    try:
        gc.freeze()  # an object of the caller's must not close a descriptor whose number we have reused
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if os.getsid(0) != os.getpid():
            os.setsid()
        close_all_but(control.fileno(), status.fileno(), *start_message.streams)
        for sock in control, status:
            os.set_inheritable(sock.fileno(), False)
        status.setblocking(False)
        supervisor = _Supervisor(start_message, status)
        supervisor.start(control)
        control.close()
        supervisor.watch()
    except EOFError:
        pass
    except BaseException as error:
        _fail(status, error)
    finally:
        try:
            if supervisor:
                supervisor.end()
        finally:
            os._exit(0)
