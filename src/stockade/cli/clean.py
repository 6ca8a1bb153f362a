"""`stockade clean`."""

import os
import sys

from stockade.backends import Feature, current, has
from stockade.cli.console import confirm, say
from stockade.cli.options import Parser
from stockade.util import folders
from stockade.util.text import printable


def _offer_removal(agreed: bool) -> list[str]:
    """Never unasked: a project may have moved, or be on a disk that is not mounted."""
    from stockade.home import abandoned

    gone, unknown = abandoned.find()
    said = [f"no run has noted whose {folder} is. Remove it yourself if that project has gone" for folder in unknown]
    if not gone:
        return said
    lines = [printable(f"{project}: {folder}") for folder, project in gone.items()]
    say("\n  ".join(["these projects no longer exist, and have a private home or cache:", *lines]))
    if not agreed and not (sys.stdin.isatty() and confirm("remove these homes and caches?")):
        return [*said, "they stay. To remove them: stockade clean --yes"]
    return said + [f"removed {each}" if abandoned.remove(each) else f"a run is using {each}" for each in gone]


def main(argv: list[str]) -> int:
    parser = Parser(
        "clean",
        "[--yes]",
        "Undo what killed runs left. Every run does this first. Also free the ports of stopped workspaces, and offer "
        "to remove the private homes and caches of projects that no longer exist.",
        "",
    )
    parser.add_argument("-y", "--yes", action="store_true", help="remove those without asking")
    parsed = parser.parse_args(argv)
    said = current().recover()
    if has(Feature.GUARD):
        from stockade.guard import scan
        from stockade.guard.mirror import store as mirrors
        from stockade.system import replaced, scratch
        from stockade.workspace import lifecycle, store

        for mirror in mirrors.every():
            mirror.leave()
            said += mirror.take_notices() if os.path.lexists(mirror.path) else mirror.remove() or []
        scan.forget_removed()
        said += [f"removed {path}" for path in (*scratch.sweep(scratch.root()), *replaced.expire())]
        said += lifecycle.clean() if os.path.isdir(f"{folders.state()}/{store.FORMAT}") else []
        said += _offer_removal(parsed.yes)
    say("\n".join(map(printable, said)) or "nothing was left")
    return 0
