"""The supervisor as tracer of the whole sandbox, for the calls that the filter stops: see `forks` and `observe`."""

import struct
from typing import TYPE_CHECKING

from stockade.system.libc import call, number
from stockade.util.debug import suppress

if TYPE_CHECKING:
    from stockade.backends.linux.supervisor.forks import ForkLimit
    from stockade.backends.linux.supervisor.observe import Observer

CONT, SYSCALL, _SEIZE, _LISTEN, _GET_SYSCALL_INFO = 7, 24, 0x4206, 0x4208, 0x420E
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000  # SYSGOOD, FORK, VFORK, CLONE, EXEC, SECCOMP, EXITKILL
_EVENT_EXEC, _EVENT_SECCOMP, _EVENT_STOP = 4, 7, 128
_SIGTRAP, _CALL_ENDED = 5, 0x85
_FORKS = number("clone"), number("fork"), number("vfork")


def _call_info(thread: int) -> tuple[int, ...]:
    """At a call's start its number and arguments; at its end, first its result."""
    call("ptrace", _GET_SYSCALL_INFO, thread, 88, info := bytearray(88))
    return struct.unpack_from("q6Q", info, 24)


class Tracer:
    def __init__(self, init: int, forks: "ForkLimit | None", observer: "Observer | None") -> None:
        call("ptrace", _SEIZE, init, 0, _OPTIONS)
        self._forks, self._observer = forks, observer

    @staticmethod
    def is_group_stop(status: int) -> bool:
        return status >> 16 == _EVENT_STOP and (status >> 8) & 0xFF != _SIGTRAP

    def on_status(self, thread: int, status: int) -> None:
        """Take what `waitpid` said about a traced thread."""
        forks, observer = self._forks, self._observer
        event, signal, stopped = status >> 16, (status >> 8) & 0xFF, status & 0xFF == 0x7F
        if forks:
            forks.heard_from(thread, event, not stopped)
        with suppress(ProcessLookupError):  # killed meanwhile
            if event == _EVENT_SECCOMP:
                self._on_call(thread)
            elif self.is_group_stop(status):
                call("ptrace", _LISTEN, thread)
            else:
                if observer and (not stopped or event == _EVENT_EXEC or signal == _CALL_ENDED):
                    observer.ended(thread, _call_info(thread)[0] if stopped and not event else 0)
                if stopped:
                    call("ptrace", CONT, thread, 0, 0 if event or signal == _CALL_ENDED else signal)
        if forks:
            forks.admit()

    def _on_call(self, thread: int) -> None:
        which, *args = _call_info(thread)
        if self._forks and which in _FORKS:
            self._forks.waiting.append(thread)
        else:
            call("ptrace", SYSCALL if self._observer and self._observer.began(thread, which, args) else CONT, thread)
