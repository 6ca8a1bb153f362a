"""Starting a workspace's supervisor, and asking it things over a socket in the workspace's folder."""

import json
import os
import sys
from typing import Any

from stockade.workspace import daemon, disk
from stockade.workspace.store import Spec


def supervisor(spec: Spec) -> daemon.Daemon:
    return daemon.Daemon(spec.folder, "supervisor")


def address(spec: Spec) -> str:
    return f"{spec.folder}/control"


def start(spec: Spec) -> None:
    """Isolated, so that nothing is imported from the project, where the guest's commits land."""
    code = "import sys; sys.path.append(sys.argv[1]); from stockade.workspace.supervisor import main; main(sys.argv[2])"
    packages = os.path.abspath(f"{__file__}/../../..")
    supervisor(spec).start([sys.executable, "-E", "-P", "-c", code, packages, spec.name])


def ask(spec: Spec, reload: dict[str, str] | None = None) -> dict[str, Any] | None:
    """Its report, or None if it is not there. With `reload`, it first takes these variables and rereads the Spec."""
    try:
        with disk.connect(address(spec), 300) as sock, sock.makefile("rb") as stream:
            sock.sendall(json.dumps({"reload": reload}).encode() + b"\n")
            return dict(json.loads(stream.readline()))
    except (OSError, ValueError):
        return None
