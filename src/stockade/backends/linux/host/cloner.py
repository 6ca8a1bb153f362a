"""A short-lived helper that copies mounts of the host for a running sandbox, whose supervisor no longer sees them."""

import os
from typing import NoReturn

from stockade.backends.linux import wire
from stockade.backends.linux.spec import Mount
from stockade.backends.linux.supervisor import mounts
from stockade.system import kernel, mount_calls
from stockade.system.libc import call
from stockade.system.spawn import spawn
from stockade.util.debug import suppress
from stockade.util.errors import StockadeError


def cloned(wanted: tuple[Mount, ...]) -> list[int]:
    """Return a tree for each bind mount, not yet attached."""
    ours, theirs = wire.pair()
    try:
        try:
            pid = spawn(__name__, wanted, [theirs.fileno()])
        finally:
            theirs.close()
        ours.setblocking(True)
        message, trees = wire.receive(ours, len(wanted))
        with suppress(ChildProcessError):  # the caller may ignore SIGCHLD
            os.waitpid(pid, 0)
    finally:
        ours.close()
    if len(trees) != len(wanted):
        for tree in trees:
            os.close(tree)
        raise StockadeError(f"cannot mount it: {os.fsdecode(message[2:]) or 'a helper process failed'}")
    return trees


def start(wanted: tuple[Mount, ...]) -> NoReturn:
    caller = wire.Socket(fileno=3)
    try:
        mount_calls.unshare(kernel.CLONE_NEWNS, os.geteuid(), os.getegid())
        call("mount", 0, "/", 0, mount_calls.RECURSIVELY_PRIVATE)
        wire.send(caller, wire.READY, [mounts.of_host(mount) for mount in wanted])
    except BaseException as error:
        wire.send_failure(caller, error)
    finally:
        os._exit(0)
