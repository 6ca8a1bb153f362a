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
from stockade.policy.model import Settings
from stockade.review import diff, lifecycle, resuming, selecting
from stockade.review.applying import Applier, Conflict
from stockade.review.layers import Change, Kind
from stockade.review.records import Commits, Contents
from stockade.review.store import Review
from stockade.runtime.confined_git import GitError, GitLockError
from stockade.util import folders
from stockade.util.errors import StockadeError, reason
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


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _summary(review: Review, changes: list[Change], made: list[Commits]) -> str:
    users = [each for each in changes if not review.is_private(each.path)]
    if changes and not users and not made:
        return "changes to the private HOME or cache"
    files = sum(Kind.FOLDER not in (each.old.kind, each.new.kind) for each in users) or len(users)
    count = sum(len(each.log) for each in made)
    return _counted(files, "file") + (f" and {_counted(count, 'commit')}" if count else "")


def _listed(heading: str, items: list[str]) -> str:
    return "\n  ".join([heading, *map(printable, abridged(items, _SHOWN))])


def _say_all(lines: list[str]) -> None:
    for line in lines:
        say(printable(line))


def _contents(review: Review) -> Contents:
    """Return what the review holds, and say where an earlier `apply` has put the user's files."""
    applier = Applier(review)
    _say_all(applier.messages())
    return applier.contents


def _conclude(review: Review) -> Contents:
    contents = lifecycle.conclude(review)
    if contents.is_empty:
        _say_all(contents.notes)
    return contents


@_explaining_a_full_disk()
def around(
    settings: Settings, command: list[str], resume: bool, launch: Callable[[Settings, Callable[[Compiled], None]], int]
) -> int:
    """Run with a new review, or with `resume` in the waiting one, and say what is in it."""
    if resume:
        if not selecting.of_project():
            raise StockadeError("this project has no review to go on in. Leave out --continue to begin one")
        review = selecting.pick(None)
        resuming.resume(review, _contents(review))
    else:
        review = Review.create(settings.project, command)
        review.hold()
    try:
        settings = settings._replace(review=review.folder)
        status = launch(settings, partial(lifecycle.prepare, review, settings))
    except StockadeError:
        _conclude(review)  # it may have failed after the command had run
        raise
    contents = _conclude(review)
    if contents.is_empty:
        say("nothing changed, so there is nothing to review")
        return status
    if flagged := diff.flagged(review, contents.files, contents.commits):
        say(_listed("these would run later, outside the sandbox:", flagged))
    summary = _summary(review, contents.files, contents.commits)
    say(f"{summary} in review {review.name}. Next: stockade review diff, then apply or discard")
    return status


def _parser(action: str, usage: str, description: str, example: str) -> Parser:
    parser = Parser(f"review {action}", f"[ID] {usage}", description, example)
    parser.add_argument("id", metavar="ID", nargs="?", help="default: this project's latest")
    return parser


def _list(argv: list[str]) -> None:
    parser = Parser("review list", "[--all]", "List this project's reviews.", "--all")
    parser.add_argument("--all", action="store_true", help="those of every project")
    parsed = parser.parse_args(argv)
    reviews = Review.every() if parsed.all else selecting.of_project()
    for review in reviews:
        run = review.run
        size = "running, or was killed"
        if review.sealed:
            contents = review.contents()
            size = _summary(review, contents.files, contents.commits)
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started / 1e9))
        command = " ".join(map(word, run.command))[:60]
        project = [run.project or "-"] if parsed.all else []
        print(printable("  ".join([review.name, started, *project, size, command])))
    if not reviews:
        say("there is no review" if parsed.all else "this project has no review")


def _diff(argv: list[str]) -> None:
    parser = _parser("diff", "[--only PATH] [--all] [--names] [--color]", "Show the change as a patch.", "--names")
    parser.add_argument("--only", metavar="PATH", action="append", help="this file or folder, and no commits")
    parser.add_argument("--all", action="store_true", help="also ignored folders, and the private HOME and cache")
    parser.add_argument("--names", action="store_true", help="list the paths, without their content")
    parser.add_argument("--color", action="store_true", help="as on a terminal, for a pager")
    parsed = parser.parse_args(argv)
    review = selecting.pick(parsed.id)
    contents = _contents(review)
    todo, conflicts = selecting.to_show(review, contents.files, parsed.only or [], ignored_too=parsed.all)
    colour = parsed.color or (sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    screen = colour or sys.stdout.isatty()
    form = diff.Form.NAMES if parsed.names else diff.Form.SCREEN if screen else diff.Form.WHOLE
    for line in diff.lines(review, todo, conflicts, [] if parsed.only else contents.commits, contents.notes, form):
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
    review = selecting.pick(parsed.id)
    applier = Applier(review)
    chosen = selecting.chosen(applier.contents.files, parsed.only or [])
    if parsed.no_ignored:
        chosen = [each for each in chosen if not each.group]
    try:
        with _explaining_a_full_disk():
            done = applier.apply(chosen, with_commits=not parsed.only, skip_conflicts=parsed.skip_conflicts)
    except Conflict as conflict:
        raise StockadeError(_in_words(conflict)) from None
    except (OSError, GitError) as error:
        remedy = "If no git is at work there, remove that lock" if isinstance(error, GitLockError) else "Mend that"
        raise StockadeError(f"{reason(error)}\nThe review is kept. {remedy}, and apply it again") from None
    finally:
        _say_all(applier.messages())
    if flagged := diff.flagged(review, done.files, done.commits):
        say(_listed("these run later, outside the sandbox:", flagged))
    messages = [f"applied {_summary(review, done.files, done.commits)}", *done.messages, *applier.contents.notes]
    if done.kept:
        messages.append(f"review {review.name} keeps the rest. To drop it: stockade review discard {review.name}")
    _say_all(messages)


def _discard(argv: list[str]) -> None:
    parsed = _parser("discard", "", "Remove a review, and leave your files as they are.", "").parse_args(argv)
    review = selecting.pick(parsed.id)
    if review.is_applying:
        _contents(review)  # which first puts back what a killed `apply` had taken out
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
