"""Puts git's files into a private HOME: see `changes.identity`."""

import os
from contextlib import suppress

from stockade.changes import identity
from stockade.core import folders
from stockade.core.paths import escape, inside, nearest, parent
from stockade.core.plan import GIT_GUARD, WRITE, Plan
from stockade.linux.home import load, store
from stockade.linux.survey import Survey, denied_paths, hostile_trees
from stockade.policy.model import Settings

_MAX_FILE = 1 << 20


def _ignored(project: str, facts: Survey, denied: set[str]) -> list[str]:
    """Git dies on a file that it can neither read nor ignore."""
    patterns = [
        f"{'' if hides else '!'}{identity.literal(hide.folder[len(project) :])}/{glob}"
        for hide in facts.hides
        if inside(hide.folder, project)
        for glob, hides in hide.patterns
    ]
    return patterns + [
        identity.literal(path[len(project) :]) for path in sorted(denied) if inside(parent(path), project)
    ]


def seed(home: str, settings: Settings, facts: Survey, plan: Plan) -> None:
    if plan.rights(f"{folders.home()}/{identity.FOLDER}/config"):  # the user's own folder shows there
        return
    denied = denied_paths(facts)
    hostile = hostile_trees(settings, facts.found)

    def read(path: str) -> str:
        found = facts.git.disk.resolve(path)
        return "" if escape(found, hostile) or nearest(found.real, denied) else facts.git.disk.text(found.real)

    locked = any(zone.origin == GIT_GUARD and not zone.rights & WRITE for zone in plan.zones.values())
    files = identity.files(read, _ignored(settings.project or "/", facts, denied), locked)
    for name, text in (*files.items(), ("config", None)):
        path, old = f"{identity.FOLDER}/{name}", b""
        with suppress(OSError):
            old = content[0] if (content := load(f"{home}/{path}", _MAX_FILE)) else b""
        new = os.fsencode(text) if text is not None else identity.INCLUDE * (identity.INCLUDE not in old) + old
        if new != old:
            with suppress(PermissionError):  # the sandbox has locked its own folder
                store(home, path, new, os.stat(f"{home}.placeholders"))
