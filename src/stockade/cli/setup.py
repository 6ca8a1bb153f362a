"""`stockade setup`, and the question that a run asks where only the landlock tier starts."""

import os
import subprocess
import sys

from stockade.backends.base import Caller, TierNotChosen
from stockade.backends.linux.host import remedy
from stockade.backends.linux.host.tiers import TIERS, failure
from stockade.cli.console import REFUSED, ask, confirm, say
from stockade.cli.options import Parser
from stockade.util.errors import StockadeError
from stockade.util.text import word

_SMALLER = (
    "The landlock tier cannot hide a file in the project or protect git's hooks and config: it checks them when a run "
    "ends. It has no private loopback."
)


def _step() -> str | None:
    """The command that gives this machine the namespaces tier."""
    if settings := remedy.switched_off():
        lines = " ".join(map(word, settings))
        return f"printf '%s\\n' {lines} | sudo tee /etc/sysctl.d/60-stockade.conf | sudo sysctl -p -"
    return remedy.apparmor_command() if remedy.by_apparmor() else None


def _full_tier(confirmed: bool) -> bool:
    """Says whether it now works."""
    if not (cause := failure("namespaces", Caller(is_command_line=True))):
        return True
    say(f"the namespaces tier does not start here ({cause})")
    if remedy.in_container() or not (step := _step()):
        say(
            "a container must allow user namespaces and a fresh /proc. For Docker, start it with:\n"
            f"  {remedy.DOCKER}\n"
            "They loosen the container's own wall. To use the smaller tier instead: stockade setup --tier landlock"
        )
        return False
    say(f"this allows it, and needs root once:\n  {step}")
    if not (confirmed or (sys.stdin.isatty() and confirm("run it with sudo?"))):
        say("nothing was changed. Run that line yourself, or: stockade setup --yes")
        return False
    if subprocess.run(["/bin/sh", "-c", step], check=False).returncode:
        raise StockadeError("that step failed, so the namespaces tier is not set up")
    # AppArmor attaches a profile when a program starts, so this process would not show the change.
    again = [sys.argv[0]] if os.path.basename(sys.argv[0]) == "stockade" else [sys.executable, "-P", "-m", "stockade"]
    tried = subprocess.run(
        [*again, "run", "--dry-run", "-s", "", "--tier", "namespaces"], stdout=subprocess.DEVNULL, check=False
    )
    return not tried.returncode


def choose(refusal: TierNotChosen) -> None:
    """Ask once, on a terminal. Returns if the run can now go on in the landlock tier."""
    if not (sys.stdin and sys.stdin.isatty() and os.isatty(2)):
        raise refusal
    say(
        f"the namespaces tier does not start here ({refusal.failure}).\n"
        "  1. Set it up. This shows the step first, and needs root once.\n"
        f"  2. Use the smaller tier from now on. {_SMALLER}"
    )
    answer = ask("1, 2, or Enter to run nothing:")
    if answer == "2":
        return remedy.accept_landlock()
    if answer == "1" and _full_tier(confirmed=False):
        os.execv(sys.argv[0], sys.argv) if os.path.basename(sys.argv[0]) == "stockade" else os.execv(
            sys.executable, sys.orig_argv
        )
    raise StockadeError("nothing was run")


def main(argv: list[str]) -> int:
    parser = Parser(
        "setup",
        "[--tier landlock] [--yes]",
        "Get the full tier on this machine, or choose the smaller one.",
        "--tier landlock",
    )
    parser.add_argument(
        "--tier", choices=TIERS, default=TIERS[0], help="landlock: use it where the other does not start"
    )
    parser.add_argument("--yes", action="store_true", help="run the step with sudo without asking")
    parsed = parser.parse_args(argv)
    if parsed.tier == "landlock":
        remedy.accept_landlock()
        say(f"runs use the landlock tier where the namespaces tier does not start. {_SMALLER} To undo: stockade setup")
        return 0
    if not _full_tier(parsed.yes):
        return REFUSED
    remedy.forget_choice()
    say("the namespaces tier works, and runs use it")
    return 0
