"""`stockade run`."""

import argparse
import errno
import os

from stockade.cli import options
from stockade.cli.console import CANNOT_EXECUTE, NOT_FOUND, REFUSED, TIMED_OUT, say
from stockade.cli.foreground import Foreground, find_terminal
from stockade.core.errors import StockadeError
from stockade.core.plan import Denial, Plan
from stockade.core.text import printable, word
from stockade.linux.launch import Command
from stockade.policy.model import Settings
from stockade.sandbox.session import Session, preview


def _parse(argv: list[str], short_form: bool) -> tuple[argparse.Namespace, list[str]]:
    parser = options.Parser(
        "run",
        "[POLICY] [-l LOG] [-q] [--dry-run] [--] CMD [ARG...]",
        "Run a command behind the wall. The exit status is the command's own, or: 128+N for signal N, 124 timeout, "
        "137 stopped for memory, 125 Stockade refused or failed, 126 cannot execute, 127 not found.",
        "--read ~/data --timeout 600 -- make test",
    )
    parser.add_argument("-l", "--log", help="write the policy, the output and the exit status to this file")
    parser.add_argument("-q", "--quiet", action="store_true", help="no banner")
    parser.add_argument("--dry-run", action="store_true", help="print what would be enforced, and run nothing")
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
    if not (command and command[0]) and not parsed.dry_run:
        parser.error("no command was given: put it after --")
    return parsed, command


def _cautions(plan: Plan) -> list[str]:
    """What is said even with --quiet."""
    lines = [f"NOT ENFORCED: {gap}" for gap in plan.gaps] + [f"warning: {warning}" for warning in plan.warnings]
    return list(map(printable, lines))


def _dry_run(settings: Settings, command: list[str]) -> int:
    from stockade.cli.banner import banner, rights_name

    plan, wall = preview(settings, fork=True)
    lines = [*banner(plan, settings).split("\n"), *_cautions(plan), "paths:"]
    for path, zone in plan.zones.items():
        if zone.rights or not zone.implicit or plan.rights(os.path.dirname(path)):
            lines.append(f"  {rights_name(zone.rights):<12} {path}  ({zone.origin})")
    lines += [f"private HOME: {plan.home}"] if plan.home else []
    lines += ["mounts:", *(f"  {mount}" for mount in wall.mounts)] if wall.mounts else []
    lines += [f"  {action} {path}" for action, path in wall.covers]
    lines += [
        f"variables: {' '.join(sorted(plan.environment))}",
        f"command: {' '.join(map(word, command)) or '(none)'}",
    ]
    print(*map(printable, lines), sep="\n")
    return 0


def _not_started(error: OSError, program: str, session: Session) -> tuple[int, str]:
    from shutil import which

    if error.filename != program:
        return REFUSED, f"cannot enter the working folder {error.filename}: {error.strerror}"
    path = (
        program if "/" in program else which(program, os.F_OK, session.request([program], []).search) or which(program)
    )
    if not path or not os.path.exists(path):
        return NOT_FOUND, f"{program}: not found"
    real = os.path.realpath(path)
    if os.path.isdir(real) or not os.access(real, os.X_OK):
        cause = "it is not an executable file"
    elif not session.plan.allows("execute", real):
        system = real.startswith("/usr/") and not session.settings.system_dirs
        cause = "the policy does not grant it. Add " + (
            "system_dirs = true to [allow]" if system else f"--execute {word(real)}"
        )
    elif error.errno in (errno.ENOENT, errno.EACCES):
        cause = "its interpreter or loader is missing, or not granted. Check system_dirs and toolchains in [allow]"
    else:
        cause = f"{error.strerror}" + ". A script needs a #! line" * (error.errno == errno.ENOEXEC)
    return CANNOT_EXECUTE, f"cannot execute {program}: {cause}"


def _denied(denial: Denial) -> str:
    if denial.action == "fork":
        return f"refused a fork: the limit forbids {denial.target}. To allow it: {denial.flag}"
    return f"refused a connection to {denial.target}. " + (
        f"To allow it: {denial.flag}" if denial.flag else "No flag allows that"
    )


def _ended(command: Command, session: Session, quiet: bool) -> tuple[int, list[str]]:
    settings, code = session.settings, command.returncode or 0
    said = list(map(_denied, session.denials()))
    if session.gateway_died:
        said.append("the network gateway stopped during the run, so the network was off from then on")
    if command.lost:
        return REFUSED, [*said, str(session.running.ended())]
    if command.limit == "timeout":
        return TIMED_OUT, [*said, f"stopped by the timeout of {settings.timeout:g} s. Raise it with --timeout"]
    if command.limit == "memory":
        said.append(f"stopped by the memory limit of {settings.memory} MB. Raise it with --memory")
    elif code and settings.memory and not quiet:
        said.append(f"if it failed to allocate, the cause is the memory limit of {settings.memory} MB (--memory)")
    return (code if code >= 0 else 128 - code), said


def main(argv: list[str], short_form: bool) -> int:
    parsed, command = _parse(argv, short_form)
    settings = options.settings(parsed, command)
    if parsed.dry_run:
        return _dry_run(settings, command)
    outer = find_terminal()
    streams = tuple(fd for fd in (0, 1, 2) if fd or settings.stdin)
    session = Session(settings, fork=True, terminal=bool(outer), streams=streams)
    log = None
    try:
        if parsed.log is not None:
            from stockade.cli.log import Log

            log = Log(parsed.log, session, command)
    except StockadeError:
        session.close()
        raise
    if not parsed.quiet:
        from stockade.cli.banner import banner

        say(banner(session.plan, settings))
    for caution in _cautions(session.plan):
        say(caution)
        if log:
            log.note(caution)
    try:
        status, said = _ended(
            Foreground(session, outer, log.output if log else None).run(command), session, parsed.quiet
        )
    except OSError as error:
        if not error.filename:
            raise
        status, message = _not_started(error, command[0], session)
        said = [message]
    for message in said:
        say(printable(message))
    if log:
        log.finish(said, status)
    return status
