"""`stockade clean`."""

from stockade.cli.console import say
from stockade.cli.options import Parser
from stockade.linux import scratch


def main(argv: list[str]) -> int:
    Parser(
        "clean", "", "Remove the temp folders that killed runs left. Every run also does this first.", ""
    ).parse_args(argv)
    removed = scratch.sweep(scratch.root())
    say("\n".join(f"removed {path}" for path in removed) or "nothing was left")
    return 0
