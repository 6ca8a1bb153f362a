"""`stockade clean`."""

from stockade.changes import ledger
from stockade.cli.console import say
from stockade.cli.options import Parser
from stockade.core.text import printable
from stockade.linux import scratch


def main(argv: list[str]) -> int:
    Parser(
        "clean",
        "",
        "Remove the temp folders that killed runs left, and finish their guard's check. Every run does this first.",
        "",
    ).parse_args(argv)
    removed = scratch.sweep(scratch.root())
    say("\n".join([*(f"removed {path}" for path in removed), *map(printable, ledger.repair())]) or "nothing was left")
    return 0
