"""Before a run: no file that it can write is a hard link to one outside its project."""

import os
from collections.abc import Callable
from typing import Any

from stockade.changes import hardlinks, scan
from stockade.changes.scan import Scan
from stockade.core.errors import StockadeError, reason
from stockade.core.paths import nearest
from stockade.core.plan import CHANGE, Plan
from stockade.core.text import abridged, printable, word

_WORTH_A_WORD = 10 << 20


def _in_ignored(listed: list[tuple[str, list[str]]], since: int) -> hardlinks.Linked:
    """A file is linked into a folder, which changes that. But its other names may be in the rest."""
    recent = [each for each in listed if scan.changed_since(since, each[0])]
    found = hardlinks.linked(recent)
    return hardlinks.linked(listed) if found and len(recent) < len(listed) else found


def _shared(tree: Scan, notes: dict[str, Any]) -> list[tuple[os.stat_result, list[str]]]:
    """The files that have a name outside the tree, as far as its folders have changed since they were last checked."""
    unchecked = {folder: scan.entries(folder)[1] for folder in tree.memory.get("unchecked", ())} | tree.fresh
    ignored = set(tree.ignored)
    found = hardlinks.linked(each for each in unchecked.items() if each[0] not in ignored)
    for folder, listed in tree.walked.items():
        for key, (status, paths) in _in_ignored(listed, notes.get(folder, {}).get("checked", 0)).items():
            found.setdefault(key, (status, []))[1].extend(paths)
    return [(status, paths) for status, paths in found.values() if len(paths) < status.st_nlink]


def unshare(tree: Scan, plan: Plan, more: list[str], say: Callable[[str], None]) -> None:
    """`more` are folders that the scan does not enter, and that count as ignored."""
    tree.walk_ignored(more)
    before = tree.memory.get("ignored", {})
    notes = {folder: before[folder] for folder in (*tree.ignored, *more) if folder in before}
    shared = [each for each in _shared(tree, notes) if hardlinks.can_change(each[0])]
    _separate([each for each in shared if any(plan.rights(path) & CHANGE for path in each[1])], tree, say)
    for folder, listed in tree.walked.items():
        notes[folder] = {
            "sample": scan.sample([path for path, _ in listed]),
            "checked": tree.began,
            "repositories": [path for path, names in listed if scan.is_repository(names)],
        }
    # A later run may be allowed to write these.
    left = [path for _, paths in shared for path in paths if not plan.rights(path) & CHANGE]
    for folder in filter(None, {nearest(path, notes) for path in left}):
        notes[folder] |= {"sample": {folder: ()}, "checked": 0}
    unchecked = sorted({os.path.dirname(path) for path in left if not nearest(path, notes)})
    tree.changed |= bool(tree.walked) or notes.keys() != before.keys() or unchecked != tree.memory.get("unchecked", [])
    tree.memory |= {"ignored": notes, "unchecked": unchecked}
    tree.fresh, tree.walked = {}, {}


def _separate(shared: list[tuple[os.stat_result, list[str]]], tree: Scan, say: Callable[[str], None]) -> None:
    size, ignored = sum(status.st_size for status, _ in shared), set(tree.ignored)
    places = sorted({nearest(paths[0], ignored) or os.path.dirname(paths[0]) for _, paths in shared})
    if size >= _WORTH_A_WORD:
        say(
            printable(
                f"{len(shared):,} files ({size >> 20:,} MB) in {', '.join(abridged(places, 3))} are hard links "
                "to files outside the project. Copying them, once, so that an edit inside changes no other"
            )
        )
    try:
        for _, paths in shared:
            hardlinks.separate(paths)
    except OSError as error:
        raise StockadeError(
            f"cannot give the project its own copy of its hard-linked files, {size >> 20:,} MB in all "
            f"({printable(reason(error))}). Mend that, or run with --readonly {word(places[0])}"
        ) from None
