"""`stockade clean`."""

import os
import sys

from stockade.cli.console import say
from stockade.cli.options import Parser
from stockade.core import folders
from stockade.core.text import printable
from stockade.sandbox.backend import repair


def main(argv: list[str]) -> int:
    Parser(
        "clean",
        "",
        "Undo what killed runs left. Every run does this first. Also free the ports of stopped workspaces.",
        "",
    ).parse_args(argv)
    said = repair()
    if sys.platform == "linux":
        from stockade.changes import scan, swap
        from stockade.changes.mirror import store as mirrors
        from stockade.linux import scratch
        from stockade.workspace import lifecycle, store

        for mirror in mirrors.every():
            mirror.leave()
            said += mirror.take_notices() if os.path.lexists(mirror.path) else mirror.remove() or []
        scan.forget_removed()
        said += [f"removed {path}" for path in (*scratch.sweep(scratch.root()), *swap.expire())]
        said += lifecycle.clean() if os.path.isdir(f"{folders.state()}/{store.FORMAT}") else []
    say("\n".join(map(printable, said)) or "nothing was left")
    return 0
