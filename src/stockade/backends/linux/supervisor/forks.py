"""The process limit. The filter stops each fork, and the supervisor, as tracer, lets it go on or fails it.

RLIMIT_NPROC and the pids cgroup count threads. A seccomp listener would leave debuggers working, but a signal that
arrives while a fork waits for it makes the fork fail with EINTR, and dash then aborts the script.
"""

import errno
import struct
from collections.abc import Callable

from stockade.backends.linux.tree import Tree
from stockade.system import kernel
from stockade.system.libc import IOVEC, MACHINE, address, call
from stockade.util.debug import suppress

_BIRTHS = kernel.PTRACE_EVENT_FORK, kernel.PTRACE_EVENT_VFORK, kernel.PTRACE_EVENT_CLONE
# In 64-bit words: the size of struct user_regs_struct (x86-64) and of struct user_pt_regs (arm64), and places in them.
_X86_SIZE, _RAX, _ORIG_RAX = 27, 10, 15
_ARM_SIZE, _X0 = 34, 0


def _registers(request: int, thread: int, kind: int, data: bytearray) -> None:
    call("ptrace", request, thread, kind, bytearray(IOVEC.pack(address(data), len(data))))


def _fail_call(thread: int) -> None:
    """Skip the call by changing its number to -1, and set its result."""
    x86 = MACHINE == "x86_64"
    registers = bytearray(8 * (_X86_SIZE if x86 else _ARM_SIZE))
    _registers(kernel.PTRACE_GETREGSET, thread, kernel.NT_PRSTATUS, registers)
    struct.pack_into("q", registers, 8 * (_RAX if x86 else _X0), -errno.EAGAIN)
    if x86:
        struct.pack_into("q", registers, 8 * _ORIG_RAX, -1)
    else:
        _registers(kernel.PTRACE_SETREGSET, thread, kernel.NT_ARM_SYSTEM_CALL, bytearray(struct.pack("i", -1)))
    _registers(kernel.PTRACE_SETREGSET, thread, kernel.NT_PRSTATUS, registers)


class ForkLimit:
    """Lets forks through one at a time, so that the count is never behind."""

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
                    child = bytearray(8)
                    call("ptrace", kernel.PTRACE_GETEVENTMSG, thread, 0, child)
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
            call("ptrace", kernel.PTRACE_SYSCALL, thread)  # so that we also hear of a fork that fails
            self._forking = thread
        else:
            self._on_refusal()
            _fail_call(thread)
            call("ptrace", kernel.PTRACE_CONT, thread)
