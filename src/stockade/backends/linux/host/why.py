"""`why`, on Linux."""

import os

from stockade.backends.linux.host.survey import Survey
from stockade.backends.linux.host.tiers import preview
from stockade.gateway.why import answer as answer_for_host
from stockade.guard.hiding import Hiding
from stockade.plan.model import GIT_GUARD, Answer, Plan
from stockade.plan.why import answer
from stockade.policy.model import Settings
from stockade.util.paths import inside, nearest, parent, resolve


def _real(action: str, target: str) -> str:
    from shutil import which

    if action == "execute" and "/" not in target:
        target = which(target) or target
    path = os.path.join(os.getcwd(), os.path.expanduser(target)).rstrip("/") or "/"
    if action == "delete" and os.path.islink(path):
        return os.path.join(resolve(parent(path)).real, os.path.basename(path))
    return resolve(path).real


def _remarks(settings: Settings, plan: Plan, facts: Survey, action: str, path: str, allowed: bool) -> list[str]:
    controls = (
        allowed and action == "write" and any(e.origin == GIT_GUARD and inside(path, e.real) for e in facts.found)
    )
    copied = bool(nearest(path, plan.copies))
    hidden = Hiding(settings.access, settings.project, lambda _, top: resolve(top)).would_hide(path)
    absent = not os.path.lexists(path)
    remarks = {
        "it does not exist": absent and action != "write",
        "once it exists, a hide pattern covers it": absent and hidden,
        "what could run a program is set aside when the run ends": controls and not copied,
        "the command changes its own copy, and what could run a program stays there": controls and copied,
        "it opens, and holds only a comment": not allowed
        and action == "read"
        and path in facts.stand_ins
        and plan.tier == "namespaces",
        "inside, ~ is a private folder, where the command can keep a file of that name": not allowed
        and action == "write"
        and bool(plan.home)
        and inside(path, facts.home.real)
        and not plan.rights(parent(path)),
    }
    return [text for text, holds in remarks.items() if holds]


def why(settings: Settings, action: str, target: str) -> tuple[str, Answer, list[str]]:
    """The target in full, the answer, and remarks."""
    plan, _, facts = preview(settings, fork=True)
    if action == "connect" and ("://" in target or "/" not in target):
        return *answer_for_host(settings, target), []
    spelled, target = os.path.abspath(os.path.expanduser(target)), _real(action, target)
    shown = {link for each in facts.found for link, _ in each.links} | dict(facts.home.links).keys()
    unseen = [link for link, _ in resolve(spelled).links if link not in shown and not plan.rights(link)]
    via = spelled if unseen and plan.tier == "namespaces" and resolve(spelled).real == target else ""
    verdict = answer(plan, facts, action, target, via)
    return target, verdict, _remarks(settings, plan, facts, action, target, verdict.allowed)
