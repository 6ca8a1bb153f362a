"""Init's entry point, in a child of the supervisor: it drops what it has inherited, confines itself, and serves."""

import fcntl
import os
from typing import NoReturn

from stockade.backends.linux import wire
from stockade.backends.linux.init.commands import Init
from stockade.backends.linux.init.confine import confine
from stockade.backends.linux.landlock import Ruleset
from stockade.backends.linux.spec import MountKind, StartMessage
from stockade.backends.linux.tree import Tree
from stockade.backends.linux.wire import Socket
from stockade.system import kernel
from stockade.system.libc import call, close_all_but, signal
from stockade.util import debug


def main(
    start_message: StartMessage, rules: Ruleset, control: Socket, supervisor: Socket, pty: tuple[int, ...]
) -> NoReturn:
    """Be init. `control` leads to the caller, and `pty` is a terminal's master and its other end, or empty."""
    spec, tree = start_message.spec, None
    try:
        debug.relay_through(lambda message: wire.send(supervisor, wire.LOG + message.encode(errors="replace")))
        close_all_but(control.fileno(), supervisor.fileno(), rules.fd, *pty)
        os.setsid()
        if spec.namespaces:
            call("prctl", kernel.PR_SET_PDEATHSIG, signal.SIGKILL)  # the kernel then ends the whole namespace
        else:
            tree = Tree()
        terminal = pty[1] if start_message.controlling else None
        if terminal is not None:
            fcntl.ioctl(terminal, kernel.TIOCSCTTY, 0)
        if spec.traced and not wire.receive(supervisor)[0]:  # it must be tracing us first
            raise EOFError
        listener = confine(spec, rules)
        if listener is not None:
            wire.send(supervisor, wire.READY, [listener])
            os.close(listener)
        debug.log(f"confined, with Landlock ABI {spec.abi} and seccomp")
        syncs = bool(spec.memory) or any(mount.kind is MountKind.APPEND for mount in spec.mounts)
        init = Init(control, supervisor, terminal, tree or Tree(), syncs)
        ready = wire.READY if listener is not None else wire.READY_WITHOUT_LISTENER
        wire.send(control, ready, (0, *pty))  # 0 is the null device, as opened in here
        if pty:
            os.close(pty[0])
        init.serve()
    except BaseException as error:
        if not isinstance(error, EOFError):
            wire.send_failure(control, error)
        if tree:  # in case it is the supervisor that has gone
            tree.end()
    finally:
        os._exit(0)
