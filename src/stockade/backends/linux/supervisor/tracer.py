"""The supervisor as tracer of the whole sandbox, for the calls that the filter stops: see `forks` and `observe`."""

import os
import struct

from stockade.backends.linux.supervisor.forks import ForkLimit
from stockade.backends.linux.supervisor.observe import Observer
from stockade.system import kernel
from stockade.system.libc import call, number, signal
from stockade.util.debug import suppress

_OPTIONS = (
    kernel.PTRACE_O_TRACEFORK | kernel.PTRACE_O_TRACEVFORK | kernel.PTRACE_O_TRACECLONE | kernel.PTRACE_O_TRACEEXEC
)
_OPTIONS |= kernel.PTRACE_O_TRACESYSGOOD | kernel.PTRACE_O_TRACESECCOMP | kernel.PTRACE_O_EXITKILL
_CALL_ENDED = signal.SIGTRAP | 0x80  # as PTRACE_O_TRACESYSGOOD marks it
_SYSCALL_INFO = struct.Struct("24xq6Q8x")  # struct ptrace_syscall_info: seccomp.nr or exit.rval, and seccomp.args
_FORKS = number("clone"), number("fork"), number("vfork")


def _call_info(thread: int) -> tuple[int, ...]:
    """Return a call's number and arguments at its start. At its end, the first is its result."""
    info = bytearray(_SYSCALL_INFO.size)
    call("ptrace", kernel.PTRACE_GET_SYSCALL_INFO, thread, len(info), info)
    return _SYSCALL_INFO.unpack(info)


class Tracer:
    def __init__(self, init: int, forks: ForkLimit | None, observer: Observer | None) -> None:
        call("ptrace", kernel.PTRACE_SEIZE, init, 0, _OPTIONS)
        self._forks, self._observer = forks, observer

    @staticmethod
    def is_group_stop(status: int) -> bool:
        return status >> 16 == kernel.PTRACE_EVENT_STOP and os.WSTOPSIG(status) != signal.SIGTRAP

    def on_status(self, thread: int, status: int) -> None:
        """Take what `waitpid` said about a traced thread."""
        forks, observer = self._forks, self._observer
        event, stopped_by, stopped = status >> 16, os.WSTOPSIG(status), os.WIFSTOPPED(status)
        if forks:
            forks.heard_from(thread, event, not stopped)
        with suppress(ProcessLookupError):  # killed meanwhile
            if event == kernel.PTRACE_EVENT_SECCOMP:
                self._on_call(thread)
            elif self.is_group_stop(status):
                call("ptrace", kernel.PTRACE_LISTEN, thread)
            else:
                if observer and (not stopped or event == kernel.PTRACE_EVENT_EXEC or stopped_by == _CALL_ENDED):
                    observer.ended(thread, _call_info(thread)[0] if stopped and not event else 0)
                if stopped:
                    call(
                        "ptrace", kernel.PTRACE_CONT, thread, 0, 0 if event or stopped_by == _CALL_ENDED else stopped_by
                    )
        if forks:
            forks.admit()

    def _on_call(self, thread: int) -> None:
        which, *args = _call_info(thread)
        if self._forks and which in _FORKS:
            self._forks.waiting.append(thread)
        elif self._observer and self._observer.began(thread, which, args):
            call("ptrace", kernel.PTRACE_SYSCALL, thread)
        else:
            call("ptrace", kernel.PTRACE_CONT, thread)
