"""The process limit. The filter stops each fork, and the supervisor, as tracer, lets it go on or fails it.

RLIMIT_NPROC and the pids cgroup count threads. A seccomp listener would leave debuggers working, but a signal that
arrives while a fork waits for it makes the fork fail with EINTR, and dash then aborts the script.
"""

import errno
import struct
from collections.abc import Callable

from stockade.backends.linux.supervisor.tracer import CONT, SYSCALL
from stockade.backends.linux.tree import Tree
from stockade.system.libc import MACHINE, address, call
from stockade.util.debug import suppress

_GETEVENTMSG, _GETREGSET, _SETREGSET = 0x4201, 0x4204, 0x4205
_BIRTHS = 1, 2, 3  # the events of fork, vfork and clone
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


class ForkLimit:
    """Forks go through one at a time, so the count is never behind."""

    def __init__(self, tree: Tree, init: int, limit: int, on_refusal: Callable[[], None]) -> None:
        self._tree, self._init, self._limit = tree, init, limit
        self._forking: int | None = None
        self._living: set[int] = set()  # a walk of /proc misses a child whose parent ends meanwhile
        self.waiting: list[int] = []
        self._on_refusal = on_refusal

    def heard_from(self, thread: int, event: int, ended: bool) -> None:
        if ended:
            self._living.discard(thread)
        if thread == self._forking:  # whatever it does next, its fork is over
            self._forking = None
            if event in _BIRTHS:
                with suppress(ProcessLookupError):
                    call("ptrace", _GETEVENTMSG, thread, 0, child := bytearray(8))
                    self._living.add(int.from_bytes(child, "little"))
        if thread in self.waiting:
            self.waiting.remove(thread)

    def admit(self) -> None:
        while self.waiting and self._forking is None:
            with suppress(ProcessLookupError):
                self._decide(self.waiting.pop(0))

    def _decide(self, thread: int) -> None:
        found = self._tree.descendants(self._init)  # with those that have ended, and are not reaped yet
        missed = {pid for pid in self._living.difference(found) if self._tree.names(f"{pid}/task")}
        self._living = missed | self._living.intersection(found)  # we may hear of an end before the birth
        if len(found) + len(missed) < self._limit:
            call("ptrace", SYSCALL, thread)  # so that we also hear of a fork that fails
            self._forking = thread
        else:
            self._on_refusal()
            _fail_call(thread)
            call("ptrace", CONT, thread)
