"""Which of the project's .env files hold exactly what HEAD holds, and so are no secret from the sandbox.

A sandbox can write the repository, so git runs behind a wall of its own, where it can read the repository and not the
files. If it still prints a file's exact content, it knew it already. Whatever goes wrong leaves the file hidden.
"""

import os
from contextlib import ExitStack, suppress

from stockade.changes.disk import Disk
from stockade.changes.files import read
from stockade.changes.repos import pointed_at
from stockade.core.errors import StockadeError
from stockade.core.paths import parent
from stockade.linux.survey import Found
from stockade.policy.model import Rule, Settings
from stockade.sandbox.git import Git, GitError

_MAX_FILE = 1 << 20
_MAX_INDEX = 1 << 20


def _git_folders(project: str) -> list[str]:
    found = [pointed_at(disk := Disk(), f"{project}/.git").real]
    found += [pointed_at(disk, f"{found[0]}/commondir").real] if disk.kind(f"{found[0]}/commondir") else []
    return found if all(disk.kind(f"{each}/HEAD") for each in found) else []


def _tracked(git: str, matches: list[Found]) -> list[Found]:
    """Saves starting git for the usual, untracked .env. A large, compressed (4) or split index tells nothing."""
    index = read(f"{git}/index", _MAX_INDEX)
    if len(index) == _MAX_INDEX or index[7:8] == b"\4" or b"link\0\0" in index:
        return matches
    return [each for each in matches if os.fsencode(os.path.basename(each.real)) + b"\0" in index]


def committed(matches: list[Found], settings: Settings, fork: bool) -> list[Found]:
    same: list[Found] = []
    with suppress(OSError, ValueError, StockadeError), ExitStack() as stack:
        files = [
            each for each in matches if each.kind == "file" and not each.links and parent(each.real) == settings.project
        ]
        if not files or not (git := _git_folders(parent(files[0].real))) or not (files := _tracked(git[0], files)):
            return []
        rules = [Rule("read", path, "", "git") for path in git] + [
            Rule("deny", each.real, "", "git") for each in matches
        ]
        wall = Settings(access=tuple(rules), timeout=5, tier=settings.tier, project=settings.project)
        confined = stack.enter_context(Git(wall, fork))
        for each in files:
            content, name = read(each.real, _MAX_FILE + 1), os.path.basename(each.real)
            with suppress(GitError):
                if (
                    len(content) <= _MAX_FILE
                    and confined(f"--git-dir={git[0]}", "cat-file", "blob", f"HEAD:{name}") == content
                ):
                    same.append(each)
    return same
