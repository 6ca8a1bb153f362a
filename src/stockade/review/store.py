"""A review as it is stored: a folder with a layer for each writable grant, and JSON files.

`run.json` and `before.json` are written before a command starts. `changes.json` is there once it has ended, and holds
what has not been applied.
"""

import fcntl
import json
import os
import shutil
from typing import Any

from stockade.review import before, layers
from stockade.review.grouping import Grouping
from stockade.review.layers import ABSENT, Change, State
from stockade.review.records import Commits, Contents, Run
from stockade.system import files
from stockade.util import atomic, folders
from stockade.util.debug import suppress
from stockade.util.errors import StockadeError
from stockade.util.paths import inside, nearest


def _top() -> str:
    return f"{folders.state()}/reviews-v1"


def _store(path: str, data: object) -> None:
    atomic.replace(path, json.dumps(data).encode())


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
        self.run = Run.from_json(_load(f"{self.folder}/run.json"))

    @classmethod
    def create(cls, project: str | None, command: list[str]) -> "Review":
        os.makedirs(folders.state(), 0o700, exist_ok=True)
        folder = f"{_top()}/{os.urandom(4).hex()}"
        os.makedirs(folder, 0o700)
        _store(f"{folder}/run.json", {"project": project, "command": command, "started": os.stat(folder).st_ctime_ns})
        return cls(os.path.basename(folder))

    @classmethod
    def every(cls) -> list["Review"]:
        """List the reviews of all projects, the oldest first."""
        found = []
        for name in os.listdir(_top()) if os.path.isdir(_top()) else ():
            with suppress(FileNotFoundError, NotADirectoryError, StockadeError):  # half made, half removed or damaged
                found.append(cls(name))
        return sorted(found, key=lambda review: review.run.started)

    @classmethod
    def named(cls, name: str) -> "list[Review]":
        return [cls(name)] if name.isalnum() and os.path.exists(f"{_top()}/{name}/run.json") else []

    def hold(self) -> None:
        """Lock the review until this process ends."""
        try:
            fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StockadeError(f"review {self.name} is in use. Wait for its command to end") from None

    def save(self, run: Run) -> None:
        """Replace the record of the runs, here and on disk."""
        self.run = run
        _store(f"{self.folder}/run.json", run._asdict())

    def _add_layer(self, path: str, layer: str) -> None:
        """Give a folder an empty layer, or copy a file whole."""
        if os.path.exists(layer):  # half made, or half removed
            files.remove_tree(layer)
        os.makedirs(layer, 0o700)
        upper, run = f"{layer}/upper", self.run
        if os.path.isdir(path):
            os.mkdir(upper)
        else:
            with open(files.open_to_read(path), "rb") as source, open(upper, "xb") as copy:
                shutil.copyfileobj(source, copy)
        os.chmod(upper, os.stat(path).st_mode & 0o1777)
        copied = {} if os.path.isdir(path) else {path: layers.state(upper)}
        self.save(run._replace(layers=run.layers | {path: os.path.basename(layer)}, copies=run.copies | copied))

    def make_mountable(self, layers: dict[str, str]) -> None:
        """Give each path of the host its layer, with a fresh `work` folder: the kernel takes a used one for damaged."""
        for path, layer in layers.items():
            if path not in self.run.layers:
                self._add_layer(path, layer)
            work = f"{layer}/work"
            if os.path.exists(work):
                files.remove_tree(work)
            os.mkdir(work)

    def drop_layer(self, path: str) -> None:
        """Remove a grant's layer. The next run that has this grant gets a fresh one."""
        folder = f"{self.folder}/layers/{self.run.layers[path]}"
        others = {each: name for each, name in self.run.layers.items() if each != path}
        copies = {each: state for each, state in self.run.copies.items() if each != path}
        self.save(self.run._replace(layers=others, copies=copies))
        files.remove_tree(folder)

    def upper(self, path: str) -> str | None:
        """Return where a change to the host's `path` would be."""
        root = nearest(path, self.run.layers)
        return root and f"{self.folder}/layers/{self.run.layers[root]}/upper{path[len(root) :]}"

    def is_git(self, path: str) -> bool:
        project = self.run.project or "/"  # which may lie in a bare repository
        known = nearest(path, {*self.run.git, project}) in self.run.git and not inside(project, path)
        return (os.path.basename(path).lower() == ".git" or known) and not self.is_private(path)

    def is_private(self, path: str) -> bool:
        return any(inside(path, root) for root in self.run.private)

    def entries(self) -> list[tuple[str, str]]:
        """List the entries of all layers, in order: see `layers.entries`."""
        found = (each for root in self.run.layers for each in layers.entries(root, self.upper(root) or "", self.is_git))
        return sorted(found, key=lambda entry: entry[0].split("/"))

    @property
    def sealed(self) -> bool:
        return os.path.exists(f"{self.folder}/changes.json")

    @property
    def is_applying(self) -> bool:
        """Say whether an `apply` has begun and not ended.

        One that was killed may have left files under temporary names.
        """
        return os.path.exists(f"{self.folder}/applying")

    def mark_applying(self, applying: bool) -> None:
        if applying:
            os.mknod(f"{self.folder}/applying")
        else:
            os.unlink(f"{self.folder}/applying")

    def _layer_states(self) -> dict[str, State]:
        """Return, for each path in the layers, what a further change to it begins from."""
        if not self.sealed:
            return {}
        waiting = {each.path: each.old for each in self.contents().files if layers.state(each.path) != each.new}
        in_layers = ((path, source) for path, source in self.entries() if not self.is_git(path))
        return {path: waiting.get(path) or (layers.state(source) if source else ABSENT) for path, source in in_layers}

    def begin(self) -> None:
        """Record what a run begins from. Call this before each run, once it has its layers."""
        folders = [root for root in self.run.layers if root not in self.run.copies and os.path.isdir(root)]
        before.record(f"{self.folder}/before.json", folders, self.run.private, self._layer_states(), self.is_git)
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/changes.json")

    def _grouped(self, changes: list[Change]) -> list[Change]:
        trees = self.run.trees
        groupings = {top: Grouping(top, trees.get(top), self.upper) for top in (*trees, *self.run.layers)}

        def group(change: Change) -> str:
            if private := nearest(change.path, self.run.private):
                return private
            top = nearest(change.path, trees) or nearest(change.path, self.run.layers) or "/"
            return "" if nearest(change.path, controls) else groupings[top].group(change)

        controls = set(self.run.controls)
        return [each._replace(group=group(each)) for each in changes]

    def changed_files(self) -> tuple[list[Change], list[str]]:
        """Return what the layers hold once the run has ended, and notes on what cannot be carried over."""
        began = before.Before(f"{self.folder}/before.json", self.run.started, self.run.copies)
        changes, notes = [], []
        for path, source in self.entries():
            change = None if self.is_git(path) or path in self.run.logins else began.change(path, source)
            if not change:
                continue
            if change.new.kind != layers.Kind.OTHER:
                changes.append(change)
            elif not self.is_private(path):
                notes.append(f"{path} is a pipe or a socket, which is not carried over")
        return self._grouped(changes), notes

    def store(self, contents: Contents) -> None:
        relative = [each._replace(source=each.source.removeprefix(self.folder)) for each in contents.files]
        commits = [each._asdict() for each in contents.commits]
        _store(f"{self.folder}/changes.json", contents._asdict() | {"files": relative, "commits": commits})
        with suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/before.json")

    def contents(self) -> Contents:
        stored = _load(f"{self.folder}/changes.json")
        changes = [
            Change(path, State.from_json(old), State.from_json(new), source and self.folder + source, *group)
            for path, old, new, source, *group in stored["files"]
        ]
        refused = any(note.startswith("the commits of") for note in stored["notes"])  # all that an early release stored
        return Contents(
            files=changes,
            commits=[Commits(**each) for each in stored["commits"]],
            notes=stored["notes"],
            incomplete=stored.get("incomplete", refused),
            salt=stored.get("salt", self.name),
        )
