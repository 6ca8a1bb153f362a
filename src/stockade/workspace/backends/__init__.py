"""What a kind of machine must offer. All else goes over ssh, and is the same code for each."""

from collections.abc import Callable
from importlib import import_module
from socket import socket
from typing import Protocol

from stockade.workspace.store import Spec

Say = Callable[[str], object]


class Backend(Protocol):
    """The caller holds the workspace's lock to change a machine. Each change can be repeated after a crash."""

    def __init__(self, spec: Spec) -> None: ...

    def running(self) -> bool: ...

    def start(self, say: Say) -> None:
        """Create what is missing, and run it. The user `agent` owns /workspace, /worktrees and its home, which last."""

    def connect(self, files: dict[str, str]) -> socket:
        """Put `files` into /run/stockade, and return a stream to `sshd -i` with the sshd_config among them.

        Raises OSError if it is worth trying again. The machine has no other way in or out.
        """

    def stop(self) -> None:
        """Nothing is connected by now."""

    def destroy(self) -> None:
        """Remove what lies outside the workspace's folder."""

    def console(self) -> str | None:
        """A file with what the machine itself has said."""


def of(spec: Spec) -> Backend:
    backend: Backend = import_module(f"{__name__}.{spec.backend}").Machine(spec)
    return backend
