"""`workspace worktree`."""

import json

from stockade.cli.console import say
from stockade.cli.workspace.common import found, parse_action, parser_for
from stockade.cli.workspace.show import show_worktrees
from stockade.policy.model import GUEST_AGENTS
from stockade.util.text import word

_USAGE = "(add B [--agent A] [--prompt TEXT] | list [--json] | remove B [--force]) [--name N]"
_TAKES = {"add": ("name", "branch", "agent", "prompt"), "list": ("name", "json"), "remove": ("name", "branch", "force")}


def do_worktree(argv: list[str]) -> int:
    parser = parser_for("worktree", _USAGE, 'add fix --agent claude --prompt "Mend the tests"', named=False)
    add = parser.add_argument
    add("action", choices=_TAKES)
    add("branch", metavar="B", nargs="?", help="the host's or the guest's branch, or a new one from /workspace")
    add("--name", metavar="N", help="default: this project's workspace")
    add("--agent", metavar="A", choices=GUEST_AGENTS, help="start claude, codex or gemini there, detached")
    add("--prompt", metavar="TEXT", help="with this task")
    add("--force", action="store_true", help="even with dirty files, or an agent at work")
    add("--json", action="store_true", help="print it as JSON")
    given = parse_action(parser, argv, _TAKES)
    if given.action != "list" and not given.branch:
        parser.error("name a branch")
    workspace = found(given.name)
    if given.action == "add":
        path = workspace.add_worktree(given.branch, agent=given.agent, prompt=given.prompt)
        say(f"added {path}. To see it: stockade workspace attach {workspace.name} --worktree {word(given.branch)}")
    elif given.action == "remove":
        workspace.remove_worktree(given.branch, force=given.force)
        say("removed the worktree. Its branch stays in the guest")
    elif given.json:
        print(json.dumps(workspace.worktrees(), indent=2))
    else:
        show_worktrees(workspace.worktrees())
    return 0
