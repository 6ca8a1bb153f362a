"""`stockade learn`."""

import os
import sys
from typing import Any

from stockade.cli import options
from stockade.cli.console import confirm, say
from stockade.cli.run import launch
from stockade.plan.model import Denial
from stockade.policy.credentials import holds_credentials
from stockade.runtime.session import Session
from stockade.services import denied
from stockade.services.denied import PATH_FLAGS, Grant
from stockade.services.learned_policy import Draft
from stockade.util.paths import inside, nearest
from stockade.util.text import printable, word

_MOST_ROUNDS = 50
_READS = ("read", "execute")


def _may_offer(denial: Denial, session: Session) -> bool:
    """The command chooses what gets denied, so it could ask for anything."""
    if not denial.flag:
        return False
    flag, value = denied.grant(denial)
    if flag not in PATH_FLAGS:
        return True
    closed = {each.real for each in session.plan.rules if each.key in ("deny", "hide", "guard")}
    plain = os.path.exists(value) and "${" not in value  # else a policy cannot name it
    return plain and not nearest(denial.target, closed) and not holds_credentials(value)


def _as_flag(grant: Grant) -> str:
    return f"--{grant[0]} {word(grant[1])}"


class _Learner:
    def __init__(self, yes: bool) -> None:
        self._yes = yes
        self._seen: dict[Grant, Denial] = {}
        self._asked: set[Grant] = set()
        self.granted: dict[Grant, Denial] = {}

    def consider(self, session: Session) -> bool:
        """Says whether anything more was granted."""
        denials, more = session.denials(), False
        offered = {each: _may_offer(each, session) for each in denials}
        fresh = {denied.grant(each): each for each in denials if offered[each]}
        if withheld := [each.target for each in denials if not offered[each]]:
            say(printable(f"not offered, being restricted, a credential or oddly named: {', '.join(withheld[:5])}"))
        self._seen = fresh | self._seen
        offers = denied.widened(self._seen, 2, session.settings.project)
        for own, denial in fresh.items():
            # If the folder was declined in an earlier round, the file alone may still be wanted.
            offer = own if offers[own] in self._asked and offers[own] not in self.granted else offers[own]
            if any(inside(path, os.path.realpath(offer[1])) for path in withheld if offer != own):
                offer = own
            if offer not in self._asked:
                self._asked.add(offer)
                if self._agrees(offer, denial):
                    self.granted = {old: why for old, why in self.granted.items() if offers.get(old) != offer}
                    self.granted[offer], more = denial, True
        return more

    def _agrees(self, offer: Grant, denial: Denial) -> bool:
        what, flag = f"it tried to {denial.action} {denial.target}", _as_flag(offer)
        if not self._yes:
            return confirm(f"{what}. Allow {flag}?")
        say(printable(f"{what}: " + (f"granted {flag}" if offer[0] in _READS else f"--yes does not grant {flag}")))
        return offer[0] in _READS

    def additions(self) -> list[tuple[str, Any, str]]:
        return [
            (
                flag.replace("-", "_"),
                int(value) if flag in ("host-port", "processes") else value,
                f"to {why.action} {why.target}",
            )
            for (flag, value), why in self.granted.items()
        ]


def _tries(draft: Draft, learner: _Learner, command: list[str]) -> int:
    """Returns the exit status of the last."""
    for _ in range(_MOST_ROUNDS):
        settings = draft.settings(learner.additions())._replace(explain=True)
        # Answers that come down a pipe are ours to read.
        settings = settings._replace(stdin=settings.stdin and sys.stdin.isatty())
        status, session = launch(settings, command, quiet=True, list_denials=False)
        if not status or status == 128 + 2 or not learner.consider(session):
            break
        say("running it again")
    return status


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
    draft, learner = Draft(parsed, command), _Learner(parsed.yes)
    saved = False
    try:
        if status := _tries(draft, learner, command):
            say(f"the command fails with status {status}, and nothing more was allowed. No policy was written")
        else:
            draft.save(learner.additions())
            saved = True
    finally:
        if learner.granted and not saved:
            say(f"to go on from what was allowed so far, add: {' '.join(map(_as_flag, learner.granted))}")
    return status
