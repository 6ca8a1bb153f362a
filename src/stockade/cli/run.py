"""`stockade run`."""

import argparse
from collections.abc import Callable
from functools import partial

from stockade import backends
from stockade.backends.base import Caller, Compiled, Console, TierNotChosen
from stockade.cli import options
from stockade.services import run as ending
from stockade.cli.console import confirm, say
from stockade.plan.model import Plan
from stockade.policy.model import Settings
from stockade.runtime.session import Session, preview
from stockade.util import folders
from stockade.util.errors import StockadeError
from stockade.util.paths import parent
from stockade.util.text import printable, word


def _parse(argv: list[str], short_form: bool) -> tuple[argparse.Namespace, list[str]]:
    parser = options.Parser(
        "run",
        "[POLICY] [-l LOG] [-q] [--dry-run] [--explain] [--review [--continue]] [--] CMD [ARG...]",
        "Run a command behind the wall. The exit status is the command's own, or: 128+N for signal N, 124 timeout, "
        "137 stopped for memory, 125 Stockade refused or failed, 126 cannot execute, 127 not found.",
        "--read ~/data --timeout 600 -- make test",
    )
    parser.add_argument("-l", "--log", help="write the policy, the output and the exit status to this file")
    parser.add_argument("-q", "--quiet", action="store_true", help="no banner")
    parser.add_argument("--dry-run", action="store_true", help="print what would be enforced, and run nothing")
    parser.add_argument("--explain", action="store_true", help="at the end, list what was denied, each with its flag")
    parser.add_argument("--review", action="store_true", help="keep the changes aside, for `stockade review`")
    parser.add_argument("--continue", dest="resume", action="store_true", help="go on in this project's waiting review")
    parser.add_argument("-x", "--exec", dest="marked", nargs=argparse.REMAINDER, help="the same as --")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options.add_policy(parser)
    # argparse drops a `--` at will, so it never sees one: what follows the first is the command's, or all of it.
    cut = argv.index("--") if "--" in argv else len(argv)
    parsed = parser.parse_args(argv[:cut])
    before = parsed.marked or parsed.command
    command = [*before, *argv[cut:]] if before else argv[cut + 1 :]
    if short_form and not options.names_policy(parsed):
        parser.error("this form needs -c FILE or -s TOML; for the project profile use `stockade run`")
    if parsed.resume and not parsed.review:
        parser.error("--continue goes with --review. If it is the command's own option, put the command after --")
    if not (command and command[0]) and not parsed.dry_run:
        parser.error("no command was given: put it after --")
    return parsed, command


def _cautions(plan: Plan) -> list[str]:
    """What is said even with --quiet."""
    lines = [f"NOT ENFORCED: {gap}" for gap in plan.gaps] + [f"warning: {warning}" for warning in plan.warnings]
    return list(map(printable, lines))


def _dry_run(settings: Settings, command: list[str]) -> int:
    from stockade.cli.banner import banner, rights_name

    compiled = preview(settings, Caller(is_command_line=True))
    plan = compiled.plan
    lines = [*banner(plan, settings).split("\n"), *_cautions(plan), "paths:"]
    for path, path_rights in plan.by_path.items():
        if path_rights.rights or not path_rights.rule.implicit or plan.rights(parent(path)):
            lines.append(
                f"  {rights_name(path_rights.rights):<12} {path_rights.rule.shown}  ({path_rights.rule.origin})"
            )
    lines += [f"private HOME: {plan.home}"] if plan.home else []
    lines += compiled.describe()
    lines += [
        f"variables: {' '.join(sorted(plan.environment))}",
        f"command: {' '.join(map(word, command)) or '(none)'}",
    ]
    print(*map(printable, lines), sep="\n")
    return 0


def main(argv: list[str], short_form: bool) -> int:
    parsed, command = _parse(argv, short_form)
    settings = options.settings(parsed, command)._replace(explain=parsed.explain)
    if parsed.review and not backends.has(backends.Feature.REVIEW):
        raise StockadeError("--review is for Linux only, so nothing was run")
    if short_form and command:
        settings = backends.current().short_form(settings, command[0])
    if parsed.dry_run:
        return _dry_run(
            settings._replace(review=f"{folders.state()}/(a new review)" if parsed.review else None), command
        )
    if parsed.review:
        from stockade.cli.review import around

        return around(
            settings,
            command,
            parsed.resume,
            lambda covered, prepare: launch(covered, command, parsed.quiet, parsed.log, before_start=prepare)[0],
        )
    return launch(settings, command, parsed.quiet, parsed.log)[0]


def _user_keeps(changes: list[str]) -> bool:
    heading = "these have changed during the run, and could run a program outside the sandbox:"
    say("\n  ".join([heading, *map(printable, changes)]))
    return confirm("keep them? Say yes only if you know that they are safe")


def _open(settings: Settings, console: Console, before_start: Callable[[Compiled], None] | None) -> Session:
    def keep(changes: list[str]) -> bool:
        return console.if_attended(partial(_user_keeps, changes))

    start = partial(Session, settings, console.caller, say=say, keep=keep, before_start=before_start)
    try:
        return start()
    except TierNotChosen as refusal:
        from stockade.cli import setup

        setup.choose(refusal)
    return start()


def launch(
    settings: Settings,
    command: list[str],
    quiet: bool,
    log_path: str | None = None,
    list_denials: bool = True,
    before_start: Callable[[Compiled], None] | None = None,
) -> tuple[int, Session]:
    """Run the command in the foreground, and say how it ended. Returns the exit status and the closed session."""
    console = backends.current().console(settings)
    session = _open(settings, console, before_start)
    log = None
    try:
        if log_path is not None:
            from stockade.services.log import Log

            log = Log(log_path, session, command, say)
    except StockadeError:
        session.close()
        raise
    if not quiet:
        from stockade.cli.banner import banner

        say(banner(session.plan, settings))
    for caution in _cautions(session.plan):
        say(caution)
        if log:
            log.note(caution)
    request = session.request(command, [0, 1, 2])._replace(last=True)
    try:
        child = console.run(session.instance, request, session.spawn, session.close, log.output if log else None)
        status, messages = ending.ended(child, session, quiet)
    except OSError as error:
        if not error.filename:
            raise
        status, messages = ending.not_started(error, request, session)
    messages = [*(ending.denials(session) if list_denials else ()), *session.notices(), *messages]
    for message in messages:
        say(printable(message))
    if log:
        every = [f"denied: {' '.join(denial)}" for denial in session.denials()] if settings.explain else []
        log.finish(every + messages, status)
    return status, session
