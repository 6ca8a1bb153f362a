"""Which review the user means, and which of its changes."""

import os

from stockade.policy.expand import find_project
from stockade.policy.policy import working_folder
from stockade.review import apply_files
from stockade.review.layers import Change, Kind
from stockade.review.store import Review
from stockade.util.errors import StockadeError
from stockade.util.paths import inside, parent


def of_project() -> list[Review]:
    project = find_project(working_folder())
    return [each for each in Review.every() if each.run.project == project]


def pick(name: str | None) -> Review:
    """Find and lock the review of this name, or else the project's latest."""
    found = Review.named(name) if name else of_project()
    if not found:
        missing = f"there is no review {name!r}" if name else "this project has no review"
        raise StockadeError(f"{missing}. `stockade review list --all` lists them; `stockade run --review` makes one")
    found[-1].hold()
    return found[-1]


def _real_paths(only: list[str]) -> list[str]:
    """Resolve all but the last name of each, which may be a link that is part of the change."""
    return [os.path.join(os.path.realpath(parent(path)), os.path.basename(path)) for path in map(os.path.abspath, only)]


def chosen(changes: list[Change], only: list[str]) -> list[Change]:
    """Return the changes at or beneath the paths of `--only`, and the folders that lead there; or else all."""
    if not only:
        return changes
    paths = _real_paths(only)
    for path in paths:
        if not any(inside(each.path, path) for each in changes):
            raise StockadeError(f"--only: the review changes nothing at {path}. See `stockade review diff --names`")
    return [
        each
        for each in changes
        if any(inside(each.path, path) or (each.new.kind == Kind.FOLDER and inside(path, each.path)) for path in paths)
    ]


def to_show(review: Review, changes: list[Change], only: list[str], ignored_too: bool) -> tuple[list[Change], set[str]]:
    """Return the changes for a diff, and the conflicts. A path that is named shows even in an ignored folder."""
    todo, conflicts = apply_files.pending(chosen(changes, only))
    named = _real_paths(only)
    todo = [
        each._replace(group="") if ignored_too or any(each.group and inside(p, each.group) for p in named) else each
        for each in todo
    ]
    return todo, {path for path in conflicts if not review.is_private(path)}
