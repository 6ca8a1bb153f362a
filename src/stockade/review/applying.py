"""`review apply`: the files, then the commits, then what becomes of the review."""

import os
from typing import NamedTuple

from stockade.review import apply_files, lifecycle, swap
from stockade.review.commits import branches
from stockade.review.layers import Change
from stockade.review.records import Commits
from stockade.review.store import Review
from stockade.system import files, replaced
from stockade.util import debug, folders
from stockade.util.debug import suppress
from stockade.util.errors import StockadeError


class Conflict(StockadeError):
    """The user has changed files that the review changes too."""

    def __init__(self, changes: list[Change], began: bool) -> None:
        self.changes, self.began = changes, began  # whether other files have been applied


class Applied(NamedTuple):
    files: list[Change]
    commits: list[Commits]
    messages: list[str]
    kept: bool  # the review holds more


class Applier:
    def __init__(self, review: Review) -> None:
        """Seal the review, and finish with the files that a killed `apply` had taken out."""
        self._review, self.contents = review, lifecycle.seal(review)
        self._swapper = swap.Swapper(review.name, self.contents.salt)
        if review.is_applying:
            for change in self.contents.files:
                self._swapper.settle(change)
            review.mark_applying(False)

    def messages(self) -> list[str]:
        """Say where the user's files have gone."""
        found = [
            f"you saved that file twice meanwhile, and the other version is {path}"
            for path in self._swapper.left_beside
        ]
        kept = self._swapper.kept_in
        if os.path.isdir(kept):
            found.append(f"what was replaced or removed stays in {kept} for {replaced.DAYS} days")
        return found

    def _carry(self, todo: list[Change]) -> apply_files.Apply:
        work = apply_files.Apply(self._swapper)
        self._review.mark_applying(True)
        work.run(todo)
        self._review.mark_applying(False)
        return work

    def _set_aside(self, changes: list[Change]) -> list[str]:
        """Keep the run's versions of files in the private HOME or cache that another run has changed."""
        if not (written := [each for each in changes if each.new.digest]):
            return []
        top = folders.set_aside()
        for each in written:
            path = top + each.path.removeprefix(os.path.dirname(each.group))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with files.holder(path) as (folder, name):
                swap.write_copy(each.source, each.new, folder, name)
        return [f"another run has changed files of the private HOME or cache too. This run's are in {top}"]

    def apply(self, chosen: list[Change], with_commits: bool, skip_conflicts: bool) -> Applied:
        """Apply the chosen changes. After Conflict, OSError or GitError the review can be applied again."""
        review, contents = self._review, self.contents
        todo, conflicts = apply_files.pending(chosen)
        conflicts |= {each.path for each in todo if each.old.digest and swap.is_being_written(each.path)}
        if not skip_conflicts and (users := self._of_user(todo, conflicts)):
            raise Conflict(users, began=False)
        debug.log(f"apply {len(todo)} changes of review {review.name}, less {len(conflicts)} conflicts")
        replaced.expire()
        work = self._carry([each for each in todo if each.path not in conflicts])
        conflicts |= work.conflicts
        users = self._of_user(todo, conflicts)
        messages = [f"{path} stays, as it is not empty" for path in work.staying if not review.is_private(path)]
        messages += self._set_aside([each for each in todo if each.path in conflicts and review.is_private(each.path)])
        done = {each.path for each in chosen} - {each.path for each in users}
        rest = contents._replace(files=[each for each in contents.files if each.path not in done])
        apply_files.flush_to_disk(list(review.run.layers))
        with suppress(OSError):  # on a full disk, the next try finds out what is done
            review.store(rest)
        if users and not skip_conflicts:
            raise Conflict(users, began=True)
        commits = contents.commits if with_commits else []
        messages += [line for each in commits for line in branches.take_in(review, each)]
        if commits:
            apply_files.flush_to_disk(list(review.run.layers))
        kept = bool(rest.files or contents.incomplete or (contents.commits and not with_commits))
        if kept:
            if commits and not contents.incomplete:
                review.save(review.run._replace(refs={}))  # so that a further run begins from the user's repository
            review.store(rest._replace(commits=[] if with_commits else contents.commits))
        else:
            lifecycle.discard(review)
        return Applied([each for each in todo if each.path not in conflicts], commits, messages, kept)

    def _of_user(self, todo: list[Change], conflicts: set[str]) -> list[Change]:
        return [each for each in todo if each.path in conflicts and not self._review.is_private(each.path)]
