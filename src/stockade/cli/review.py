"""`stockade review`, and the two ends of `run --review`."""

import os
import sys
import time
from collections.abc import Callable

from stockade.changes import apply
from stockade.changes.layers import FOLDER, Change
from stockade.changes.review import Review
from stockade.cli import diff
from stockade.cli.console import say
from stockade.cli.options import Parser
from stockade.core.errors import StockadeError, reason
from stockade.core.paths import inside, parent
from stockade.core.text import abridged, printable, word
from stockade.policy.expand import find_project
from stockade.policy.model import Settings
from stockade.policy.policy import working_folder
from stockade.sandbox import branches, reviewing
from stockade.sandbox.bundle import REFUSED, Commits
from stockade.sandbox.git import GitError

_SHOWN = 20


def _contents(review: Review) -> tuple[list[Change], list[Commits], list[str]]:
    reviewing.seal(review)
    changes, stored, notes = review.contents()
    return changes, [Commits(**each) for each in stored], notes


def _summary(changes: list[Change], made: list[Commits]) -> str:
    files = sum(FOLDER not in (each.old.kind, each.new.kind) for each in changes) or len(changes)
    count = sum(len(each.log) for each in made)
    return f"{files} file{'s' * (files != 1)}" + f" and {count} commit{'s' * (count != 1)}" * bool(count)


def _listed(heading: str, items: list[str]) -> str:
    return "\n  ".join([heading, *map(printable, abridged(items, _SHOWN))])


def around(settings: Settings, command: list[str], launch: Callable[[Settings], int]) -> int:
    """Run with a new review, and say what is in it."""
    review = Review.create(settings.project, command)
    review.hold()
    try:
        status = launch(settings._replace(review=review.folder))
    except StockadeError:
        reviewing.seal(review := Review(review.name))  # it may have failed after the command had run
        if not any(review.contents()):
            reviewing.discard(review)
        raise
    review = Review(review.name)  # now with its layers
    changes, made, notes = _contents(review)
    if changes or made or any(note.startswith(REFUSED) for note in notes):
        if flagged := diff.flagged(review, changes, made):
            say(_listed("these would run later, outside the sandbox:", flagged))
        say(f"{_summary(changes, made)} in review {review.name}. Next: stockade review diff, then apply or discard")
    else:
        reviewing.discard(review)
        say("\n".join([*map(printable, notes), "nothing changed, so there is nothing to review"]))
    return status


def _of_project() -> list[Review]:
    project = find_project(working_folder())
    return [each for each in Review.every() if each.run["project"] == project]


def _pick(name: str | None) -> Review:
    found = Review.named(name) if name else _of_project()
    if not found:
        missing = f"there is no review {name!r}" if name else "this project has no review"
        raise StockadeError(f"{missing}. `stockade review list --all` lists them; `stockade run --review` makes one")
    found[-1].hold()
    return found[-1]


def _chosen(changes: list[Change], only: list[str] | None) -> list[Change]:
    paths = [os.path.abspath(path) for path in only or ()]
    # The last name may be a link that is part of the change.
    paths = [os.path.join(os.path.realpath(parent(path)), os.path.basename(path)) for path in paths]
    for path in paths:
        if not any(inside(each.path, path) for each in changes):
            raise StockadeError(f"--only: the review changes nothing at {path}. See `stockade review diff --names`")
    return apply.select(changes, paths) if paths else changes


def _parser(action: str, usage: str, description: str, example: str) -> Parser:
    parser = Parser(f"review {action}", f"[ID] {usage}", description, example)
    parser.add_argument("id", metavar="ID", nargs="?", help="default: this project's latest")
    return parser


def _list(argv: list[str]) -> None:
    parser = Parser("review list", "[--all]", "List this project's reviews.", "--all")
    parser.add_argument("--all", action="store_true", help="those of every project")
    parsed = parser.parse_args(argv)
    reviews = Review.every() if parsed.all else _of_project()
    for review in reviews:
        run = review.run
        size = _summary(*_contents(review)[:2]) if review.sealed else "running, or was killed"
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"] / 1e9))
        command = " ".join(map(word, run["command"]))[:60]
        print(printable("  ".join([review.name, started, *[run["project"] or "-"] * parsed.all, size, command])))
    if not reviews:
        say("there is no review" if parsed.all else "this project has no review")


