"""Fast-forwarding a branch of the host, unless that would put a hook or a setting of the guest's to work."""

import os
import re

from stockade.changes import inert, later
from stockade.changes.disk import Disk
from stockade.changes.repos import Repos
from stockade.core.paths import inside
from stockade.workspace import programs
from stockade.workspace.git import Git


def tree_of(git: Git, branch: str) -> str | None:
    """Where it is checked out."""
    tree = None
    for line in git("worktree", "list", "--porcelain", "-z").split("\0"):
        tree = line.removeprefix("worktree ") if line.startswith("worktree ") else tree
        if line == f"branch refs/heads/{branch}":
            return tree
    return None


def changed(git: Git, old: str, new: str) -> list[str]:
    return git("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none", old, new).split(
        "\0"
    )[:-1]


def runs_later(git: Git, tree: str, paths: list[str]) -> list[str]:
    """Those that git, an agent, an editor or a shell would act on by itself."""

    def ours(path: str) -> bool:
        return inside(path, tree)

    guarded = [*Repos(Disk(), [tree], ours, trusted=True).controls, *later.Watch([tree], [], ours).paths()]
    guarded += [f"{tree}/{path}" for path in later.PATHS]  # a link may take the place of a folder above one
    guarded = [path for path in guarded if ours(path)]
    commands = " ".join(each.value or "" for each in git.settings() if not inert.is_listed(each))
    named = {os.path.realpath(os.path.join(tree, word)) for word in re.findall(r"[^\s\"';|&<>()=!]+", commands)}

    def matters(path: str) -> bool:
        full = f"{tree}/{path}"
        return later.runs_later(full[len(tree) :]) or full in named or any(_nested(full, each) for each in guarded)

    return list(filter(matters, paths))


def _nested(one: str, other: str) -> bool:
    return inside(one, other) or inside(other, one)


def fast_forward(git: Git, branch: str, new: str) -> str:
    """Returns why it could not be done, if so."""
    if tree := tree_of(git, branch):
        plain = "-C", tree, "-c", f"branch.{branch}.mergeOptions=" if "=" not in branch else "merge.ff=only"
        done = git.attempt(*plain, "merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--no-squash", new)
    else:  # this refuses a branch that is being rebased or bisected
        done = git.attempt("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", ".", f"{new}:refs/heads/{branch}")
    return (programs.last_words(done.stderr, 6) or "git failed") if done.returncode else ""
