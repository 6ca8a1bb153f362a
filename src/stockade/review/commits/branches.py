"""Taking a review's checked commits into the host's repository. Every step can be repeated."""

import os
import stat

from stockade.review import largefiles
from stockade.review.commits.bundle import at, object_format, on_host, refs, unpack
from stockade.review.records import Commits
from stockade.review.store import Review
from stockade.runtime.confined_git import ConfinedGit, GitError, GitLockError
from stockade.system import files
from stockade.util import debug
from stockade.util.debug import suppress

_REFLOG = "refs/stockade/reflog"


class _Repository:
    def __init__(self, git: ConfinedGit, folder: str, commits: Commits) -> None:
        self._git, self._at, self._commits = git, at(folder), commits
        self.refs, self.branch = refs(git, folder)

    def _checked_out_elsewhere(self, ref: str) -> bool:
        return ref != self.branch and bool(
            self._git.attempt(*self._at, "for-each-ref", "--format=%(worktreepath)", ref)
        )

    def moves_forward(self, ref: str) -> bool:
        old = self.refs.get(ref)
        if old != self._commits.before.get(ref):  # the user has moved it
            return False
        if (ref == "HEAD" and self.branch) or not ref.startswith(("HEAD", "refs/heads/", "refs/tags/", "refs/notes/")):
            return False
        if any(each.startswith(f"{ref}/") or ref.startswith(f"{each}/") for each in self.refs):  # as `x` and `x/y`
            return False
        if not old or ref.startswith("refs/tags/"):
            return not old
        forward = self._git.attempt(*self._at, "merge-base", "--is-ancestor", old, self._commits.moved[ref])
        return forward is not None and not self._checked_out_elsewhere(ref)

    def next_head(self, stuck: set[str]) -> str:
        """Return where HEAD goes: to the run's last branch, whose files these are, unless the user moved it.."""
        commits = self._commits
        was, wanted = commits.branches
        untouched = (self.branch == was or not commits.folder) and self.refs.get("HEAD") == commits.before.get("HEAD")
        free = wanted.startswith("refs/heads/") and wanted not in stuck and not self._checked_out_elsewhere(wanted)
        return wanted if untouched and free else self.branch or "HEAD"

    def stage(self, tip: str | None) -> bool:
        """Bring the index to the new HEAD. What the user has staged stays, or else this fails."""
        old = self.refs.get("HEAD")
        if not tip or tip == old:
            return True
        old = old or self._git.attempt(*self._at, "mktree") or ""
        try:
            self._git(*self._at, "read-tree", "-m", "-i", "--dry-run", "--index-output=/tmp/index", old, tip)
        except GitLockError:
            raise
        except GitError as error:
            debug.passed_over(error)
            return False
        self._git(*self._at, "read-tree", "-m", "-i", old, tip)
        return True


def _log_dropped(git: ConfinedGit, review: Review, commits: Commits, folder: str) -> None:
    """Put the dropped commits into a reflog, where they expire as usual. The ref ends on a commit that is in use."""
    head = refs(git, folder)[0].get("HEAD")
    for oid in *commits.dropped, *filter(None, [head]):
        git(*at(folder), "update-ref", "--create-reflog", "-m", f"stockade review {review.name}", _REFLOG, oid)


def _take_in(git: ConfinedGit, review: Review, commits: Commits, folder: str) -> list[str]:
    if commits.large_files:
        common = os.fsdecode(git(*at(folder), "rev-parse", "--git-common-dir")).removesuffix("\n")
        for name, source in commits.large_files:
            largefiles.add(review.folder + source, common, name)
    unpack(git, review, commits, folder)
    host, messages = _Repository(git, folder, commits), []
    moved = {ref: oid for ref, oid in commits.moved.items() if host.refs.get(ref) != oid}
    stuck = {ref for ref in moved if not host.moves_forward(ref)}
    head = host.next_head(stuck)
    if head not in stuck and not host.stage((host.refs | moved).get(head)):
        head = host.branch or "HEAD"
        stuck.add(head)
        messages.append(f"HEAD of {commits.tree} stays where it is, as you have staged a file that the commits change")
    if head not in ("HEAD", host.branch):
        git(*at(folder), "symbolic-ref", "HEAD", head)
        if commits.folder:
            messages.append(f"{commits.tree} is now on {head.removeprefix('refs/heads/')}")
    for ref, oid in moved.items():
        if ref in stuck:
            aside = f"refs/stockade/{review.name}/{ref.removeprefix('refs/')}"
            git(*at(folder), "update-ref", "--create-reflog", aside, oid)
            if ref.startswith("refs/unnamed/"):
                messages.append(f"work in {commits.tree} that no branch holds is at {aside}")
            else:
                messages.append(f"{ref} of {commits.tree} cannot just move forward, so the run's is at {aside}")
        else:
            reason = f"stockade review {review.name}"
            git(*at(folder), "update-ref", "--no-deref", "-m", reason, ref, oid, host.refs.get(ref, ""))
    if commits.dropped:
        _log_dropped(git, review, commits, folder)
        messages.append(f"commits that the run amended or dropped in {commits.tree} are in: git reflog {_REFLOG}")
    return messages


def take_in(review: Review, commits: Commits) -> list[str]:
    """Bring one work tree's commits into the user's repository. Returns what the user should be told."""
    if commits.folder:
        with on_host(review, "all") as git:
            return _take_in(git, review, commits, commits.folder)
    folder = f"{commits.tree}/.git"
    with files.holder(folder, write=True) as (above, name), suppress(FileExistsError):
        os.mkdir(name, dir_fd=above)
    os.close(files.open_to_read(folder, stat.S_IFDIR))  # a link would lead the grant elsewhere
    with on_host(review, "all", folder) as git:
        if not os.path.lexists(f"{folder}/HEAD"):
            git("init", "--quiet", *object_format(commits), commits.tree)
        return _take_in(git, review, commits, folder)
