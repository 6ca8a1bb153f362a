"""Checking and describing a review's commits, in a repository of their own, so that nothing lands before `apply`."""

import os
import re

from stockade.review.commits.bundle import as_input, at, object_format, objects_named, unpack
from stockade.review.layers import Change
from stockade.review.records import Commits
from stockade.review.store import Review
from stockade.runtime.confined_git import ConfinedGit, GitError

_SCRATCH = "/tmp/.check"
_VERSION = re.compile(r":\d+ \d+ \w+ (\w+) \w+\0([^\0]*)\0")
_PATCH = "--patch", "--cc", "--full-history", "--no-renames", "--format=commit %h %an: %s"


class _Check:
    def __init__(self, host: ConfinedGit, review: Review, commits: Commits) -> None:
        self._host, self._commits = host, commits
        self._folder = f"{_SCRATCH}/{commits.bundle}"
        host("init", "--quiet", "--bare", *object_format(commits), self._folder)
        objects = commits.folder and host.attempt(*at(commits.folder), "rev-parse", "--git-path", "objects")
        quoted = '"{}"'.format(re.sub(r'(["\\])', r"\\\1", objects or ""))
        self._env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted} if objects else {}
        unpack(host, review, commits, self._folder, self._env)

    def has_all(self) -> None:
        """Raise GitError if a tip is missing.

        `log` passes over what is missing, as a remote's commit may be in a repository that the run made.
        """
        if not all(objects_named(self._host, self._folder, self._commits.moved.values(), self._env)):
            raise GitError("an object is missing")

    def log(self, *options: str, paths: list[str] | None = None, stdout: int | None = None) -> str:
        commits = self._commits
        lines = [*commits.moved.values(), *(f"^{oid}" for oid in (*commits.before.values(), *commits.upstream))]
        with as_input([*lines, "--", *paths] if paths else lines) as revisions:
            git = "--literal-pathspecs", "-c", "core.bigFileThreshold=16m", *at(self._folder)
            return os.fsdecode(
                self._host(
                    *git, "log", "--ignore-missing", "--stdin", *options, stdin=revisions, stdout=stdout, env=self._env
                )
            )


def _is_shown(blob: str, change: Change | None) -> bool:
    return bool(change and blob in (change.old.digest.zfill(40), change.new.digest.zfill(40)))


def checked(host: ConfinedGit, review: Review, commits: Commits, changes: dict[str, Change]) -> Commits:
    """Check the commits, and return them with their log, paths and patch filled in. Raises GitError."""
    check = _Check(host, review, commits)
    if not commits.moved:
        return commits
    check.has_all()
    versions = _VERSION.findall(check.log("--format=", "--raw", "--no-abbrev", "--no-renames", "-m", "-z"))
    listed = check.log("--format=%h %an: %s").split("\n")[:-1]
    commits = commits._replace(log=tuple(listed), paths=tuple(sorted({path for _, path in versions})))
    unshown = {path for blob, path in versions if not _is_shown(blob, changes.get(f"{commits.tree}/{path}"))}
    if not unshown:
        return commits
    by_line = not any("\n" in path or "\r" in path for path in unshown)  # else all paths are shown
    with open(f"{review.folder}/{commits.bundle}.patch", "wb") as patch:
        check.log(*_PATCH, paths=sorted(unshown) if by_line else None, stdout=patch.fileno())
    return commits._replace(patch=f"{commits.bundle}.patch")
