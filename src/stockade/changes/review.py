"""A review as it is stored: a folder with a layer for each writable grant, and two JSON files.

`run.json` is written before the command starts. `changes.json` is written once, after it has ended.
"""

import fcntl
import json
import os
import shutil
from contextlib import suppress
from typing import Any

from stockade.changes import files, layers
from stockade.changes.layers import Change, State
from stockade.core import drafts, folders
from stockade.core.errors import StockadeError
from stockade.core.paths import inside, nearest


def _top() -> str:
    return f"{folders.state()}/reviews-v1"


def _store(path: str, data: object) -> None:
    drafts.replace(path, json.dumps(data).encode())


def _load(path: str) -> Any:
    with open(path, encoding="ascii") as file:
        try:
            return json.load(file)
        except ValueError:
            raise StockadeError(
                f"{path} is damaged. Save what you need from the layers beside it, and remove that folder"
            ) from None


class Review:
    def __init__(self, name: str) -> None:
        self.name, self.folder = name, f"{_top()}/{name}"
        self.run: dict[str, Any] = _load(f"{self.folder}/run.json")

    @classmethod
    def create(cls, project: str | None, command: list[str]) -> "Review":
        os.makedirs(folders.state(), 0o700, exist_ok=True)
        os.makedirs(folder := f"{_top()}/{os.urandom(4).hex()}", 0o700)
        run: dict[str, Any] = {
            "project": project,
            "command": command,
            "started": os.stat(folder).st_ctime_ns,
            "layers": {},
        }
        _store(
            f"{folder}/run.json", run | {"copies": {}, "trees": {}, "refs": {}, "git": [], "controls": [], "rules": []}
        )
        return cls(os.path.basename(folder))

    @classmethod
    def every(cls) -> list["Review"]:
        """The oldest first."""
        found = []
        for name in os.listdir(_top()) if os.path.isdir(_top()) else ():
            with suppress(FileNotFoundError, NotADirectoryError, StockadeError):  # half made, half removed or damaged
                found.append(cls(name))
        return sorted(found, key=lambda review: review.run["started"])

    @classmethod
    def named(cls, name: str) -> "list[Review]":
        return [cls(name)] if name.isalnum() and os.path.exists(f"{_top()}/{name}/run.json") else []

    def hold(self) -> None:
        """Until this process ends."""
        try:
            fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StockadeError(f"review {self.name} is in use. Wait for its command to end") from None

    def note(self, **facts: object) -> None:
        self.run |= facts
        _store(f"{self.folder}/run.json", self.run)

    def add_layer(self, path: str, layer: str) -> None:
        """A folder gets an empty layer. A file is copied whole."""
        if path not in self.run["layers"]:
            os.makedirs(layer, 0o700, exist_ok=True)
            if os.path.isdir(path):
                os.mkdir(f"{layer}/upper")
            else:
                with open(files.open_to_read(path), "rb") as source, open(f"{layer}/upper", "xb") as copy:
                    shutil.copyfileobj(source, copy)
            os.chmod(f"{layer}/upper", os.stat(path).st_mode & 0o1777)
            copied = {} if os.path.isdir(path) else {path: layers.state(f"{layer}/upper")}
            self.note(layers=self.run["layers"] | {path: os.path.basename(layer)}, copies=self.run["copies"] | copied)

    def upper(self, path: str) -> str | None:
        """Where a change to the host's `path` would be."""
        root = nearest(path, self.run["layers"])
        return root and f"{self.folder}/layers/{self.run['layers'][root]}/upper{path[len(root) :]}"

    def is_git(self, path: str) -> bool:
        project = self.run["project"] or "/"  # which may lie in a bare repository
        known = nearest(path, {*self.run["git"], project}) in self.run["git"] and not inside(project, path)
        return os.path.basename(path).lower() == ".git" or known

    def entries(self) -> list[tuple[str, str]]:
        """See `layers.entries`."""
        found = (
            each for root in self.run["layers"] for each in layers.entries(root, self.upper(root) or "", self.is_git)
        )
        return sorted(found, key=lambda entry: entry[0].split("/"))

    @property
    def sealed(self) -> bool:
        return os.path.exists(f"{self.folder}/changes.json")

    def seal(self, commits: list[dict[str, Any]], notes: list[str]) -> None:
        changes, entries = [], self.entries()
        moved_in = {path for path, _ in entries if layers.was_moved(path, self.run["started"])} - set(
            self.run["layers"]
        )
        for path, source in entries:
            if self.is_git(path) or not (change := layers.change(path, source, self.run["started"], moved_in)):
                continue
            if change.new.kind == layers.OTHER:
                notes.append(f"{path} is a pipe or a socket, which is not carried over")
            elif list(change.new) != list(self.run["copies"].get(path, ())):
                changes.append(change._replace(source=source.removeprefix(self.folder)))
        _store(f"{self.folder}/changes.json", {"files": changes, "commits": commits, "notes": notes})

    def contents(self) -> tuple[list[Change], list[dict[str, Any]], list[str]]:
        """The changes to files with each folder before what it holds, the commits, and what is left out."""
        stored = _load(f"{self.folder}/changes.json")
        changes = [
            Change(path, State(*old), State(*new), self.folder + source) for path, old, new, source in stored["files"]
        ]
        return changes, stored["commits"], stored["notes"]
