"""Zellij's web client. It listens in the guest, and reaches the host's loopback as any dev server does."""

import os
import re
import socket

from stockade.util.debug import suppress
from stockade.util.errors import StockadeError
from stockade.workspace import control, daemon, routes, terminal
from stockade.workspace.ssh import Link
from stockade.workspace.store import Spec

_PORTS = range(18082, 18182)
_ANSWER = re.compile(r"([\w.-]+)\n.*: ([0-9a-f-]{36})\s*", re.DOTALL | re.ASCII)


def serve(spec: Spec, worktree: str | None) -> dict[str, str]:
    if not spec.proxy:
        raise StockadeError("the web terminal needs the proxy, which workspace.toml turns off. Attach without --web")
    claimed = routes.claimed(spec)
    port = next(filter(routes.usable, sorted(_PORTS, key=lambda n: n not in claimed)), None)
    if not port:
        raise StockadeError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free for the web terminal. Free one")
    output = Link(spec).run(*terminal.SHELL, "web", *terminal.place(worktree), str(port))

    def routed() -> bool:
        rows = (control.ask(spec) or {}).get("ports", ())
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5):
            return any(row["port"] == port and row["url"] for row in rows)
        return False

    found = _ANSWER.fullmatch(os.fsdecode(output))
    if not found or not daemon.wait_until(routed, 60):
        raise StockadeError("Zellij's web client did not start. See `stockade workspace status`, under its port")
    return {"url": f"http://{spec.name}.localhost:{port}/{found[1]}", "token": found[2]}
