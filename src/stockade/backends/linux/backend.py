"""Choosing a tier on Linux: what each would enforce, and when the smaller one may stand in for the other."""

import os
import sys

from stockade.backends.linux.compile.plan import plan
from stockade.backends.linux.host import survey
from stockade.backends.linux.host.launch import Running, SetupError
from stockade.backends.linux.host.survey import Survey
from stockade.backends.linux.spec import LaunchSpec, StartMessage
from stockade.plan.model import WRITE, Gap, Plan, refusal
from stockade.policy.model import Settings
from stockade.policy.policy import working_folder
from stockade.system import libc
from stockade.util.errors import EnforcementError, StockadeError, reason
from stockade.util.paths import inside
from stockade.util.text import printable

TIERS = ("namespaces", "landlock")


def look(settings: Settings, fork: bool) -> Survey:
    if libc.MACHINE not in libc.MACHINES or sys.maxsize < 1 << 32:
        raise EnforcementError(
            f"the system call filter is for 64-bit Python on x86-64 and arm64; this is {libc.MACHINE}"
        )
    cwd = working_folder()
    if settings.root and not inside(cwd, settings.root):
        cwd = settings.root
    try:
        facts = survey.survey(settings, cwd)
    except OSError as error:
        raise StockadeError(f"cannot look at what the policy names: {reason(error)}") from None
    if matches := survey.by_profile(facts):
        from stockade.runtime.committed import committed

        facts = survey.spare(facts, committed(matches, settings, fork))
    return facts


class TierNotChosen(EnforcementError):
    """Only the landlock tier starts, it cannot hold a guard, and the user has not said that this will do."""

    def __init__(self, failure: str, gap: Gap) -> None:
        choices = (
            f"The namespaces tier does not start here ({failure}). Choose once:",
            "  stockade setup                   gets the full tier, and may need root",
            "  stockade setup --tier landlock   uses the smaller one, which checks git's files when a run ends",
        )
        super().__init__(str(refusal((gap,), choices)))
        self.failure = failure

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return EnforcementError, (str(self),)


def plan_or_refuse(settings: Settings, facts: Survey, tier: str, failure: str | None) -> tuple[Plan, LaunchSpec]:
    """Or its refusal. `failure` says why the namespaces tier did not start, if it was tried."""
    planned, spec = plan(settings, facts, tier)
    if not (failure or planned.gaps):
        return planned, spec
    from stockade.backends.linux.host import remedy

    guards = (each for each in facts.found if each.key == "guard" and each.kind != "absent")
    unheld = next((each for each in guards if planned.rights(each.real) & WRITE), None)
    if failure and unheld and not remedy.accepts_landlock():
        gap = Gap(unheld.origin, f"the landlock tier cannot stop a command from changing {unheld.real}", by_tier=True)
        if not settings.best_effort:
            raise TierNotChosen(failure, gap)
        planned = planned._replace(gaps=(*planned.gaps, gap))
    if planned.gaps and not settings.best_effort:
        raise refusal(planned.gaps, remedy.advice(failure) if any(gap.by_tier for gap in planned.gaps) else ())
    return planned, spec


def not_started(tier: str, error: SetupError, earlier: str | None) -> EnforcementError:
    from stockade.backends.linux.host import remedy

    also = f" Nor did the namespaces tier ({earlier})." if earlier else ""
    advice = "See `stockade setup`" if remedy.is_withheld(error.code) else remedy.for_shortage(error.code)
    return EnforcementError(
        f"{printable(f'the {tier} tier did not start, so nothing was run ({error}).{also}')} {advice}"
    )


def is_withheld(error: SetupError) -> bool:
    """Only then may the other tier be used. A shortage, or any other failure, is an error."""
    from stockade.backends.linux.host import remedy

    return remedy.is_withheld(error.code)


def _try(tier: str, fork: bool) -> SetupError | None:
    settings = Settings(tier=tier, best_effort=True)
    spec = plan(settings, look(settings, fork), tier)[1]
    try:  # without its rules, which name a temp folder that we do not make
        Running(StartMessage(spec._replace(rules={}), os.getpid()), fork).close()
    except SetupError as error:
        return error
    return None


def try_tier(tier: str, fork: bool) -> str | None:
    """Build an empty sandbox. Returns what went wrong, or None."""
    return printable(str(error)) if (error := _try(tier, fork)) else None


def preview(settings: Settings, fork: bool) -> tuple[Plan, LaunchSpec, Survey]:
    """What a Session would enforce, or its refusal. Changes nothing."""
    error = None if settings.tier == "landlock" else _try("namespaces", fork)
    if error and (settings.tier == "namespaces" or not is_withheld(error)):
        raise not_started("namespaces", error, None)
    facts, tier = look(settings, fork), "landlock" if error or settings.tier == "landlock" else "namespaces"
    return *plan_or_refuse(settings, facts, tier, printable(str(error)) if error else None), facts
