"""A review's life: its layers before a sandbox starts, the list of changes afterwards, and its removal."""

import os
import stat
from contextlib import suppress

from stockade.changes.files import put, remove_tree
from stockade.changes.review import Review
from stockade.core.errors import StockadeError
from stockade.core.paths import ancestors, inside, parent
from stockade.linux.survey import Survey
from stockade.linux.wall import Wall
from stockade.policy.model import Settings
from stockade.sandbox import bundle

# The copies that editors make beside a file when they save it.
_BACKUPS = (
    "{}~",
    "{}.bak",
    "{}.swp",
    "{}.swo",
    ".{}.swp",
    ".{}.swo",
    "#{}#",
    "{}.tmp",
    "{}.orig",
    "{}___jb_tmp___",
    "{}___jb_old___",
)


def _lay_masks(source: str, layer: str, facts: Survey) -> None:
    """A layer between the host's files and the run's changes, which holds whatever the host does beneath it.

    It has git's configs without their tokens, and blocks the names that a hidden file's copies would get.
    """
    backups = (f"{parent(path)}/{form.format(os.path.basename(path))}" for path in facts.stand_ins for form in _BACKUPS)
    masks = {path: None for path in backups if not os.path.lexists(path)} | facts.git.without_tokens()
    for path, text in masks.items():
        if inside(parent(path), source):
            for folder in reversed([each for each in ancestors(path) if inside(each, source)]):
                os.makedirs(made := layer + folder[len(source) :], exist_ok=True)
                os.chmod(made, os.stat(folder).st_mode & 0o1777 | 0o700)
            if text is None:
                with suppress(OSError):  # the name is too long
                    os.mknod(layer + path[len(source) :], stat.S_IFCHR)  # a whiteout
            else:
                put(layer + path[len(source) :], stat.S_IFREG | 0o644, text)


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
            if first:
                _lay_masks(mount.source, f"{mount.layer}/masks", facts)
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
