"""The part of a survey that concerns git: the repositories that a sandbox could write, and their control files."""

import stat

from stockade.changes import repos
from stockade.changes.disk import Disk
from stockade.core.paths import ancestors, inside, nearest, parent
from stockade.core.record import Record
from stockade.core.text import word


class Git(Record):
    disk: Disk
    repos: repos.Repos
    granted: list[str]  # the control files that the policy names, and so leaves to the sandbox

    def to_protect(self) -> list[str]:
        paths = (path for path, kind in self.repos.controls.items() if kind != repos.REMOTE_FILES)
        present = (path for path in paths if self.disk.kind(path) not in (0, stat.S_IFLNK))
        return [path for path in present if not nearest(path, self.granted)]

    def other_worktrees(self) -> list[str]:
        """Their `.git` files. Without those in sight, `git worktree prune` would take them for deleted."""
        linked = (
            f"{tree}/.git" for tree, git in self.repos.trees.items() if git and parent(git).endswith("/worktrees")
        )
        return [
            path
            for path in linked
            if self.disk.kind(path) == stat.S_IFREG and self.disk.text(path).startswith("gitdir: ")
        ]


def look(disk: Disk, writable: dict[str, str], project: str | None, cwd: str) -> Git:
    """`writable` holds the kind of each path that is granted for writing."""
    # A shell's prompt runs git in the working folder, which finds the nearest repository above it.
    trees = [folder for folder in (cwd, *ancestors(cwd)) if folder == project or nearest(folder, writable)]
    trees += [path for path, kind in writable.items() if kind == "folder"] + ([project] if project else [])
    found = repos.Repos(disk, trees if writable else [], lambda path: bool(nearest(path, writable)), trusted=True)
    above = {folder for path in writable for folder in (path, *ancestors(path))}
    return Git(disk, found, [path for path in found.controls if path in above])


def own_repository(disk: Disk, project: str, hostile: set[str]) -> tuple[str | None, str | None]:
    """The project's repository, if it lies outside and may be granted; else perhaps a warning."""
    target = repos.pointed_at(disk, f"{project}/.git")
    if target.kind != "folder" or inside(target.real, project):
        return None, None
    if folder := repos.outside(disk, project, hostile):
        return folder, None
    return None, (
        f"{project}/.git leads to {target.real}, which does not name this project in turn, so git will not work. "
        f"If you moved the worktree: git worktree repair. If you mean that folder: --all {word(target.real)}"
    )
