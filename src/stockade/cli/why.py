"""`stockade why`."""

from stockade.cli import options
from stockade.services.why import why
from stockade.util.errors import StockadeError
from stockade.util.text import printable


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
    if not parsed.target:
        raise StockadeError("the target is empty. Name a path or a host")
    target, verdict, remarks = why(options.settings(parsed), parsed.action, parsed.target)
    lines = [f"{'allowed' if verdict.allowed else 'denied'}: {parsed.action} {target}", f"  rule: {verdict.rule}"]
    if not verdict.allowed:
        lines.append(f"  to allow it: {verdict.flag}" if verdict.flag else "  no flag allows it")
    print(*map(printable, lines + [f"  note: {remark}" for remark in remarks]), sep="\n")
    return 0 if verdict.allowed else 1
