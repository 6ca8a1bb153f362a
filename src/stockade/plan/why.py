"""Whether a plan allows one action on one path, by which rule, and the smallest flag that would allow it."""

import os

from stockade.backends.linux.compile.landlock_rules import GIVES
from stockade.backends.linux.host.survey import ResolvedRule, Survey
from stockade.plan.model import ACTIONS, CHANGE, GIT_GUARD, Answer, Plan
from stockade.util.paths import ancestors, inside, parent
from stockade.util.text import word

_FLAGS = {"list": "read", "connect": "socket"}


def _named(rule: ResolvedRule) -> str:
    key = "readonly" if rule.key == "guard" else rule.key
    return f"{key} {rule.real}, from {rule.origin}"


def _lifting(rule: ResolvedRule, changes: bool, path: str) -> str:
    """Only a grant of the very path lifts these."""
    if rule.key == "hide":
        return f"--{'read' if not changes else 'write' if rule.kind == 'file' else 'all'} {word(rule.place)}"
    return f"--{'write' if path == rule.real and rule.kind == 'file' else 'all'} {word(rule.real)}"


def _granting(action: str, path: str) -> str:
    """A grant names something that exists."""
    path = parent(path) if action == "delete" else path
    there = next(each for each in (path, *ancestors(path)) if os.path.lexists(each))
    return f"--{_FLAGS.get(action, action)} {word(there)}"


def answer(plan: Plan, facts: Survey, action: str, path: str, via: str = "") -> Answer:
    """`path` holds no link. `via` leads to it through a link that is not there inside, and that a grant would bring."""
    action = "list" if action == "read" and os.path.isdir(path) else action
    bit, subject = ACTIONS[action], parent(path) if action == "delete" else path
    above = sorted((each for each in facts.found if inside(path, each.real)), key=lambda each: -len(each.real))
    if plan.allows(action, path) and via:
        return Answer(False, "its target is granted, but not the link that leads there", _granting(action, via))
    if plan.allows(action, path):
        grants = (each for each in above if GIVES.get(each.key, 0) & bit and inside(subject, each.real))
        return Answer(True, next(map(_named, grants), "every sandbox has it"))
    cuts = [
        each for each in above if each.key in ("deny", "hide") or (each.key in ("readonly", "guard") and bit & CHANGE)
    ]
    if final := [each for each in cuts if each.key != "hide" and each.origin != GIT_GUARD]:
        return Answer(False, _named(final[0]))
    if any(inside(path, own) for own in (facts.state, parent(facts.scratch))):
        return Answer(False, "Stockade's state and the temp folders of other sandboxes are kept out of every grant")
    if inside(path, "/proc"):
        return Answer(False, "every sandbox has /proc, to read and no more")
    if cuts:
        return Answer(False, _named(cuts[0]), _lifting(cuts[0], bool(bit & CHANGE), path))
    if plan.rights(subject) & bit:
        return Answer(False, "a restriction on something beneath it depends on that")
    return Answer(False, "no rule grants it", _granting(action, via or path))
