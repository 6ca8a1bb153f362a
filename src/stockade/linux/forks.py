"""The process limit. The filter stops each fork, and the keeper, as tracer, lets it go on or fails it.

RLIMIT_NPROC and the pids cgroup count threads. A seccomp listener would leave debuggers working, but a signal that
arrives while a fork waits for it makes the fork fail with EINTR, and dash then aborts the script.
"""

import errno
import struct
from collections.abc import Callable
from contextlib import suppress

from stockade.linux.libc import MACHINE, address, call
from stockade.linux.tree import Tree

_CONT, _SYSCALL, _GETREGSET, _SETREGSET, _SEIZE, _LISTEN = 7, 24, 0x4204, 0x4205, 0x4206, 0x4208
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000  # SYSGOOD, FORK, VFORK, CLONE, EXEC, SECCOMP, EXITKILL
_EVENT_SECCOMP, _EVENT_STOP = 7, 128
_SIGTRAP, _CALL_ENDED = 5, 0x85
_NT_PRSTATUS, _NT_ARM_SYSTEM_CALL = 1, 0x404


def _registers(request: int, thread: int, kind: int, data: bytearray) -> None:
    call("ptrace", request, thread, kind, bytearray(struct.pack("PN", address(data), len(data))))


def _fail_call(thread: int) -> None:
    """Skip the call by changing its number to -1, and set its result."""
    x86 = MACHINE == "x86_64"
    registers = bytearray(8 * (27 if x86 else 34))
    _registers(_GETREGSET, thread, _NT_PRSTATUS, registers)
    struct.pack_into("q", registers, 8 * 10 if x86 else 0, -errno.EAGAIN)  # rax, or x0
    if x86:
        struct.pack_into("q", registers, 8 * 15, -1)  # orig_rax
    else:
        _registers(_SETREGSET, thread, _NT_ARM_SYSTEM_CALL, bytearray(struct.pack("i", -1)))
    _registers(_SETREGSET, thread, _NT_PRSTATUS, registers)


class Gate:
    """Forks go through one at a time, so the count is never behind."""

    def __init__(self, tree: Tree, init: int, limit: int, on_refusal: Callable[[], None]) -> None:
        call("ptrace", _SEIZE, init, 0, _OPTIONS)
        self._tree, self._init, self._limit = tree, init, limit
        self._forking: int | None = None
        self._waiting: list[int] = []
        self._on_refusal = on_refusal

    @staticmethod
    def is_group_stop(status: int) -> bool:
        return status >> 16 == _EVENT_STOP and (status >> 8) & 0xFF != _SIGTRAP

    def on_status(self, thread: int, status: int) -> None:
        """Take what `waitpid` said about a traced thread."""
        if thread == self._forking:  # whatever it does next, its fork is over
            self._forking = None
        if thread in self._waiting:
            self._waiting.remove(thread)
        event, signal = status >> 16, (status >> 8) & 0xFF
        with suppress(ProcessLookupError):  # killed meanwhile
            if event == _EVENT_SECCOMP:
                self._waiting.append(thread)
            elif self.is_group_stop(status):
                call("ptrace", _LISTEN, thread)
            elif status & 0xFF == 0x7F:
                call("ptrace", _CONT, thread, 0, 0 if event or signal == _CALL_ENDED else signal)
        while self._waiting and self._forking is None:
            with suppress(ProcessLookupError):
                self._decide(self._waiting.pop(0))

    def _decide(self, thread: int) -> None:
        if len(self._tree.descendants(self._init)) < self._limit:
            call("ptrace", _SYSCALL, thread)  # so that we also hear of a fork that fails
            self._forking = thread
        else:
            self._on_refusal()
            _fail_call(thread)
            call("ptrace", _CONT, thread)
