"""What the actions share."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from stockade.cli.console import say
from stockade.cli.options import Parser
from stockade.cli.workspace import ACTIONS
from stockade.util.text import printable
from stockade.workspace.api import Workspace


def parser_for(action: str, usage: str, example: str, more: str = "", named: bool = True) -> Parser:
    summary = ACTIONS[action][1]
    usage = f"[NAME] {usage}" if named else usage
    parser = Parser(f"workspace {action}", usage, f"{summary[0].upper()}{summary[1:]}. {more}", example)
    if named:
        parser.add_argument("name", metavar="NAME", nargs="?", help="default: this project's workspace")
    return parser


def parse_action(parser: Parser, argv: list[str], takes: dict[str, tuple[str, ...]]) -> argparse.Namespace:
    """Parse one of the actions that share a parser, help and completion. `takes` has the arguments of each."""
    given = parser.parse_intermixed_args(argv)
    for each in parser._actions:
        if each.dest not in ("action", "help", *takes[given.action]) and getattr(given, each.dest) != each.default:
            parser.error(f"{given.action} takes no {'/'.join(each.option_strings) or each.metavar}")
    return given


def found(name: str | None) -> Workspace:
    return Workspace(name, progress=say)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with one line a row, so that it can be piped."""
    lines = [headings, *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a line. On a terminal, a spinner and the time so far stand under the lines."""
    if not os.isatty(2):
        yield say
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    with Progress(SpinnerColumn(), TimeElapsedColumn(), console=Console(stderr=True), transient=True) as display:
        display.add_task("", total=None)
        yield lambda text: display.console.out(f"stockade: {printable(text)}", highlight=False)
