"""Puts git's files into a private HOME: see `git.identity`."""

import os
import re

from stockade.git import gitconfig, identity
from stockade.guard.project import ProjectSurvey
from stockade.home.homefiles import load, store
from stockade.plan.model import WRITE, BuiltIn, Plan
from stockade.policy.model import Settings
from stockade.util import folders, tokens
from stockade.util.debug import suppress
from stockade.util.paths import escape, inside, nearest, parent

_MAX_FILE = 1 << 20


def _ignored(project: str, survey: ProjectSurvey, denied: set[str]) -> list[str]:
    """List the patterns that git inside ignores.

    It must neither add a stand-in, nor die on a file that it cannot read.
    """
    patterns = [
        f"{'' if hides else '!'}{identity.literal(hide.folder[len(project) :])}/{glob}"
        for hide in survey.hides
        if inside(hide.folder, project)
        for glob, hides, is_guess in hide.patterns
        if not is_guess
    ]
    guesses = {
        (glob, hides): None
        for hide in survey.hides
        for glob, hides, is_guess in hide.patterns
        if is_guess and glob not in tokens.MOSTLY_SETTINGS
    }
    return [
        *(f"{'' if hides else '!'}{glob}".replace("#", "\\#") for glob, hides in guesses),
        *patterns,
        *(identity.literal(path[len(project) :]) for path in sorted(denied) if inside(parent(path), project)),
    ]


def seed(home: str, settings: Settings, survey: ProjectSurvey, plan: Plan) -> None:
    if plan.rights(f"{folders.home()}/{identity.FOLDER}/config"):  # the user's own folder shows there
        return
    denied = plan.denied_paths()

    def read(path: str) -> str:
        found = survey.git.disk.resolve(path)
        return "" if escape(found, plan.hostile) or nearest(found.real, denied) else survey.git.disk.text(found.real)

    config = f"{survey.git.repos.trees.get(settings.project or '')}/config"
    locked = (
        config in plan.by_path
        and plan.by_path[config].rule.origin is BuiltIn.GIT_GUARD
        and not plan.rights(config) & WRITE
    )
    hidden = sorted({re.sub(r"[^\w.~+-]", "?", os.path.basename(path)) for path in survey.stand_ins})
    files = identity.files(read, _ignored(settings.project or "/", survey, denied), hidden, locked)
    defaults = (each.partition("=") for each in plan.git_defaults)
    files["stockade"] += gitconfig.write([gitconfig.Setting(key, value) for key, _, value in defaults])
    for name, text in files.items():
        _update(home, name, _content(home, name), os.fsencode(text))
    own = _content(home, "config")
    if identity.INCLUDE not in own:
        _update(home, "config", own, identity.INCLUDE + own)


def _content(home: str, name: str) -> bytes:
    with suppress(OSError):
        if found := load(f"{home}/{identity.FOLDER}/{name}", _MAX_FILE):
            return found[0]
    return b""


def _update(home: str, name: str, old: bytes, new: bytes) -> None:
    if new != old:
        with suppress(PermissionError):  # the sandbox has locked its own folder
            store(home, f"{identity.FOLDER}/{name}", new)
