"""Work in a repository that no branch or tag holds."""

import os
import re

from stockade.review.commits.bundle import as_input, at, objects_named
from stockade.runtime.confined_git import ConfinedGit

STAGED = "refs/unnamed/staged"
_AUTOSTASHES = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")
_STAGED_FILE = re.compile(r":\d+ (1[02]0\d+) \w+ (\w+) [AMT]\0([^\0]*)\0")
_AUTHOR = {
    f"GIT_{who}_{what}": text for who in ("AUTHOR", "COMMITTER") for what, text in (("NAME", "Stockade"), ("EMAIL", ""))
}


def commits(git: ConfinedGit, folder: str) -> list[str]:
    """List older stashes, those of an unfinished merge or rebase, and the detached HEADs of linked worktrees."""
    linked = (git.attempt(*at(folder), "worktree", "list", "--porcelain") or "").partition("\n\n")[2]
    stashes = (git.attempt(*at(folder), "rev-list", "--walk-reflogs", "refs/stash") or "").split()
    stashes += [git.attempt(*at(folder), "rev-parse", "--quiet", "--verify", name) or "" for name in _AUTOSTASHES]
    return [*filter(None, stashes), *re.findall(r"^HEAD (\w+)\ndetached", linked, re.MULTILINE)]


def fetched(git: ConfinedGit, folder: str) -> tuple[str, ...]:
    """List the tips of the remotes' branches."""
    listed = git.attempt(*at(folder), "for-each-ref", "--format=%(objectname)", "refs/remotes") or ""
    return tuple(set(re.findall(r"^[0-9a-f]{40,64}$", listed, re.MULTILINE)))


def in_reflogs(git: ConfinedGit, folder: str) -> list[str]:
    """List the commits in all reflogs, the oldest first."""
    return (git.attempt(*at(folder), "rev-list", "--reflog", "--no-walk", "--reverse") or "").split()


def unreachable(git: ConfinedGit, folder: str, tips: list[str], kept: list[str]) -> list[str]:
    """List those of `tips` that neither a ref nor `kept` leads to."""
    if not tips:
        return []
    with as_input([*tips, *(f"^{oid}" for oid in kept)]) as revisions:
        found = set(git(*at(folder), "rev-list", "--stdin", "--not", "--all", stdin=revisions).decode().split())
    return [oid for oid in tips if oid in found]


def staged(inside: ConfinedGit, tree: str, host: ConfinedGit, folder: str | None) -> str | None:
    """Make a commit of the files that were staged and then changed again, since only the index has those versions."""
    listing = "-C", tree, "diff", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules"
    found = _STAGED_FILE.findall(inside.attempt(*listing, "--cached", "--raw", "--no-abbrev") or "")
    changed = set(os.fsdecode(inside(*listing, "--name-only")).split("\0")) if found else set()
    found = [(mode, oid, path) for mode, oid, path in found if path in changed]
    on_host = objects_named(host, folder, (oid for _, oid, _ in found)) if folder and found else []
    entries = [f"{mode} {oid}\t{path}" for mode, oid, path in found if oid not in on_host]
    if not entries:
        return None
    env = _AUTHOR | {"GIT_INDEX_FILE": f"/tmp/.index-{os.urandom(4).hex()}"}
    with as_input(entries, "\0") as listed:
        inside("-C", tree, "update-index", "-z", "--index-info", stdin=listed, env=env)
    content = inside("-C", tree, "write-tree", env=env).decode().strip()
    message = "What the run had staged, and changed afterwards"
    return inside("-C", tree, "commit-tree", "--no-gpg-sign", "-m", message, content, env=env).decode().strip()
