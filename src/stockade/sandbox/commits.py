"""A review's commits. Git makes a bundle in the layers; a git that never sees them checks it and takes it in."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stockade.changes import files
from stockade.changes.review import Review
from stockade.core.paths import parent
from stockade.core.record import Record
from stockade.core.spawn import in_memory
from stockade.policy.model import Rule, Settings
from stockade.sandbox.git import Git, GitError
from stockade.sandbox.session import NULL

_PATIENCE = 1800
_REF = re.compile(r"^([0-9a-f]{40}|[0-9a-f]{64}) (refs/(?:heads|tags)/\S+|refs/stash|HEAD)$", re.MULTILINE)
_SCRATCH = "/tmp/.check"
REFUSED = "the commits of"  # starts a note that keeps the review after `apply`


class Commits(Record):
    """Of one work tree."""

    tree: str
    folder: str | None  # its git folder on the host, unless the run made the repository
    before: dict[str, str]  # the host's refs, with HEAD
    moved: dict[str, str]
    branches: tuple[str, str]  # the one that is checked out on the host, and in the run; "" if none is
    bundle: str  # in the review's folder
    log: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # that the commits touch


def _at(folder: str) -> tuple[str, str]:
    return f"--git-dir={folder}", "--work-tree=/tmp"  # the real work tree is neither needed nor there


def _refs(git: Git, folder: str) -> tuple[dict[str, str], str]:
    listed = git.attempt(*_at(folder), "show-ref", "--head") or ""
    return {name: oid for oid, name in _REF.findall(listed)}, git.attempt(*_at(folder), "symbolic-ref", "HEAD") or ""


def _on_host(review: Review, key: str, *more: str) -> Git:
    folders = [each for each in review.run["git"] if key == "read" or review.upper(each)]
    rules = tuple(Rule(key, path, "-", "the review") for path in (*folders, *more))
    return Git(Settings(access=rules, timeout=_PATIENCE, tier="namespaces", project=review.run["project"]), fork=True)


def _in_layers(review: Review) -> Git:
    """With the run's own rules, since the repository there can make git run anything."""
    rules = tuple(Rule(key, path, spelled, origin) for key, path, spelled, origin in review.run["rules"])
    wall = Settings(access=rules, timeout=_PATIENCE, tier="namespaces", project=review.run["project"])
    return Git(wall._replace(review=review.folder, git=review.run["grants_git"], best_effort=True), fork=True)


@contextmanager
def _lines(*lines: str) -> Iterator[int]:
    with open(in_memory(os.fsencode("".join(f"{line}\n" for line in lines))), "rb") as file:
        file.seek(0)
        yield file.fileno()


def _unpack(git: Git, review: Review, commits: Commits, folder: str, env: dict[str, str] | None = None) -> None:
    """`git fetch` would not check a bundle's objects before git 2.46. Its header is not needed."""
    with open(f"{review.folder}/{commits.bundle}", "rb") as bundle:
        while bundle.readline(4096).strip():
            pass
        if (start := bundle.tell()) < os.fstat(bundle.fileno()).st_size:
            os.lseek(bundle.fileno(), start, os.SEEK_SET)
            git(*_at(folder), "index-pack", "--stdin", "--strict", "--fix-thin", stdin=bundle.fileno(), env=env)


def _format(commits: Commits) -> list[str]:
    return ["--object-format=sha256"] * any(len(oid) == 64 for oid in commits.moved.values())


def _checked(host: Git, review: Review, commits: Commits) -> Commits:
    """In a repository of its own that borrows the host's objects, so that nothing lands before `apply`."""
    host("init", "--quiet", "--bare", *_format(commits), scratch := f"{_SCRATCH}/{commits.bundle}")
    objects = commits.folder and host.attempt(*_at(commits.folder), "rev-parse", "--git-path", "objects")
    borrowed = (
        {"GIT_ALTERNATE_OBJECT_DIRECTORIES": '"{}"'.format(re.sub(r'(["\\])', r"\\\1", objects))} if objects else {}
    )
    _unpack(host, review, commits, scratch, borrowed)

    def log(*options: str) -> str:
        with _lines(*commits.moved.values(), *(f"^{oid}" for oid in commits.before.values())) as revisions:
            return os.fsdecode(host(*_at(scratch), "log", "--stdin", *options, stdin=revisions, env=borrowed))

    paths = log("--format=", "--name-only", "--no-renames", "-m", "-z").split("\0")
    listed = log("--format=%h %an: %s").split("\n")[:-1]
    return commits._replace(log=tuple(listed), paths=tuple(sorted(set(filter(None, paths)))))


def _export(host: Git, inside: Git, review: Review, tree: str, name: str) -> tuple[Commits, list[str]]:
    """Also returns the refs that the run deleted."""
    folder = review.run["trees"].get(tree)
    before, branch = _refs(host, folder) if folder else ({}, "")
    after, new_branch = _refs(inside, f"{tree}/.git")
    moved = {ref: oid for ref, oid in after.items() if before.get(ref) != oid and not (ref == "HEAD" and new_branch)}
    with open(f"{review.folder}/{name}", "wb") as bundle, suppress(GitError):  # it fails if there is no new commit
        with _lines(*moved, *(f"^{oid}" for oid in before.values())) as revisions:
            create = "bundle", "create", "--quiet", "-", "--ignore-missing", "--stdin"
            inside(*_at(f"{tree}/.git"), *create, stdin=revisions if moved else NULL, stdout=bundle.fileno())
    return Commits(tree, folder, before, moved, (branch, new_branch), name), sorted(before.keys() - {*after, "HEAD"})


