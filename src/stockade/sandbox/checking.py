"""Checking and describing a review's commits, in a repository of their own, so that nothing lands before `apply`."""

import os
import re
from itertools import product

from stockade.changes.layers import Change
from stockade.changes.review import Review
from stockade.sandbox.bundle import Commits, as_input, at, object_format, objects_named, unpack
from stockade.sandbox.git import Git

_SCRATCH = "/tmp/.check"
_MOST_LOOKUPS = 200_000
_PATCH = "--patch", "--cc", "--full-history", "--no-renames", "--format=commit %h %an: %s"


class _Check:
    def __init__(self, host: Git, review: Review, commits: Commits) -> None:
        self._host, self._commits = host, commits
        self._folder = f"{_SCRATCH}/{commits.bundle}"
        host("init", "--quiet", "--bare", *object_format(commits), self._folder)
        objects = commits.folder and host.attempt(*at(commits.folder), "rev-parse", "--git-path", "objects")
        quoted = '"{}"'.format(re.sub(r'(["\\])', r"\\\1", objects or ""))
        self._env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted} if objects else {}
        unpack(host, review, commits, self._folder, self._env)

    def log(self, *options: str, paths: list[str] | None = None, stdout: int | None = None) -> str:
        lines = [*self._commits.moved.values(), *(f"^{oid}" for oid in self._commits.before.values())]
        with as_input([*lines, "--", *paths] if paths else lines) as revisions:
            git = "--literal-pathspecs", "-c", "core.bigFileThreshold=16m", *at(self._folder)
            return os.fsdecode(
                self._host(*git, "log", "--stdin", *options, stdin=revisions, stdout=stdout, env=self._env)
            )

    def unshown(self, paths: list[str], shown: dict[str, Change]) -> list[str] | None:
        """The paths whose committed content the files' own diff leaves out. None stands for all."""
        commits = self._commits
        # A repository that the run made may be a clone, whose tags and history are not the run's work.
        tips = {oid for ref, oid in commits.moved.items() if commits.folder or not ref.startswith("refs/tags/")}
        if len(tips) * len(paths) > _MOST_LOOKUPS or any("\n" in path or "\r" in path for path in paths):
            return None
        pairs = list(product(tips, paths))
        blobs = objects_named(self._host, self._folder, (f"{tip}:{path}" for tip, path in pairs), self._env)
        found = set()
        for (_, path), blob in zip(pairs, blobs, strict=True):
            if change := shown.get(f"{commits.tree}/{path}"):
                if blob not in (change.old.digest, change.new.digest):
                    found.add(path)
            elif blob or commits.folder:
                found.add(path)
        return sorted(found)


def checked(host: Git, review: Review, commits: Commits, shown: dict[str, Change]) -> Commits:
    """With their log, paths and patch filled in. `shown` has the changes that `diff` prints. Raises GitError."""
    check = _Check(host, review, commits)
    if not commits.moved:
        return commits
    paths = sorted(set(check.log("--format=", "--name-only", "--no-renames", "-m", "-z").split("\0")) - {""})
    commits = commits._replace(log=tuple(check.log("--format=%h %an: %s").split("\n")[:-1]), paths=tuple(paths))
    if (unshown := check.unshown(paths, shown)) == []:
        return commits
    with open(f"{review.folder}/{commits.bundle}.patch", "wb") as patch:
        check.log(*_PATCH, paths=unshown, stdout=patch.fileno())
    return commits._replace(patch=f"{commits.bundle}.patch")
