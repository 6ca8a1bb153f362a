"""`stockade clean`."""

import sys

from stockade.cli.console import say
from stockade.cli.options import Parser
from stockade.core.text import printable
from stockade.sandbox.backend import repair


def main(argv: list[str]) -> int:
    Parser("clean", "", "Undo what killed runs left. Every run does this first.", "").parse_args(argv)
    said = repair()
    if sys.platform == "linux":
        from stockade.linux import scratch

        said += [f"removed {path}" for path in scratch.sweep(scratch.root())]
    say("\n".join(map(printable, said)) or "nothing was left")
    return 0
