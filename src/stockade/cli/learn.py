"""`stockade learn`."""

from functools import partial

from stockade.cli import options
from stockade.cli.console import confirm, say
from stockade.cli.run import TerminalUser
from stockade.plan.model import Denial, Flag
from stockade.services.learn import Learner
from stockade.services.learned_policy import LearnedPolicy, Sources
from stockade.util.text import printable, word


def _agrees(yes: bool, offer: Flag, denial: Denial) -> bool:
    what = f"it tried to {denial.action} {denial.target}"
    if not yes:
        return confirm(f"{what}. Allow {offer}?")
    only_reads = offer.name in ("read", "execute")
    say(printable(f"{what}: granted {offer}" if only_reads else f"{what}: --yes does not grant {offer}"))
    return only_reads


def main(argv: list[str]) -> int:
    parser = options.Parser(
        "learn",
        "[POLICY] [-o FILE] [--yes] -- CMD [ARG...]",
        "Run a command behind the wall, ask about each thing that it was denied, and run it again until it works. "
        "If it does, write the policy. The exit status is that of the last try.",
        "-o build.toml -- make",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write or amend this (default: -c's, or stockade.toml)")
    parser.add_argument("-y", "--yes", action="store_true", help="ask nothing, and grant reads only")
    options.add_policy(parser)
    cut = argv.index("--") if "--" in argv else len(argv)
    parsed, command = parser.parse_args(argv[:cut]), argv[cut + 1 :]
    if not (command and command[0]):
        parser.error("no command was given: put it after --")
    options.repair()
    sources = Sources(profile=parsed.profile, file=parsed.config, text=parsed.string, keywords=options.keywords(parsed))
    policy = LearnedPolicy(sources, parsed.output, command)
    learner = Learner(TerminalUser(), partial(_agrees, parsed.yes))
    saved = False
    try:
        if status := learner.learn(policy, command):
            say(f"the command fails with status {status}, and nothing more was allowed. No policy was written")
        else:
            saved, name = True, policy.name
            say(printable(f"the command works. Wrote {name}; use it: stockade run -c {word(name)} -- COMMAND"))
    finally:
        if learner.granted and not saved:
            say(f"to go on from what was allowed so far, add: {' '.join(learner.granted)}")
    return status
