"""A review's commits. Git makes a bundle in the layers, and a git that never sees them checks it."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stockade.changes import files
from stockade.changes.disk import Disk
from stockade.changes.repos import Repos
from stockade.changes.review import Review
from stockade.core.paths import parent
from stockade.core.record import Record
from stockade.core.spawn import in_memory
from stockade.policy.model import Rule, Settings
from stockade.sandbox.git import Git, GitError

_PATIENCE = 1800
_REF = re.compile(r"^([0-9a-f]{40}|[0-9a-f]{64}) (refs/(?!remotes/)\S+|HEAD)$", re.MULTILINE)
_SCRATCH = "/tmp/.check"
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
REFUSED = "the commits of"  # starts a note that keeps the review after `apply`


class Commits(Record):
    """Of one work tree."""

    tree: str
    folder: str | None  # its git folder on the host, unless the run made the repository
    before: dict[str, str]  # the refs when the run started, with HEAD
    moved: dict[str, str]
    branches: tuple[str, str]  # the one that was checked out at the start, and at the end; "" if none was
    bundle: str  # in the review's folder
    log: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # that the commits touch


def at(folder: str) -> tuple[str, str]:
    return f"--git-dir={folder}", "--work-tree=/tmp"  # the real work tree is neither needed nor there


def refs(git: Git, folder: str) -> tuple[dict[str, str], str]:
    """And the branch that is checked out."""
    listed = git.attempt(*at(folder), "show-ref", "--head") or ""
    return {name: oid for oid, name in _REF.findall(listed)}, git.attempt(*at(folder), "symbolic-ref", "HEAD") or ""


def on_host(review: Review, key: str, *more: str) -> Git:
    folders = [each for each in review.run["git"] if key == "read" or review.upper(each)]
    rules = tuple(Rule(key, path, "-", "the review") for path in (*folders, *more))
    return Git(Settings(access=rules, timeout=_PATIENCE, tier="namespaces", project=review.run["project"]), fork=True)


def _in_layers(review: Review) -> Git:
    """With the run's own rules, since the repository there can make git run anything."""
    rules = tuple(Rule(*rule) for rule in review.run["rules"])
    wall = Settings(access=rules, timeout=_PATIENCE, tier="namespaces", project=review.run["project"])
    return Git(wall._replace(review=review.folder, git=review.run["grants_git"], best_effort=True), fork=True)


@contextmanager
def _lines(*lines: str) -> Iterator[int]:
    with open(in_memory(os.fsencode("".join(f"{line}\n" for line in lines))), "rb") as file:
        file.seek(0)
        yield file.fileno()


def unpack(git: Git, review: Review, commits: Commits, folder: str, env: dict[str, str] | None = None) -> None:
    """`git fetch` would not check a bundle's objects before git 2.46. Its header is not needed."""
    with open(f"{review.folder}/{commits.bundle}", "rb") as bundle:
        while bundle.readline(4096).strip():
            pass
        if (start := bundle.tell()) < os.fstat(bundle.fileno()).st_size:
            os.lseek(bundle.fileno(), start, os.SEEK_SET)
            git(*at(folder), "index-pack", "--stdin", "--strict", "--fix-thin", stdin=bundle.fileno(), env=env)


def object_format(commits: Commits) -> list[str]:
    return ["--object-format=sha256"] * any(len(oid) == 64 for oid in commits.moved.values())


def _checked(host: Git, review: Review, commits: Commits) -> Commits:
    """In a repository of its own that borrows the host's objects, so that nothing lands before `apply`."""
    host("init", "--quiet", "--bare", *object_format(commits), scratch := f"{_SCRATCH}/{commits.bundle}")
    objects = commits.folder and host.attempt(*at(commits.folder), "rev-parse", "--git-path", "objects")
    quoted = '"{}"'.format(re.sub(r'(["\\])', r"\\\1", objects or ""))
    borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted} if objects else {}
    unpack(host, review, commits, scratch, borrowed)

    def log(*options: str) -> str:
        with _lines(*commits.moved.values(), *(f"^{oid}" for oid in commits.before.values())) as revisions:
            return os.fsdecode(host(*at(scratch), "log", "--stdin", *options, stdin=revisions, env=borrowed))

    paths = log("--format=", "--name-only", "--no-renames", "-m", "-z").split("\0")
    listed = log("--format=%h %an: %s").split("\n")[:-1]
    return commits._replace(log=tuple(listed), paths=tuple(sorted(set(filter(None, paths)))))


