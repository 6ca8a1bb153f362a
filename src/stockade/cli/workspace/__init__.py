"""`stockade workspace`: picks the action."""

import sys
from importlib import import_module

from stockade.cli.console import REFUSED
from stockade.core.errors import StockadeError

# Its module, and its summary.
ACTIONS = {
    "start": ("start", "start this project's workspace, and make it if there is none"),
    "attach": ("enter", "show a worktree's lasting terminal, here or in a browser"),
    "exec": ("enter", "run a command in the guest"),
    "ssh": ("enter", "open a shell, or print an ssh config for an editor"),
    "sync": ("sync", "exchange commits, and bring artifacts"),
    "worktree": ("worktree", "add, list or remove worktrees, each with its own agent"),
    "status": ("show", "show agents, unsynced commits, dirty files, ports and denied hosts"),
    "list": ("show", "list all workspaces"),
    "logs": ("show", "show what the supervisor has noted"),
    "stop": ("sync", "shut it down, and keep its disk"),
    "destroy": ("start", "delete it, unless it holds work that is not synced"),
    "image": ("image", "build, list or remove the guest's images"),
}
_HELP = """\
usage: stockade workspace ACTION [OPTION...]

Give an agent a machine of its own, and take back only commits.

{actions}

Each action has its own --help.

example: stockade workspace start --agent claude"""


def main(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        actions = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in ACTIONS.items())
        print(_HELP.format(actions=actions), file=sys.stdout if argv else sys.stderr)
        return 0 if argv else REFUSED
    if argv[0] not in ACTIONS:
        raise StockadeError(f"{argv[0]!r} is not one of {', '.join(ACTIONS)}. See `stockade workspace --help`")
    status: int = getattr(import_module(f"{__name__}.{ACTIONS[argv[0]][0]}"), f"do_{argv[0]}")(argv[1:])
    return status
