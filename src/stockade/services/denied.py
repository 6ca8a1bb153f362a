"""Denials in words, and the fewest flags that would allow them."""

from collections import Counter
from collections.abc import Iterable

from stockade.plan.model import Denial
from stockade.policy.credentials import holds_credentials
from stockade.util.paths import ancestors, inside, parent
from stockade.util.text import printable, word

Grant = tuple[str, str]  # a flag without its dashes, and its value
_FOLDER_FLAGS = ("read", "write", "execute", "delete", "all")  # a folder may stand for its files
PATH_FLAGS = (*_FOLDER_FLAGS, "socket")
_HEADINGS = {"read": "reads", "write": "writes", "delete": "deletions", "execute": "programs", "connect": "connections"}
_SHOWN = 15


def grant(denial: Denial) -> Grant:
    return denial.flag.name, denial.flag.value


def widened(grants: Iterable[Grant], least: int, project: str | None) -> dict[Grant, Grant]:
    """For each grant, the one to offer: its folder, where `least` of them share one that is safe to name."""
    offers = {each: each for each in grants}
    paths = [each for each in offers if each[0] in _FOLDER_FLAGS]
    shared = Counter((flag, parent(path)) for flag, path in paths)
    wide = set(paths) | {
        (flag, folder)
        for (flag, folder), count in shared.items()
        if count >= least
        and folder.count("/") > 1
        and not (holds_credentials(folder) or inside(project or "/", folder) or inside(folder, project or "\0"))
    }
    for flag, path in paths:
        tops = (each for each in [path, *ancestors(path)][::-1] if (flag, each) in wide)
        offers[flag, path] = flag, next((top for top in tops if not holds_credentials(top)), path)
    return offers


def explained(denials: Iterable[Denial], project: str | None) -> list[str]:
    """A heading for each kind, and under it a line for each flag."""
    lines = []
    for action, heading in _HEADINGS.items():
        kind = [each for each in denials if each.action == action]
        offers = widened((grant(each) for each in kind if each.flag), 3, project)
        groups: dict[str, list[str]] = {}
        for each in kind:
            flag, value = offers[grant(each)] if each.flag else ("", "")
            remedy = f"--{flag} {word(value)}" if flag else "no flag allows it"
            if flag in PATH_FLAGS and holds_credentials(value):
                remedy += "  (may hold credentials)"
            groups.setdefault(remedy if flag else f"{remedy}\0{each.target}", []).append(each.target)
        lines += [f"denied {heading}:"] * bool(groups)
        for remedy, targets in list(groups.items())[:_SHOWN]:
            more = f" and {len(targets) - 1} more" * (len(targets) > 1)
            lines.append(printable(f"  {targets[0]}{more}: {remedy.partition(chr(0))[0]}"))
        lines += [f"  and {len(groups) - _SHOWN} more; --log lists them all"] * (len(groups) > _SHOWN)
    return lines