def _nameless(git: Git, folder: str) -> list[str]:
    """Work that no ref holds: older stashes, and the detached HEADs of linked worktrees."""
    linked = (git.attempt(*at(folder), "worktree", "list", "--porcelain") or "").partition("\n\n")[2]
    stashes = (git.attempt(*at(folder), "rev-list", "--walk-reflogs", "refs/stash") or "").split()
    return stashes + re.findall(r"^HEAD (\w+)\ndetached", linked, re.MULTILINE)


def _export(host: Git, inside: Git, review: Review, tree: str, name: str) -> tuple[Commits, list[str]]:
    """Also returns the refs that the run deleted. What the user did meanwhile shows through the layer too."""
    folder, theirs = review.run["trees"].get(tree), f"{tree}/.git"
    now = refs(host, folder) if folder else ({}, "")
    before, branch = review.run["refs"].get(tree, now)
    known = {*refs(inside, theirs)[0].values(), *(_nameless(host, folder) if folder else ())}
    for number, oid in enumerate(each for each in _nameless(inside, theirs) if each not in known):
        inside.attempt(*at(theirs), "update-ref", f"refs/unnamed/{number + 1}", oid)
    after, ended_on = refs(inside, theirs)
    moved = {ref: oid for ref, oid in after.items() if oid not in (before.get(ref), now[0].get(ref))}
    if ended_on:
        moved.pop("HEAD", None)
    with open(f"{review.folder}/{name}", "wb") as bundle, suppress(GitError):  # it fails if there is no new commit
        with _lines(*moved, *(f"^{oid}" for oid in before.values())) as revisions:
            create = "bundle", "create", "--quiet", "-", "--ignore-missing", "--stdin"
            inside(*at(theirs), *create, stdin=revisions, stdout=bundle.fileno())
    commits = Commits(tree, folder, before, moved, (branch, branch if ended_on == now[1] else ended_on), name)
    return commits, sorted(before.keys() & now[0].keys() - {*after, "HEAD", "refs/stash"})


def note_refs(review: Review) -> None:
    """Before the run."""
    if trees := {tree: folder for tree, folder in review.run["trees"].items() if review.upper(folder)}:
        with on_host(review, "read") as host:
            review.note(refs={tree: refs(host, folder) for tree, folder in trees.items()})


def _adopt(review: Review, trees: list[str]) -> None:
    """Repositories that the run changed, and that no index had led us to."""
    found = Repos(Disk(), trees, lambda path: bool(review.upper(path)), trusted=False)
    ours = {tree: folder for tree, folder in found.trees.items() if folder and review.upper(folder)}
    review.note(trees=ours | review.run["trees"], git=sorted({*review.run["git"], *ours.values()}))


def _notes(review: Review, touched: dict[str, str], pointers: list[str]) -> list[str]:
    bare = (path for path in touched if not path.endswith("/.git") and path not in review.run["trees"].values())
    uppers = {tree: upper for tree, folder in review.run["trees"].items() if (upper := review.upper(folder))}
    unfinished = (
        tree
        for tree, upper in uppers.items()
        if any((status := files.status(f"{upper}/{name}")) and not stat.S_ISCHR(status.st_mode) for name in _UNFINISHED)
    )
    return [
        *(f"{tree}/.git is not carried over, so that folder holds plain files" for tree in pointers),
        *(f"{path} was removed in the run, and stays" for path, source in touched.items() if not source),
        *(f"what was written to {path} is not carried over, but for this project's commits" for path in bare),
        *(f"an unfinished merge or rebase in {tree} arrives as plain edits" for tree in unfinished),
    ]


def export(review: Review) -> tuple[list[dict[str, Any]], list[str]]:
    """The commits of each repository that the run changed, and notes on what is not carried over."""
    if not (touched := {path: source for path, source in review.entries() if review.is_git(path)}):
        return [], []
    _adopt(review, [parent(path) for path in touched if path.endswith("/.git") and os.path.lexists(path)])
    made = [parent(path) for path in touched if path.endswith("/.git") and not os.path.lexists(path)]
    new = [tree for tree in made if (status := files.status(touched[f"{tree}/.git"])) and stat.S_ISDIR(status.st_mode)]
    found, notes = [], _notes(review, touched, [tree for tree in made if tree not in new])
    with on_host(review, "read") as host, _in_layers(review) as inside:
        inside("--version")
        for number, tree in enumerate([*filter(review.upper, review.run["trees"]), *new]):
            commits, deleted = _export(host, inside, review, tree, f"{number}.bundle")
            notes += [f"{ref} of {tree} was deleted in the run, and stays" for ref in deleted]
            try:
                if commits.moved or commits.branches[0] != commits.branches[1]:
                    found.append((_checked(host, review, commits) if commits.moved else commits)._asdict())
            except GitError as error:
                notes.append(f"{REFUSED} {tree} did not pass git's check, and are not carried over ({error})")
    return found, notes
