"""A project's own `stockade.toml`, which applies only while it is what the user has trusted.

A record lists the SHA-256 of that file and of each file that it extends, one a line.
"""

import os
from collections.abc import Callable

from stockade.policy import read
from stockade.policy.expand import Context
from stockade.policy.model import Settings
from stockade.policy.worktrees import repository
from stockade.util import atomic, folders
from stockade.util.debug import suppress
from stockade.util.errors import PolicyError

NAME = "stockade.toml"


def _record(project: str) -> str:
    return os.path.join(folders.config(), "trusted-v1", folders.for_project(project))


def _digest(data: bytes) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()


def _trusted(project: str) -> list[list[str]]:
    """The project's record, and that of the repository that it is a worktree of."""
    main, is_mutual = repository(project)
    found = []
    for each in dict.fromkeys((project, main if is_mutual else project)):
        with suppress(FileNotFoundError, NotADirectoryError), open(_record(each), encoding="latin-1") as file:
            found.append(file.read().split())
    return found


def _add(base: Settings, project: str, context: Context, on_read: Callable[[bytes], None]) -> Settings:
    added = read.add_file(base, os.path.join(project, NAME), context._replace(cwd=project, on_read=on_read))
    return added._replace(profile=base.profile)


def _if_unchanged(base: Settings, project: str, context: Context, records: list[list[str]]) -> Settings | None:
    """Nothing is parsed that a record does not have in that place."""
    seen: list[str] = []

    def check(data: bytes) -> None:
        seen.append(_digest(data))
        if not any(record[: len(seen)] == seen for record in records):
            raise PolicyError("it has changed")

    try:
        return _add(base, project, context, check)
    except PolicyError:
        if seen in records:
            raise
    return None


def add(base: Settings, project: str, context: Context) -> Settings:
    """Put the project's policy on top if it is trusted, and else say why not."""
    records, path = _trusted(project), os.path.join(project, NAME)
    is_there = os.path.isfile(path)
    if not records:
        hint = f"{path} is not used. Read it, and then: stockade policy trust"
        return base._replace(hints=(hint,)) if is_there else base
    if not is_there:
        gone = f"{path}, which you trusted, has gone. If that is right: stockade policy trust --revoke"
        return base._replace(warnings=(*base.warnings, gone))
    changed = f"{path} has changed since you trusted it, so it is NOT USED. Read it, and then: stockade policy trust"
    return _if_unchanged(base, project, context, records) or base._replace(warnings=(*base.warnings, changed))


def examine(base: Settings, project: str, context: Context) -> tuple[Settings, list[bytes]]:
    """Return what runs would get from the file as it stands, and the contents to `save`."""
    if not os.path.isfile(os.path.join(project, NAME)):
        raise PolicyError(f"{project} has no {NAME}. `stockade policy init` writes one")
    contents: list[bytes] = []
    return _add(base, project, context, contents.append), contents


def save(project: str, contents: list[bytes]) -> None:
    os.makedirs(os.path.dirname(_record(project)), 0o700, exist_ok=True)
    atomic.replace(_record(project), "".join(f"{_digest(data)}\n" for data in contents).encode())


def revoke(project: str) -> bool:
    """Drop the records that apply to the project, and say whether there were any."""
    main, is_mutual = repository(project)
    records = set(filter(os.path.exists, map(_record, (project, main if is_mutual else project))))
    for record in records:
        os.unlink(record)
    return bool(records)
