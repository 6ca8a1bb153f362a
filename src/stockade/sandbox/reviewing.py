"""A review's life: its layers before a sandbox starts, the list of changes afterwards, and its removal."""

import os

from stockade.changes.review import Review
from stockade.core.errors import StockadeError
from stockade.core.paths import inside
from stockade.linux.scratch import remove_tree
from stockade.linux.survey import Survey
from stockade.linux.wall import Wall
from stockade.policy.model import Settings
from stockade.sandbox import bundle


def prepare(folder: str, settings: Settings, facts: Survey, wall: Wall) -> None:
    review = Review(os.path.basename(folder))
    if first := not review.run["layers"]:  # else this is git, fetching the commits
        repos = facts.git.repos
        review.note(
            trees={tree: git for tree, git in repos.trees.items() if git in repos.folders},
            git=sorted(repos.folders),
            controls=[*repos.controls, *facts.policies, facts.config, *facts.installation],
            rules=[rule._replace(spelled="!" if rule.exception else "-") for rule in settings.access],
            grants_git=settings.git,
        )
    for mount in wall.mounts:
        if mount.layer:
            if inside(folder, mount.source):
                raise StockadeError(
                    f"--review cannot cover {mount.source}, which holds Stockade's state. "
                    "Grant the folders in it, or set XDG_STATE_HOME to a folder elsewhere"
                )
            review.add_layer(mount.source, mount.layer)
            if os.path.exists(work := f"{mount.layer}/work"):  # the kernel takes a used one for damaged
                remove_tree(work)
            os.mkdir(work)
    if first:
        bundle.note_refs(review)


def seal(review: Review) -> None:
    """Also for a run that was killed."""
    if not review.sealed:
        review.seal(*bundle.export(review))


def discard(review: Review) -> None:
    """Renamed first, so that a part of a review never passes for the whole."""
    top = os.path.dirname(review.folder)
    os.rename(f"{review.folder}/run.json", f"{review.folder}/discarded")
    for name in os.listdir(top):
        if name == review.name or os.path.exists(f"{top}/{name}/discarded"):
            remove_tree(f"{top}/{name}")
