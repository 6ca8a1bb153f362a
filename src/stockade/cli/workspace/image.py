"""`workspace image`."""

import json

from stockade.cli.console import say
from stockade.cli.workspace.common import parser_for, progress, table
from stockade.workspace.api import Workspace


def do_image(argv: list[str]) -> int:
    usage, more = "(build [--package P] | list [--json] | remove ID)", "A new workspace gets the newest."
    parser = parser_for("image", usage, "build --package gcc --package make", more, named=False)
    parser.add_argument("action", choices=("build", "list", "remove"))
    parser.add_argument("id", metavar="ID", nargs="?", help="as `list` shows it")
    parser.add_argument("--package", metavar="P", action="append", default=[], help="add this Debian package")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    given = parser.parse_intermixed_args(argv)
    if bool(given.id) != (given.action == "remove") or (given.package and given.action != "build"):
        parser.error("`remove` takes an ID, and `build` takes --package")
    if given.action == "build":
        with progress() as show:
            image = Workspace.build_image(given.package, progress=show)
        print(image)
    elif given.action == "remove":
        Workspace.remove_image(given.id)
        say(f"removed {given.id}")
    elif given.json:
        print(json.dumps(Workspace.images(), indent=2))
    else:
        rows = (
            (
                each["id"],
                f"{each['bytes'] / 1e9:.1f} GB",
                *(" ".join(each[key]) or None for key in ("packages", "workspaces")),
            )
            for each in Workspace.images()
        )
        table(("ID", "SIZE", "PACKAGES", "WORKSPACES"), rows)
    return 0
