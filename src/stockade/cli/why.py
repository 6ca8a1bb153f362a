"""`stockade why`."""

import os

from stockade.cli import options
from stockade.core.errors import StockadeError
from stockade.core.paths import inside, parent, resolve
from stockade.core.plan import GIT_GUARD, Plan
from stockade.core.text import printable
from stockade.gateway.why import answer as answer_for_host
from stockade.linux.survey import Survey
from stockade.linux.why import answer
from stockade.sandbox.session import preview


def _real(action: str, target: str) -> str:
    from shutil import which

    if action == "execute" and "/" not in target:
        target = which(target) or target
    path = os.path.join(os.getcwd(), os.path.expanduser(target)).rstrip("/") or "/"
    if action == "delete" and os.path.islink(path):
        return os.path.join(resolve(parent(path)).real, os.path.basename(path))
    return resolve(path).real


def _remarks(plan: Plan, facts: Survey, action: str, path: str, allowed: bool) -> list[str]:
    watched = any(each.origin == GIT_GUARD and inside(path, each.real) for each in facts.found)
    hides = [hide for hide in facts.hides if hide.folder == parent(path) and hide.matches([os.path.basename(path)])]
    absent = not os.path.lexists(path)
    remarks = {
        "it does not exist": absent and action != "write",
        "once it exists, a hide pattern covers it": absent and bool(hides),
        "what could run a program is set aside: this tier only watches it": allowed and watched and action == "write",
        "inside, ~ is a private folder, where the command can keep a file of that name": not allowed
        and action == "write"
        and bool(plan.home)
        and inside(path, facts.home.real)
        and not plan.rights(parent(path)),
    }
    return [text for text, holds in remarks.items() if holds]


def main(argv: list[str]) -> int:
    parser = options.Parser(
        "why",
        "[POLICY] (read|write|execute|delete|connect) TARGET",
        "Say whether the policy allows an action, by which rule, and the smallest flag that would allow it. "
        "The exit status is 0 if it is allowed, and 1 if it is denied.",
        "read ~/.npmrc",
    )
    parser.add_argument("action", choices=("read", "write", "execute", "delete", "connect"))
    parser.add_argument("target", help="a path; for connect HOST[:PORT], a URL or a socket's path")
    options.add_policy(parser)
    parsed = parser.parse_args(argv)
    settings, action, target, remarks = options.settings(parsed), parsed.action, parsed.target, []
    if not target:
        raise StockadeError("the target is empty. Name a path or a host")
    plan, _, facts = preview(settings, fork=True)
    if action == "connect" and ("://" in target or "/" not in target):
        target, verdict = answer_for_host(settings, target)
    else:
        spelled, target = os.path.abspath(os.path.expanduser(target)), _real(action, target)
        shown = {link for each in facts.found for link, _ in each.links} | dict(facts.home.links).keys()
        unseen = [link for link, _ in resolve(spelled).links if link not in shown and not plan.rights(link)]
        via = spelled if unseen and plan.tier == "namespaces" and resolve(spelled).real == target else ""
        verdict = answer(plan, facts, action, target, via)
        remarks = _remarks(plan, facts, action, target, verdict.allowed)
    lines = [f"{'allowed' if verdict.allowed else 'denied'}: {action} {target}", f"  rule: {verdict.rule}"]
    if not verdict.allowed:
        lines.append(f"  to allow it: {verdict.flag}" if verdict.flag else "  no flag allows it")
    print(*map(printable, lines + [f"  note: {remark}" for remark in remarks]), sep="\n")
    return 0 if verdict.allowed else 1
