"""Starting a workspace's supervisor, and asking it things over a socket in the workspace's folder."""

import json
from typing import Any

from stockade.workspace import daemon, disk
from stockade.workspace.store import Spec


def supervisor(spec: Spec) -> daemon.Daemon:
    return daemon.Daemon(spec.folder, "supervisor")


def address(spec: Spec) -> str:
    return f"{spec.folder}/control"


def start(spec: Spec) -> None:
    supervisor(spec).start(daemon.python("stockade.workspace.supervisor", spec.name))


def ask(spec: Spec, reload: dict[str, str] | None = None) -> dict[str, Any] | None:
    """Its report, or None if it is not there. With `reload`, it first takes these variables and rereads the Spec."""
    try:
        with disk.connect(address(spec), 300) as sock, sock.makefile("rb") as stream:
            sock.sendall(json.dumps({"reload": reload}).encode() + b"\n")
            return dict(json.loads(stream.readline()))
    except (OSError, ValueError):
        return None