def export(review: Review) -> tuple[list[dict[str, Any]], list[str]]:
    """The commits of each repository that the run changed, and notes on what is not carried over."""
    touched = {path: source for path, source in review.entries() if review.is_git(path)}
    made = [parent(path) for path in touched if path.endswith("/.git") and not os.path.lexists(path)]
    known = [tree for tree in review.run["trees"] if review.upper(tree)] if touched else []
    new = [tree for tree in made if (status := files.status(touched[f"{tree}/.git"])) and stat.S_ISDIR(status.st_mode)]
    notes = [f"{tree}/.git is not carried over, so that folder holds plain files" for tree in made if tree not in new]
    notes += [f"{path} was removed in the run, and stays" for path, source in touched.items() if not source]
    bare = [path for path in touched if not path.endswith("/.git") and path not in review.run["trees"].values()]
    notes += [f"what was written to {path} is not carried over, but for this project's commits" for path in bare]
    found = []
    with ExitStack() as stack:
        if known or new:
            host, inside = stack.enter_context(_on_host(review, "read")), stack.enter_context(_in_layers(review))
            inside("--version")
        for number, tree in enumerate(known + new):
            commits, deleted = _export(host, inside, review, tree, f"{number}.bundle")
            notes += [f"{ref} of {tree} was deleted in the run, and stays" for ref in deleted if ref != "refs/stash"]
            try:
                if commits.moved or commits.branches[0] != commits.branches[1]:
                    found.append((_checked(host, review, commits) if commits.moved else commits)._asdict())
            except GitError as error:
                notes.append(f"{REFUSED} {tree} did not pass git's check, and are not carried over ({error})")
    return found, notes


def _moves_forward(git: Git, folder: str, commits: Commits, ref: str, now: dict[str, str], branch: str) -> bool:
    if ref == "refs/stash" or (ref == "HEAD" and branch):
        return False
    if ref not in now:
        return ref not in commits.before  # else the user has deleted it
    elsewhere = ref != branch and git.attempt(*_at(folder), "for-each-ref", "--format=%(worktreepath)", ref)
    forward = git.attempt(*_at(folder), "merge-base", "--is-ancestor", now[ref], commits.moved[ref]) is not None
    return forward and not elsewhere and not ref.startswith("refs/tags/")


def _take_in(git: Git, review: Review, commits: Commits, folder: str) -> list[str]:
    at = _at(folder)
    _unpack(git, review, commits, folder)
    now, branch = _refs(git, folder)
    moved = {ref: oid for ref, oid in commits.moved.items() if now.get(ref) != oid}
    forward = {ref: oid for ref, oid in moved.items() if _moves_forward(git, folder, commits, ref, now, branch)}
    # The files are those of the branch that the run ended on, so HEAD goes there too, unless the user has moved it.
    was, wanted = commits.branches
    untouched = (branch == was or not commits.folder) and now.get("HEAD") == commits.before.get("HEAD")
    taken = wanted != branch and git.attempt(*at, "for-each-ref", "--format=%(worktreepath)", wanted)
    follows = untouched and wanted.startswith("refs/heads/") and not taken and wanted not in moved.keys() - forward
    head = wanted if follows else branch or "HEAD"
    if (tip := (now | forward).get(head)) and tip != now.get("HEAD"):  # what the user has staged stays
        git(*at, "read-tree", "-m", "-i", now.get("HEAD") or git.attempt(*at, "mktree") or "", tip)
    if follows:
        git(*at, "symbolic-ref", "HEAD", wanted)
    said = [f"{commits.tree} is now on {wanted.removeprefix('refs/heads/')}"] * (follows and wanted != branch)
    for ref, oid in moved.items():
        if ref in forward:
            git(*at, "update-ref", "--no-deref", "-m", f"stockade review {review.name}", ref, oid, now.get(ref, ""))
        else:
            git(*at, "update-ref", aside := f"refs/stockade/{review.name}/{ref.removeprefix('refs/')}", oid)
            said.append(
                f"{ref} of {commits.tree} stays where it is, as it cannot just move forward. The run's is {aside}"
            )
    return said


def take_in(review: Review, commits: Commits) -> list[str]:
    """A branch only moves forward. Returns what the user should be told. It can be repeated."""
    if commits.folder:
        with _on_host(review, "all") as git:
            return _take_in(git, review, commits, commits.folder)
    folder = f"{commits.tree}/.git"
    with files.holder(folder, write=True) as (above, name), suppress(FileExistsError):
        os.mkdir(name, dir_fd=above)
    os.close(files.open_to_read(folder, stat.S_IFDIR))  # a link would lead the grant elsewhere
    with _on_host(review, "all", folder) as git:
        if not os.path.lexists(f"{folder}/HEAD"):
            git("init", "--quiet", *_format(commits), commits.tree)
        return _take_in(git, review, commits, folder)
