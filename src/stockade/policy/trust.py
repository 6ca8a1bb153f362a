"""A project's own `stockade.toml`, which applies only while it is what the user has trusted.

A record lists the SHA-256 of that file and of each file that it extends, one a line.
"""

import os

from stockade.policy import read
from stockade.policy.expand import Context
from stockade.policy.model import Settings
from stockade.policy.worktrees import repository
from stockade.util import atomic, folders
from stockade.util.debug import suppress
from stockade.util.errors import PolicyError

NAME = "stockade.toml"


class _Changed(Exception):
    pass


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


def _add(base: Settings, project: str, context: Context, records: list[list[str]] | None) -> tuple[Settings, list[str]]:
    """Add the file, and return the digests too. Nothing is parsed that `records` do not have in that place."""
    seen: list[str] = []

    def check(data: bytes) -> None:
        seen.append(_digest(data))
        if records is not None and not any(record[: len(seen)] == seen for record in records):
            raise _Changed

    added = read.add_file(base, os.path.join(project, NAME), context._replace(cwd=project, on_read=check))
    return added._replace(profile=base.profile), seen


def add(base: Settings, project: str, context: Context) -> Settings:
    """Put the project's policy on top if it is trusted, and else say why not."""
    records, path = _trusted(project), os.path.join(project, NAME)
    is_there = os.path.isfile(path)
    if not records:
        hint = f"{path} is not used. Read it, and then: stockade policy trust"
        return base._replace(hints=(hint,)) if is_there else base
    if not is_there:
        gone = f"{path}, which you trusted, has gone. If that is right: stockade policy trust --revoke"
        return base._replace(warnings=(gone,))
    try:
        return _add(base, project, context, records)[0]
    except _Changed:
        changed = (
            f"{path} has changed since you trusted it, so it is NOT USED. Read it, and then: stockade policy trust"
        )
        return base._replace(warnings=(changed,))


def examine(base: Settings, project: str, context: Context) -> tuple[Settings, list[str]]:
    """Return what runs would get from the file as it stands, and the digests to `save`."""
    if not os.path.isfile(os.path.join(project, NAME)):
        raise PolicyError(f"{project} has no {NAME}. `stockade policy init` writes one")
    return _add(base, project, context, None)


def save(project: str, digests: list[str]) -> None:
    os.makedirs(os.path.dirname(_record(project)), 0o700, exist_ok=True)
    atomic.replace(_record(project), "".join(f"{digest}\n" for digest in digests).encode())


def revoke(project: str) -> bool:
    """Drop the records that apply to the project, and say whether there were any."""
    main, is_mutual = repository(project)
    records = set(filter(os.path.exists, map(_record, (project, main if is_mutual else project))))
    for record in records:
        os.unlink(record)
    return bool(records)
