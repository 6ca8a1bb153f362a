"""A review's life: its layers before a sandbox starts, the list of changes afterwards, and its removal."""

import errno
import os
import shutil
import stat
from itertools import product

from stockade.backends.base import Compiled
from stockade.guard.project import ProjectSurvey
from stockade.policy.model import Settings
from stockade.review import layers
from stockade.review.commits import export
from stockade.review.records import Contents
from stockade.review.store import Review
from stockade.review.swap import write_copy
from stockade.system import files
from stockade.system.files import put, remove_tree
from stockade.util import debug, folders
from stockade.util.debug import suppress
from stockade.util.errors import StockadeError
from stockade.util.paths import ancestors, inside, parent

_NEARLY_FULL = _MAX_LOGIN = 1 << 20
# The copies that editors make beside a file when they save it.
_BACKUPS = (
    *("{}~", "{}.bak", "{}.swp", "{}.swo", ".{}.swp", ".{}.swo", "#{}#", "{}.tmp", "{}.orig"),
    *("{}___jb_tmp___", "{}___jb_old___"),
)


def _lay_masks(source: str, layer: str, survey: ProjectSurvey) -> None:
    """Make a layer between the host's files and the run's changes, which holds whatever the host does beneath it.

    It has git's configs without their tokens, and blocks the names that a hidden file's copies would get.
    """
    backups = (
        f"{parent(path)}/{form.format(os.path.basename(path))}" for path in survey.stand_ins for form in _BACKUPS
    )
    masks = {path: None for path in backups if not os.path.lexists(path)} | survey.git.without_tokens()
    for path, text in masks.items():
        if inside(parent(path), source):
            for folder in reversed([each for each in ancestors(path) if inside(each, source)]):
                made = layer + folder[len(source) :]
                os.makedirs(made, exist_ok=True)
                os.chmod(made, os.stat(folder).st_mode & 0o1777 | 0o700)
            if text is None:
                with suppress(OSError):  # the name is too long
                    os.mknod(layer + path[len(source) :], stat.S_IFCHR)  # a whiteout
            else:
                put(layer + path[len(source) :], stat.S_IFREG | 0o644, text)


def _note_policy(review: Review, settings: Settings, survey: ProjectSurvey, layers: list[str]) -> None:
    """Add this run's policy to what the earlier runs in the review had."""
    run, repos = review.run, survey.git.repos
    home, cache = (folders.persistent(kind, settings.profile, settings.project or "/") for kind in ("home", "cache"))
    rules = [rule._replace(spelled="!" if rule.exception else "-") for rule in settings.access]
    run = run._replace(
        trees=run.trees | {tree: git for tree, git in repos.trees.items() if git in repos.folders},
        git=sorted({*run.git, *repos.folders}),
        controls=sorted({*run.controls, *repos.controls, *survey.policies, folders.config(), *survey.installation}),
        rules=[rule for rule in run.rules if rule not in rules] + rules,
        grants_git=settings.git or run.grants_git,
        private=sorted({*run.private, *({home, cache} & set(layers))}),
        logins=sorted({*run.logins, *(f"{home}/{path}" for path in settings.login)}),
    )
    review.save(run)


def _check_layer(review: Review, source: str) -> None:
    if inside(review.folder, source):
        raise StockadeError(
            f"--review cannot cover {source}, which holds Stockade's state. "
            "Grant the folders in it, or set XDG_STATE_HOME to a folder elsewhere"
        )


def _check_continues(review: Review, sources: list[str]) -> None:
    """Refuse a second layer on the same files, which would hide the first."""
    now, before = set(sources), set(review.run.layers)
    for source, earlier in product(now - before, before - now):
        if inside(source, earlier) or inside(earlier, source):
            raise StockadeError(
                f"review {review.name} covers {earlier}, and this run would write {source}. "
                "Give it the same writable grants, or apply the review first"
            )


def _copy_up(review: Review, path: str) -> None:
    """Copy a login into its layer.

    It is kept in step while the run lasts, and a mounted layer notices only changes to its own files.
    """
    data = files.read(path, _MAX_LOGIN)
    for folder in reversed(list(ancestors(path))):
        upper = review.upper(folder)
        if upper and not files.status(upper):
            with files.holder(upper, write=True) as (above, name):
                write_copy(folder, layers.state(folder), above, name)
    if upper := review.upper(path):
        put(upper, stat.S_IFREG | 0o600, data)


def prepare(review: Review, settings: Settings, compiled: Compiled) -> None:
    """Make the layers that the plan names, and record what the run begins from."""
    if not (project := compiled.project):
        raise StockadeError("this platform has no --review")
    layers = dict(compiled.plan.review_layers)
    for source in layers:
        _check_layer(review, source)
    _check_continues(review, list(layers))
    _note_policy(review, settings, project, list(layers))
    review.make_mountable(layers)
    export.note_refs(review)
    for source, layer in layers.items():
        masks = f"{layer}/masks"
        if os.path.exists(masks):
            remove_tree(masks)
        _lay_masks(source, masks, project)
    review.begin()
    for path in review.run.logins:
        with suppress(OSError):  # there is none
            _copy_up(review, path)


def seal(review: Review) -> Contents:
    """Work out what the review holds, unless that has been done. Also for a run that was killed."""
    if not review.sealed:
        changes, notes = review.changed_files()
        made = export.Export(review, changes)
        if made.incomplete and shutil.disk_usage(review.folder).free < _NEARLY_FULL:  # no fault of the commits
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), review.folder)
        committed = {f"{each.tree}/{path}" for each in made.commits for path in each.paths}
        changes = [each._replace(group="") if each.path in committed else each for each in changes]
        salt = os.urandom(8).hex()
        review.store(Contents(changes, made.commits, made.notes + notes, incomplete=made.incomplete, salt=salt))
        debug.log(f"sealed review {review.name}: {len(changes)} changes, commits in {len(made.commits)} work trees")
    return review.contents()


def conclude(review: Review) -> Contents:
    """Seal a review whose run has ended, and remove it if it holds nothing."""
    contents = seal(review)
    if contents.is_empty:
        discard(review)
    return contents


def discard(review: Review) -> None:
    """Remove a review. Its `run.json` is renamed first, so that a part never passes for the whole."""
    top = os.path.dirname(review.folder)
    os.rename(f"{review.folder}/run.json", f"{review.folder}/discarded")
    for name in os.listdir(top):
        if name == review.name or os.path.exists(f"{top}/{name}/discarded"):
            remove_tree(f"{top}/{name}")
