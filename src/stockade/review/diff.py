"""What `review diff` prints. Git skips the lines that start with `#`, so the whole is a patch."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import partial

from stockade.guard import autorun
from stockade.review import patch
from stockade.review.layers import ABSENT, Change, Kind
from stockade.review.records import Commits
from stockade.review.store import Review
from stockade.util.paths import inside, nearest, parent
from stockade.util.text import abridged, printable

_BOLD, _RED, _GREEN, _YELLOW, _CYAN = 1, 31, 32, 33, 36
_IN_HUNK = {b"+": _GREEN, b"-": _RED, b"@": _CYAN}
_MOST_CONFLICTS = 100
_LONGEST_LINE = 1 << 16
Line = tuple[int, bytes]  # with its colour


class Form(Enum):
    NAMES = auto()  # the paths alone
    SCREEN = auto()  # for a person, so without binary content
    WHOLE = auto()  # for `git apply`


def runs_later(review: Review, path: str) -> bool:
    """Say whether a program outside may act on this file.

    The folders above the project do not count: an agent may keep its worktrees among its settings.
    """
    project = review.run.project
    own = path.removeprefix(parent(project).rstrip("/")) if project and inside(path, project) else path
    return autorun.runs_later(own) or bool(nearest(path, review.run.controls))


def _is_file(change: Change) -> bool:
    return bool({change.old.kind, change.new.kind} - {Kind.FOLDER, Kind.ABSENT})


def _verb(change: Change) -> str:
    return "added" if change.old == ABSENT else "removed" if change.new == ABSENT else "changed"


def _name(review: Review, path: str) -> str:
    return path.removeprefix(f"{review.run.project}/")


def flagged(review: Review, todo: list[Change], commits: list[Commits]) -> list[str]:
    files = (each for each in todo if _is_file(each) and not each.group)
    found = {each.path: _verb(each) for each in files if runs_later(review, each.path)}
    committed = (f"{each.tree}/{path}" for each in commits for path in each.paths)
    found = {path: "committed" for path in committed if runs_later(review, path)} | found
    return [f"{verb} {_name(review, path)}" for path, verb in found.items()]


def _block(heading: str, items: Iterable[str], colour: int = 0) -> Iterator[Line]:
    lines = [f"#   {item}" for item in items]
    for line in [f"# {heading}:", *lines] if lines else ():
        yield colour, f"{printable(line)}\n".encode()


def _unshown(review: Review, todo: list[Change]) -> Iterator[str]:
    """Describe the changes to folders and modes that a patch cannot hold."""
    umask = os.umask(0)
    os.umask(umask)
    parents = {os.path.dirname(each.path) for each in todo}
    for each in todo:
        old, new = each.old, each.new
        odd = (
            (old.mode ^ new.mode) & (0o1777 if new.kind == Kind.FOLDER else 0o666)
            if old.kind == new.kind
            else new.mode & umask
        )
        if odd or not (patch.sections("", each) or each.path in parents):
            mode = "" if new == ABSENT else f" (mode {new.mode:o})"
            yield f"{_verb(each)} {_name(review, each.path)}{mode}"


def _groups(review: Review, grouped: list[Change]) -> Iterator[Line]:
    """Yield a line for each folder whose changes are not shown."""
    counts: dict[str, Counter[str]] = {}
    for each in grouped:
        count = counts.setdefault(each.group, Counter())
        if _is_file(each):
            count[_verb(each)] += 1
            if not review.is_private(each.path) and runs_later(review, each.path):
                count["that an editor or shell opened there may act on"] += 1
    for folder, count in counts.items():
        name = f"the private {os.path.basename(folder)}" if review.is_private(folder) else f"{_name(review, folder)}/"
        what = ", ".join(f"{number} {words}" for words, number in count.items()) or "only folders"
        yield _CYAN, f"# {printable(name)} (shown with --all): {what}\n".encode()


def _described(commits: Commits) -> Iterator[str]:
    yield from commits.log
    yield from (f"{ref} is at {oid[:7]}" for ref, oid in commits.moved.items())
    if commits.branches[0] != commits.branches[1]:
        yield f"HEAD is on {commits.branches[1] or 'no branch'}"
    if commits.large_files:
        yield f"large files: {len(commits.large_files)}"
    if commits.dropped:
        yield f"amended or dropped, and kept in a reflog: {len(commits.dropped)}"
    if commits.patch:
        yield "they hold more than the files show: see the end of the diff"


def _committed(review: Review, commits: Commits) -> Iterator[Line]:
    yield _YELLOW, f"# Committed in {printable(commits.tree)}, and not what the files hold:\n".encode()
    with open(f"{review.folder}/{commits.patch}", "rb") as file:
        for line in iter(partial(file.readline, _LONGEST_LINE), b""):
            if line.startswith(b"diff --git"):  # this is no patch to apply
                line = b"in" + line.removeprefix(b"diff --git")
            yield _IN_HUNK.get(line[:1], 0), b"# " + line.removesuffix(b"\n") + b"\n"


def _coloured(section: Iterator[bytes], whole: bool) -> Iterator[Line]:
    in_hunk = False
    for line in section:
        if line == patch.BINARY and not whole:
            yield _YELLOW, b"(binary or very large, and not shown)\n"
            return
        in_hunk |= line.startswith(b"@@")
        yield _IN_HUNK.get(line[:1], 0) if in_hunk else _BOLD, line


def lines(
    review: Review, todo: list[Change], conflicts: set[str], commits: list[Commits], notes: list[str], form: Form
) -> Iterator[Line]:
    """Yield the lines of the diff. The changes that have a group are only counted."""
    yield from _block("RUNS LATER, OUTSIDE THE SANDBOX. Read these first", flagged(review, todo, commits), _YELLOW)
    yield from _block(
        "You have changed these too",
        abridged([_name(review, path) for path in sorted(conflicts)], _MOST_CONFLICTS),
        _RED,
    )
    for each in commits:
        yield from _block(f"Commits in {each.tree}", _described(each), _CYAN)
    yield from _block("Left out", notes)
    yield from _groups(review, [each for each in todo if each.group])
    todo = [each for each in todo if not each.group]
    if form is Form.NAMES:
        yield from ((0, printable(f"{_verb(each):<8}{_name(review, each.path)}").encode() + b"\n") for each in todo)
        return
    yield from _block("Folders and modes that a patch cannot hold", _unshown(review, todo))
    for change in sorted(todo, key=lambda each: not runs_later(review, each.path)):
        # Git would refuse the whole patch for a path outside the project.
        mark = b"" if inside(change.path, review.run.project or "\0") else b"# "
        as_text = form is Form.SCREEN and runs_later(review, change.path)  # a shell reads past a NUL
        for section in patch.sections(_name(review, change.path).removeprefix("/"), change, as_text):
            yield from ((colour, mark + line) for colour, line in _coloured(section, form is Form.WHOLE and not mark))
    for each in commits:
        if each.patch:
            yield from _committed(review, each)


def for_screen(line: Line, colour: bool) -> bytes:
    """Escape and colour a line. The sandbox chose this text, so none of it may drive the terminal."""
    code, data = line
    text = printable(data.removesuffix(b"\n").decode(errors="backslashreplace"))
    return (f"\x1b[{code}m{text}\x1b[m\n" if colour and code else f"{text}\n").encode()
