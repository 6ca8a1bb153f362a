"""What `review diff` prints. Git skips the lines that start with `#`, so the whole is a patch."""

import os
from collections.abc import Iterable, Iterator

from stockade.changes import later, patch
from stockade.changes.layers import ABSENT, FOLDER, Change
from stockade.changes.review import Review
from stockade.core.paths import inside, nearest, parent
from stockade.core.text import printable
from stockade.sandbox.bundle import Commits

_BOLD, _RED, _GREEN, _YELLOW, _CYAN = 1, 31, 32, 33, 36
_IN_HUNK = {b"+": _GREEN, b"-": _RED, b"@": _CYAN}
Line = tuple[int, bytes]  # with its colour


def runs_later(review: Review, path: str) -> bool:
    """The folders above the project do not count: an agent may keep its worktrees among its settings."""
    project = review.run["project"]
    own = path.removeprefix(parent(project).rstrip("/")) if project and inside(path, project) else path
    return later.runs_later(own) or bool(nearest(path, review.run["controls"]))


def _verb(change: Change) -> str:
    return "added" if change.old == ABSENT else "removed" if change.new == ABSENT else "changed"


def _name(review: Review, path: str) -> str:
    return path.removeprefix(f"{review.run['project']}/")


def flagged(review: Review, todo: list[Change], commits: list[Commits]) -> list[str]:
    files = (each for each in todo if {each.old.kind, each.new.kind} - {FOLDER, ABSENT.kind})
    found = {each.path: _verb(each) for each in files if runs_later(review, each.path)}
    committed = (f"{each.tree}/{path}" for each in commits for path in each.paths)
    found = {path: "committed" for path in committed if runs_later(review, path)} | found
    return [f"{verb} {_name(review, path)}" for path, verb in found.items()]


def _block(heading: str, items: Iterable[str], colour: int = 0) -> Iterator[Line]:
    lines = [f"#   {item}" for item in items]
    for line in [f"# {heading}:", *lines] if lines else ():
        yield colour, f"{printable(line)}\n".encode()


def _unshown(review: Review, todo: list[Change]) -> Iterator[str]:
    os.umask(umask := os.umask(0))
    parents = {os.path.dirname(each.path) for each in todo}
    for each in todo:
        _, old, new, _ = each
        odd = (
            (old.mode ^ new.mode) & (0o1777 if new.kind == FOLDER else 0o666)
            if old.kind == new.kind
            else new.mode & umask
        )
        if odd or not (patch.sections("", each) or each.path in parents):
            yield f"{_verb(each)} {_name(review, each.path)}" + f" (mode {new.mode:o})" * (new != ABSENT)


def _coloured(section: Iterator[bytes], whole: bool) -> Iterator[Line]:
    in_hunk = False
    for line in section:
        if line == patch.BINARY and not whole:
            yield _YELLOW, b"(binary or very large, and not shown)\n"
            return
        in_hunk |= line.startswith(b"@@")
        yield _IN_HUNK.get(line[:1], 0) if in_hunk else _BOLD, line


def lines(
    review: Review, todo: list[Change], conflicts: set[str], commits: list[Commits], notes: list[str], form: str
) -> Iterator[Line]:
    """`form` is "names", "screen" or "whole"."""
    yield from _block("RUNS LATER, OUTSIDE THE SANDBOX. Read these first", flagged(review, todo, commits), _YELLOW)
    yield from _block("You have changed these too", (_name(review, path) for path in sorted(conflicts)), _RED)
    for each in commits:
        refs = [f"{ref} is at {oid[:7]}" for ref, oid in each.moved.items()]
        refs += [f"HEAD is on {each.branches[1] or 'no branch'}"] * (each.branches[0] != each.branches[1])
        yield from _block(f"Commits in {each.tree}", [*each.log, *refs], _CYAN)
    yield from _block("Left out", notes)
    if form == "names":
        yield from ((0, printable(f"{_verb(each):<8}{_name(review, each.path)}").encode() + b"\n") for each in todo)
        return
    yield from _block("Folders and modes that a patch cannot hold", _unshown(review, todo))
    for change in sorted(todo, key=lambda each: not runs_later(review, each.path)):
        # Git would refuse the whole patch for a path outside the project.
        mark = b"" if inside(change.path, review.run["project"] or "\0") else b"# "
        as_text = form == "screen" and runs_later(review, change.path)  # a shell reads past a NUL
        for section in patch.sections(_name(review, change.path).removeprefix("/"), change, as_text):
            yield from ((colour, mark + line) for colour, line in _coloured(section, form == "whole" and not mark))


def for_screen(line: Line, colour: bool) -> bytes:
    """The sandbox chose this text, so none of it may drive the terminal."""
    text = printable(line[1].removesuffix(b"\n").decode(errors="backslashreplace"))
    return (f"\x1b[{line[0]}m{text}\x1b[m\n" if colour and line[0] else f"{text}\n").encode()
