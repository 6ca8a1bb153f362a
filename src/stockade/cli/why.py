"""`stockade why`."""

from typing import Any

from stockade.cli import options
from stockade.services import inside
from stockade.services.why import why
from stockade.util.errors import StockadeError
from stockade.util.text import printable


def _ask(question: dict[str, Any]) -> dict[str, Any]:
    answer = inside.ask(question)
    if not answer or "error" in answer:
        raise StockadeError(answer.get("error") or "the sandbox did not answer. Try again")
    return answer


def _overview() -> int:
    answer = _ask({})
    lines = f"this is a Stockade sandbox: {answer['banner']}".split("\n")
    for action, target, flag in answer["denials"]:
        lines.append(f"refused: {action} {target}" + (f". To ask for it: stockade request {flag}" if flag else ""))
    print(*map(printable, lines), sep="\n")
    return 0


def main(argv: list[str]) -> int:
    parser = options.Parser(
        "why",
        "[POLICY] (read|write|execute|delete|connect) TARGET",
        "Say whether the policy allows an action, by which rule, and the smallest flag that would allow it. "
        "The exit status is 0 if it is allowed, and 1 if it is denied. Inside a sandbox, it answers for that sandbox, "
        "and with no arguments says what that may touch.",
        "read ~/.npmrc",
    )
    parser.add_argument("action", choices=("read", "write", "execute", "delete", "connect"))
    parser.add_argument("target", help="a path; for connect HOST[:PORT], a URL or a socket's path")
    options.add_policy(parser)
    if inside.is_inside() and not argv:
        return _overview()
    parsed = parser.parse_args(argv)
    if not parsed.target:
        raise StockadeError("the target is empty. Name a path or a host")
    if inside.is_inside() and not (options.names_policy(parsed) or options.keywords(parsed)):
        answer = _ask(inside.about(parsed.action, parsed.target))
        target, (allowed, rule, flag), remarks = answer["target"], answer["answer"], answer["remarks"]
        remedy = f"to ask for it: stockade request {flag}"
    else:
        options.advise(settings := options.settings(parsed))
        target, (allowed, rule, flag), remarks = why(settings, parsed.action, parsed.target)
        remedy = f"to allow it: {flag}"
    lines = [f"{'allowed' if allowed else 'denied'}: {parsed.action} {target}", f"  rule: {rule}"]
    if not allowed:
        lines.append(f"  {remedy}" if flag else "  no flag allows it")
    print(*map(printable, lines + [f"  note: {remark}" for remark in remarks]), sep="\n")
    return 0 if allowed else 1