def _diff(argv: list[str]) -> None:
    parser = _parser("diff", "[--only PATH] [--names] [--color]", "Show the change as a patch.", "--names")
    parser.add_argument("--only", metavar="PATH", action="append", help="this file or folder, and no commits")
    parser.add_argument("--names", action="store_true", help="list the paths, without their content")
    parser.add_argument("--color", action="store_true", help="as on a terminal, for a pager")
    parsed = parser.parse_args(argv)
    review = _pick(parsed.id)
    changes, made, notes = _contents(review)
    todo, conflicts = apply.pending(_chosen(changes, parsed.only))
    colour = parsed.color or (sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    screen = colour or sys.stdout.isatty()
    form = "names" if parsed.names else "screen" if screen else "whole"
    for line in diff.lines(review, todo, conflicts, [] if parsed.only else made, notes, form):
        sys.stdout.buffer.write(diff.for_screen(line, colour) if screen else line[1])


def _apply(argv: list[str]) -> None:
    parser = _parser("apply", "[--only PATH] [--skip-conflicts]", "Carry the change over to your files.", "--only src")
    parser.add_argument("--only", metavar="PATH", action="append", help="this file or folder, and no commits")
    parser.add_argument("--skip-conflicts", action="store_true", help="leave the files that you have changed")
    parsed = parser.parse_args(argv)
    review = _pick(parsed.id)
    changes, made, notes = _contents(review)
    todo, conflicts = apply.pending(_chosen(changes, parsed.only))
    if conflicts and not parsed.skip_conflicts:
        places = [
            f"{each.path} (the run's: {each.source if each.new.digest else each.new.kind})"
            for each in todo
            if each.path in conflicts
        ]
        raise StockadeError(
            _listed("nothing was applied, since you have changed these as well:", places)
            + "\nTo keep yours and apply the rest: stockade review apply --skip-conflicts"
        )
    todo, made = [each for each in todo if each.path not in conflicts], [] if parsed.only else made
    try:
        said = [f"{path} stays, as it is not empty" for path in apply.apply(todo, review.name)]
        said += [line for each in made for line in branches.take_in(review, each)]
    except (OSError, GitError) as error:
        locked = isinstance(error, GitError) and ".lock" in str(error)
        remedy = "If no git is at work there, remove that lock" if locked else "Mend that"
        raise StockadeError(f"{reason(error)}\nThe review is kept. {remedy}, and apply it again") from None
    if flagged := diff.flagged(review, todo, made):
        say(_listed("these run later, outside the sandbox:", flagged))
    said = [f"applied {_summary(todo, made)}", *said, *notes]
    if parsed.only or conflicts or any(note.startswith(REFUSED) for note in notes):
        said.append(f"review {review.name} keeps the rest. To drop it: stockade review discard {review.name}")
    else:
        apply.make_lasting(list(review.run["layers"]))
        reviewing.discard(review)
    for line in said:
        say(printable(line))


def _discard(argv: list[str]) -> None:
    parsed = _parser("discard", "", "Remove a review, and leave your files as they are.", "").parse_args(argv)
    reviewing.discard(review := _pick(parsed.id))
    say(f"discarded review {review.name}")


ACTIONS = {"list": _list, "diff": _diff, "apply": _apply, "discard": _discard}


def main(argv: list[str]) -> int:
    parser = Parser(
        "review",
        "(list | diff | apply | discard) [ID] [OPTION...]",
        "Show, apply or discard what `stockade run --review` changed.",
        "apply --only src",
    )
    parser.add_argument("action", choices=ACTIONS, help="each has its own --help")
    ACTIONS[parser.parse_args(argv[:1]).action](argv[1:])
    return 0
