"""Denials in words, and the fewest flags that would allow them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from stockade.plan.model import Denial, Flag
from stockade.policy.credentials import holds_credentials, shows_private_key
from stockade.util.paths import ancestors, inside, parent
from stockade.util.text import printable

_FOLDER_FLAGS = ("read", "write", "execute", "delete", "all")  # a folder may stand for its files
PATH_FLAGS = (*_FOLDER_FLAGS, "socket")
_HEADINGS = {"read": "reads", "write": "writes", "delete": "deletions", "execute": "programs", "connect": "connections"}
_SHOWN = 15
_KEY = "private keys stay outside. To use one through your ssh agent: --with ssh"


def _safe_to_name(folder: str, project: str | None) -> bool:
    overlaps_project = project and (inside(project, folder) or inside(folder, project))
    return folder.count("/") > 1 and not overlaps_project and not holds_credentials(folder)


def widened(flags: Iterable[Flag], least: int, project: str | None) -> dict[Flag, Flag]:
    """Map each flag to the one to offer: its folder, where `least` of them share one that is safe to name."""
    offers = {flag: flag for flag in flags}
    on_paths = [flag for flag in offers if flag.name in _FOLDER_FLAGS]
    shared = Counter(Flag(flag.name, parent(flag.value)) for flag in on_paths)
    wide = {
        *on_paths,
        *(flag for flag, count in shared.items() if count >= least and _safe_to_name(flag.value, project)),
    }
    for flag in on_paths:
        widest_first = (Flag(flag.name, path) for path in reversed([flag.value, *ancestors(flag.value)]))
        offers[flag] = next((top for top in widest_first if top in wide and not holds_credentials(top.value)), flag)
    return offers


def _line(flag: Flag, targets: list[str]) -> str:
    more = f" and {len(targets) - 1} more" if len(targets) > 1 else ""
    caution = "  (may hold credentials)" if flag.name in PATH_FLAGS and holds_credentials(flag.value) else ""
    is_key = not flag and targets[0].startswith("/") and shows_private_key(targets[0])
    return printable(f"  {targets[0]}{more}: {flag or (_KEY if is_key else 'no flag allows it')}{caution}")


def explained(denials: Sequence[Denial], project: str | None) -> list[str]:
    """A heading for each kind, and under it a line for each flag, or for each target that has none."""
    lines = []
    for action, heading in _HEADINGS.items():
        kind = [each for each in denials if each.action == action]
        offers = widened((each.flag for each in kind), 3, project)
        groups: dict[tuple[Flag, str], list[str]] = {}
        for each in kind:
            groups.setdefault((offers[each.flag], "" if each.flag else each.target), []).append(each.target)
        if groups:
            lines.append(f"denied {heading}:")
        lines += [_line(flag, targets) for (flag, _), targets in list(groups.items())[:_SHOWN]]
        if len(groups) > _SHOWN:
            lines.append(f"  and {len(groups) - _SHOWN} more; --log lists them all")
    return lines
