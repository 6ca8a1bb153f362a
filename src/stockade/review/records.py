"""The records in a review's JSON files. Their field names are the stored keys."""

from typing import Any, NamedTuple

from stockade.policy.model import Rule
from stockade.review.layers import Change, State

RefsAndBranch = tuple[dict[str, str], str]  # a repository's refs, and the branch that is checked out or ""


def _stored_rule(fields: list[Any]) -> Rule:
    rule = Rule(*fields)
    if len(fields) == 4:  # from a release that knew a guess by its origin
        return rule._replace(guess=rule.key == "hide" and rule.origin == "the project profile")
    return rule


class Run(NamedTuple):
    """What the runs in a review were: `run.json`."""

    project: str | None
    command: list[str]
    started: int  # ns
    layers: dict[str, str]  # by the host's path, the name of its layer
    copies: dict[str, State]  # of each granted file, its state when it was copied
    private: list[str]  # the layers of the private HOME and cache
    logins: list[str]  # the files in those that are shared at once, and so are no part of the review
    trees: dict[str, str]  # by work tree, its git folder
    refs: dict[str, RefsAndBranch]  # by work tree, when the run began
    git: list[str]  # all git folders
    controls: list[str]  # the files that git or Stockade acts on
    rules: list[Rule]
    grants_git: bool

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Run":
        """Build the record. A new review has stored only its first three fields."""
        return cls(
            project=stored["project"],
            command=stored["command"],
            started=stored["started"],
            layers=stored.get("layers", {}),
            copies={path: State.from_json(state) for path, state in stored.get("copies", {}).items()},
            private=stored.get("private", []),
            logins=stored.get("logins", []),
            trees=stored.get("trees", {}),
            refs={tree: (refs, branch) for tree, (refs, branch) in stored.get("refs", {}).items()},
            git=stored.get("git", []),
            controls=stored.get("controls", []),
            rules=[_stored_rule(fields) for fields in stored.get("rules", [])],
            grants_git=stored.get("grants_git", False),
        )


class Commits(NamedTuple):
    """What the runs have committed in one work tree."""

    tree: str
    folder: str | None  # its git folder on the host, unless the run made the repository
    before: dict[str, str]  # the refs when the run started, with HEAD
    moved: dict[str, str]
    branches: tuple[str, str]  # the one that was checked out at the start, and at the end; "" if none was
    bundle: str  # in the review's folder: a pack, perhaps after a bundle's header
    log: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # that the commits touch
    upstream: tuple[str, ...] = ()  # the remotes' commits, which are not the run's work
    dropped: tuple[str, ...] = ()  # commits that only the run's reflog holds
    large_files: tuple[tuple[str, str], ...] = ()  # each one's place in a git folder, and in the review's folder
    patch: str = ""  # in the review's folder: what the commits hold, and the files do not show


class Contents(NamedTuple):
    """What waits to be applied: `changes.json`."""

    files: list[Change]  # each folder before what it holds
    commits: list[Commits]
    notes: list[str]  # on what is left out
    incomplete: bool  # the layers hold work that cannot be carried over, so `apply` keeps them
    salt: str  # for `Swapper`

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.commits or self.incomplete)
