"""Fast-forwarding a branch of the host, unless that would put a hook or a setting of the guest's to work."""

import os
import re
from collections.abc import Callable

from stockade.git import safe_keys
from stockade.guard import autorun
from stockade.guard.repos import Repos
from stockade.system.disk import Disk
from stockade.util.paths import inside
from stockade.workspace import programs
from stockade.workspace.git import HostGit

_MODULE = re.compile(r"[^/]*(/__init__|/__main__)?(\.py|\.pyc|\.so)")


def tree_of(git: HostGit, branch: str) -> str | None:
    """Find where the branch is checked out."""
    if git.branch() == branch:  # git lists a submodule's tree wrongly
        return git.tree
    tree = None
    for line in git("worktree", "list", "--porcelain", "-z").split("\0"):
        tree = line.removeprefix("worktree ") if line.startswith("worktree ") else tree
        if line == f"branch refs/heads/{branch}":
            return tree
    return None


def changed(git: HostGit, old: str, new: str) -> list[str]:
    """List what merging `new` into `old` would change."""
    base = os.fsdecode(git.attempt("merge-base", old, new).stdout).strip()
    how = ("diff-tree", "--no-renames", "--ignore-submodules=none") if base else ("ls-tree",)
    return git(*how, "-r", "-z", "--name-only", *filter(None, (base, new))).split("\0")[:-1]


def _configured(git: HostGit, tree: str) -> Callable[[str], bool]:
    """Make a test of whether a command in the user's git config, such as a filter, may run a file of the tree."""
    settings = [each for each in git.settings() if not safe_keys.is_listed(each) and ".lfs." not in each.key]
    words = set(re.findall(r"[^\s\"';|&<>()=!]+", " ".join(each.value or "" for each in settings)))
    named = {os.path.realpath(os.path.join(tree, word)) for word in words}
    drivers = [each.value or "" for each in settings if re.match(r"(filter|diff|merge)\..*\.", each.key)]
    imports = any(re.search(r"python.* -[cm]", each) for each in drivers)  # from the working folder first

    def runs(path: str) -> bool:
        if f"{tree}/{path}" in named or any(word.endswith(f"/{path}") for word in words):
            return True
        return bool((drivers and path.endswith(".gitattributes")) or (imports and _MODULE.fullmatch(path)))

    return runs


def autorun_files(git: HostGit, tree: str, paths: list[str]) -> list[str]:
    """Pick the paths that git, an agent, an editor or a shell would act on by itself."""

    def ours(path: str) -> bool:
        return inside(path, tree)

    guarded = [*Repos(Disk(), [tree], ours, trusted=True).controls, *autorun.Monitor([tree], [], ours).paths()]
    guarded, configured = [path for path in guarded if ours(path)], _configured(git, tree)

    def matters(path: str) -> bool:
        listed = autorun.runs_later(f"/{path}")
        return listed or configured(path) or any(_nested(f"{tree}/{path}", each) for each in guarded)

    return list(filter(matters, paths))


def _nested(one: str, other: str) -> bool:
    return inside(one, other) or inside(other, one)


def fast_forward(git: HostGit, branch: str, new: str) -> str:
    """Move the branch, or return why that could not be done."""
    if tree := tree_of(git, branch):
        plain = "-C", tree, "-c", f"branch.{branch}.mergeOptions=" if "=" not in branch else "merge.ff=only"
        done = git.attempt(*plain, "merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--no-squash", new)
    else:  # this refuses a branch that is being rebased or bisected
        done = git.attempt("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", ".", f"{new}:refs/heads/{branch}")
    return (programs.last_lines(done.stderr, 6) or "git failed") if done.returncode else ""
