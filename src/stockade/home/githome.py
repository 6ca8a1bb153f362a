"""Puts git's files into a private HOME: see `changes.identity`."""

import os
import re

from stockade.git import identity
from stockade.guard.project import ProjectSurvey
from stockade.home.homefiles import load, store
from stockade.plan.model import WRITE, BuiltIn, Plan
from stockade.policy.model import Settings
from stockade.util import folders, tokens
from stockade.util.debug import suppress
from stockade.util.paths import escape, inside, nearest, parent

_MAX_FILE = 1 << 20


def _ignored(project: str, survey: ProjectSurvey, denied: set[str]) -> list[str]:
    """Git must neither add a stand-in, nor die on a file that it cannot read."""
    patterns = [
        f"{'' if hides else '!'}{identity.literal(hide.folder[len(project) :])}/{glob}"
        for hide in survey.hides
        if inside(hide.folder, project)
        for glob, hides, is_guess in hide.patterns
        if not is_guess
    ]
    guesses = {
        each: None
        for hide in survey.hides
        for each in hide.patterns
        if each[2] and each[0] not in tokens.MOSTLY_SETTINGS
    }
    return [
        *(f"{'' if hides else '!'}{glob}".replace("#", "\\#") for glob, hides, _ in guesses),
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
    for name, text in (*files.items(), ("config", None)):
        path, old = f"{identity.FOLDER}/{name}", b""
        with suppress(OSError):
            old = content[0] if (content := load(f"{home}/{path}", _MAX_FILE)) else b""
        new = os.fsencode(text) if text is not None else identity.INCLUDE * (identity.INCLUDE not in old) + old
        if new != old:
            with suppress(PermissionError):  # the sandbox has locked its own folder
                store(home, path, new)
