"""`stockade review`, and the two ends of `run --review`."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from stockade.backends.base import Compiled
from stockade.cli.console import say
from stockade.cli.options import Parser
from stockade.policy.expand import find_project
from stockade.policy.model import Settings
from stockade.policy.policy import working_folder
from stockade.review import apply_files, diff, lifecycle, resuming
from stockade.review.applying import Applier, Conflict
from stockade.review.commits.bundle import Commits
from stockade.review.layers import FOLDER, Change
from stockade.review.store import Contents, Review
from stockade.runtime.confined_git import GitError
from stockade.util import folders
from stockade.util.errors import StockadeError, reason
from stockade.util.paths import inside, parent
from stockade.util.text import abridged, printable, word

_SHOWN = 20


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StockadeError(
            f"{reason(error)}\nThe review is kept. Free some room on the disk of {error.filename or folders.state()}, "
            "and try again. `stockade review list --all` lists the reviews that take room in the state folder"
        ) from None


def _commits(contents: Contents) -> list[Commits]:
    return [Commits(**each) for each in contents.commits]


def _summary(review: Review, changes: list[Change], made: list[Commits]) -> str:
    users = [each for each in changes if not review.is_private(each.path)]
    if changes and not users and not made:
        return "changes to the private HOME or cache"
    files = sum(FOLDER not in (each.old.kind, each.new.kind) for each in users) or len(users)
    count = sum(len(each.log) for each in made)
    return f"{files} file{'s' * (files != 1)}" + f" and {count} commit{'s' * (count != 1)}" * bool(count)


def _listed(heading: str, items: list[str]) -> str:
    return "\n  ".join([heading, *map(printable, abridged(items, _SHOWN))])


def _waiting() -> Review:
    if not (found := _of_project()):
        raise StockadeError("this project has no review to go on in. Leave out --continue to begin one")
    found[-1].hold()
    resuming.resume(found[-1], _applier(found[-1]).contents)
    return found[-1]


def _applier(review: Review) -> Applier:
    applier = Applier(review)
    for line in applier.messages():
        say(printable(line))
    return applier


def _ended(name: str) -> tuple[Review, Contents | None]:
    """The review, now with its layers, and what it holds. If that is nothing, it is removed."""
    contents = lifecycle.seal(review := Review(name))
    if contents.files or contents.commits or contents.incomplete:
        return review, contents
    lifecycle.discard(review)
    for note in contents.notes:
        say(printable(note))
    return review, None


@_explaining_a_full_disk()
def around(
    settings: Settings, command: list[str], resume: bool, launch: Callable[[Settings, Callable[[Compiled], None]], int]
) -> int:
    """Run with a new review, or with `resume` in the waiting one, and say what is in it."""
    if resume:
        review = _waiting()
    else:
        (review := Review.create(settings.project, command)).hold()
    try:
        settings = settings._replace(review=review.folder)
        status = launch(settings, partial(lifecycle.prepare, review, settings))
    except StockadeError:
        _ended(review.name)  # it may have failed after the command had run
        raise
    review, contents = _ended(review.name)
    if not contents:
        say("nothing changed, so there is nothing to review")
        return status
    if flagged := diff.flagged(review, contents.files, made := _commits(contents)):
        say(_listed("these would run later, outside the sandbox:", flagged))
    summary = _summary(review, contents.files, made)
    say(f"{summary} in review {review.name}. Next: stockade review diff, then apply or discard")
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


def _paths(only: list[str] | None) -> list[str]:
    """The last name may be a link that is part of the change."""
    paths = [os.path.abspath(path) for path in only or ()]
    return [os.path.join(os.path.realpath(parent(path)), os.path.basename(path)) for path in paths]


def _chosen(changes: list[Change], only: list[str] | None) -> list[Change]:
    for path in (paths := _paths(only)):
        if not any(inside(each.path, path) for each in changes):
            raise StockadeError(f"--only: the review changes nothing at {path}. See `stockade review diff --names`")
    return apply_files.select(changes, paths) if paths else changes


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
        size = "running, or was killed"
        if review.sealed:
            size = _summary(review, (contents := review.contents()).files, _commits(contents))
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"] / 1e9))
        command = " ".join(map(word, run["command"]))[:60]
        print(printable("  ".join([review.name, started, *[run["project"] or "-"] * parsed.all, size, command])))
    if not reviews:
        say("there is no review" if parsed.all else "this project has no review")


def _diff(argv: list[str]) -> None:
    parser = _parser("diff", "[--only PATH] [--all] [--names] [--color]", "Show the change as a patch.", "--names")
    parser.add_argument("--only", metavar="PATH", action="append", help="this file or folder, and no commits")
    parser.add_argument("--all", action="store_true", help="also ignored folders, and the private HOME and cache")
    parser.add_argument("--names", action="store_true", help="list the paths, without their content")
    parser.add_argument("--color", action="store_true", help="as on a terminal, for a pager")
    parsed = parser.parse_args(argv)
    review = _pick(parsed.id)
    contents = _applier(review).contents
    todo, conflicts = apply_files.pending(_chosen(contents.files, parsed.only))
    conflicts = {path for path in conflicts if not review.is_private(path)}
    # A path that is asked for by name is shown, though it lies in an ignored folder.
    named = _paths(parsed.only)
    todo = [
        each._replace(group="") if parsed.all or any(each.group and inside(p, each.group) for p in named) else each
        for each in todo
    ]
    colour = parsed.color or (sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    screen = colour or sys.stdout.isatty()
    form = "names" if parsed.names else "screen" if screen else "whole"
    for line in diff.lines(review, todo, conflicts, [] if parsed.only else _commits(contents), contents.notes, form):
        sys.stdout.buffer.write(diff.for_screen(line, colour) if screen else line[1])


def _in_words(conflict: Conflict) -> str:
    places = [
        f"{each.path} (the run's: {each.source if each.new.digest else each.new.kind})" for each in conflict.changes
    ]
    if conflict.began:
        heading = "only a part was applied, since you changed these just now. Yours stay:"
    else:
        heading = "nothing was applied, since you have changed these as well, or have them open for writing:"
    return _listed(heading, places) + "\nTo keep yours and apply the rest: stockade review apply --skip-conflicts"


def _apply(argv: list[str]) -> None:
    usage = "[--only PATH] [--no-ignored] [--skip-conflicts]"
    parser = _parser("apply", usage, "Carry the change over to your files.", "--only src")
    parser.add_argument("--only", metavar="PATH", action="append", help="this file or folder, and no commits")
    parser.add_argument("--no-ignored", action="store_true", help="leave what `diff` shows only with --all")
    parser.add_argument("--skip-conflicts", action="store_true", help="leave the files that you have changed")
    parsed = parser.parse_args(argv)
    applier = Applier(review := _pick(parsed.id))
    chosen = [each for each in _chosen(applier.contents.files, parsed.only) if not (parsed.no_ignored and each.group)]
    try:
        with _explaining_a_full_disk():
            done = applier.apply(chosen, not parsed.only, parsed.skip_conflicts)
    except Conflict as conflict:
        raise StockadeError(_in_words(conflict)) from None
    except (OSError, GitError) as error:
        locked = isinstance(error, GitError) and ".lock" in str(error)
        remedy = "If no git is at work there, remove that lock" if locked else "Mend that"
        raise StockadeError(f"{reason(error)}\nThe review is kept. {remedy}, and apply it again") from None
    finally:
        for line in applier.messages():
            say(printable(line))
    if flagged := diff.flagged(review, done.files, done.commits):
        say(_listed("these run later, outside the sandbox:", flagged))
    messages = [f"applied {_summary(review, done.files, done.commits)}", *done.messages, *applier.contents.notes]
    if done.kept:
        messages.append(f"review {review.name} keeps the rest. To drop it: stockade review discard {review.name}")
    for line in messages:
        say(printable(line))


def _discard(argv: list[str]) -> None:
    parsed = _parser("discard", "", "Remove a review, and leave your files as they are.", "").parse_args(argv)
    if (review := _pick(parsed.id)).is_applying:
        _applier(review)
    lifecycle.discard(review)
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
    with _explaining_a_full_disk():
        ACTIONS[parser.parse_args(argv[:1]).action](argv[1:])
    return 0
