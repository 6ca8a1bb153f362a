"""Getting a run's commits out of a review's layers. Git packs them there, and another, outside, checks them."""

import os
import stat

from stockade.guard.repos import Repos
from stockade.review import largefiles, layers
from stockade.review.commits import unnamed
from stockade.review.commits.bundle import as_input, at, in_layers, objects_named, on_host, refs
from stockade.review.commits.checking import checked
from stockade.review.layers import Change
from stockade.review.records import Commits
from stockade.review.store import Review
from stockade.runtime.confined_git import GitError
from stockade.system import files
from stockade.system.disk import Disk
from stockade.util.paths import parent

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def note_refs(review: Review) -> None:
    """Store the refs that a run begins from, unless those of an earlier run in this review still hold."""
    trees = review.run.trees.items()
    if new := {tree: folder for tree, folder in trees if review.upper(folder) and tree not in review.run.refs}:
        with on_host(review, "read") as host:
            found = {tree: refs(host, folder) for tree, folder in new.items()}
        review.save(review.run._replace(refs=review.run.refs | found))


def _is_written(path: str | None) -> bool:
    status = files.status(path) if path else None
    return status is not None and not stat.S_ISCHR(status.st_mode)


class Export:
    def __init__(self, review: Review, changes: list[Change]) -> None:
        """Pack and check the commits of each repository that the run changed, and put them in `commits`."""
        self._review = review
        self._shown = {each.path: each for each in changes}
        self.commits: list[Commits] = []
        self.notes: list[str] = []  # on what is not carried over
        self.incomplete = False  # some of that is work
        if touched := {path: source for path, source in review.entries() if review.is_git(path)}:
            self._adopt([parent(path) for path in touched if path.endswith("/.git") and os.path.lexists(path)])
            self._note_what_stays(touched)
            made = [parent(path) for path in touched if path.endswith("/.git") and not os.path.lexists(path)]
            with on_host(review, "read") as self._host, in_layers(review) as self._inside:
                self._inside("--version")
                for tree in *filter(review.upper, review.run.trees), *filter(self._is_repository, made):
                    self._export(tree)

    def _adopt(self, trees: list[str]) -> None:
        """Add the repositories that the run changed, and that no index had led us to."""
        review = self._review
        found = Repos(Disk(), trees, lambda path: bool(review.upper(path)), trusted=False)
        ours = {tree: folder for tree, folder in found.trees.items() if folder and review.upper(folder)}
        run = review.run
        review.save(run._replace(trees=ours | run.trees, git=sorted({*run.git, *ours.values()})))

    def _note_what_stays(self, touched: dict[str, str]) -> None:
        review, trees = self._review, self._review.run.trees
        for path, source in touched.items():
            if not source:
                self.notes.append(f"{path} was removed in the run, and stays")
            elif not path.endswith("/.git") and path not in trees.values():
                self.notes.append(f"what was written to {path} is not carried over, but for this project's commits")
        for tree, folder in trees.items():
            if any(_is_written(review.upper(f"{folder}/{name}")) for name in _UNFINISHED):
                self.notes.append(f"an unfinished merge or rebase in {tree} arrives as plain edits")
            config = review.upper(f"{folder}/config")
            if config and _is_written(config):
                if layers.state(config).digest != layers.state(f"{folder}/config").digest:
                    self.notes.append(f"what the run set in {folder}/config is not carried over")

    def _common_folder(self, tree: str) -> str:
        found = self._inside.attempt(*at(f"{tree}/.git"), "rev-parse", "--git-common-dir")
        return os.path.normpath(os.path.join("/", found)) if found else ""

    def _is_repository(self, tree: str) -> bool:
        """Say whether the run made a repository or a submodule here. A new worktree's commits are its repository's."""
        own = self._inside.attempt(*at(f"{tree}/.git"), "rev-parse", "--absolute-git-dir")
        if own and own == self._common_folder(tree):
            return True
        self.notes.append(f"{tree}/.git is not carried over, so that folder holds plain files")
        return False

    def _large_files(self, tree: str) -> tuple[tuple[str, str], ...]:
        upper = self._review.upper(self._common_folder(tree) or "/")
        found = dict(largefiles.in_layer(upper)) if upper else {}
        for name in [name for name, is_whole in found.items() if not is_whole]:
            self._refuse(f"{upper}/{name} cannot be checked against its name, and is not carried over")
        return tuple((name, f"{upper}/{name}".removeprefix(self._review.folder)) for name in found if found[name])

    def _refuse(self, note: str) -> None:
        self.notes.append(note)
        self.incomplete = True

    def _find(self, tree: str) -> Commits:
        """Find the run's commits. What the user did meanwhile shows through the layer too, and is left out."""
        review, host, inside = self._review, self._host, self._inside
        folder, theirs = review.run.trees.get(tree), f"{tree}/.git"
        now, on_branch = refs(host, folder) if folder else ({}, "")
        before, branch = review.run.refs.get(tree, (now, on_branch))
        after, ended_on = refs(inside, theirs)
        users = {*before.items(), *now.items()}
        moved = {ref: oid for ref, oid in after.items() if (ref, oid) not in users}
        if ended_on:
            moved.pop("HEAD", None)
        known = {*after.values(), *(unnamed.commits(host, folder) if folder else ())}
        moved |= {f"refs/unnamed/{oid[:12]}": oid for oid in unnamed.commits(inside, theirs) if oid not in known}
        if not folder or _is_written(review.upper(f"{folder}/index")):
            if staged := unnamed.staged(inside, tree, host, folder):
                moved[unnamed.STAGED] = staged
        logged = set(unnamed.in_reflogs(host, folder) if folder else ())
        tips = [oid for oid in unnamed.in_reflogs(inside, theirs) if oid not in logged]
        for ref in sorted(before.keys() & now.keys() - {*after, "HEAD", "refs/stash"}):
            self.notes.append(f"{ref} of {tree} was deleted in the run, and stays")
        return Commits(
            tree=tree,
            folder=folder,
            before=before,
            moved=moved,
            branches=(branch, branch if ended_on == on_branch else ended_on),
            bundle=f"{len(self.commits)}.bundle",
            upstream=unnamed.fetched(host, folder) if folder else unnamed.fetched(inside, theirs),
            dropped=tuple(unnamed.unreachable(inside, theirs, tips, list(moved.values()))),
            large_files=self._large_files(tree),
        )

    def _pack(self, commits: Commits) -> None:
        theirs = f"{commits.tree}/.git"
        users = [*commits.before.values(), *commits.upstream] if commits.folder else []
        known = filter(None, objects_named(self._inside, theirs, users))  # it may have pruned some
        with (
            open(f"{self._review.folder}/{commits.bundle}", "wb") as bundle,
            as_input([*commits.moved.values(), *commits.dropped, *(f"^{oid}" for oid in known)]) as revisions,
        ):
            pack = "pack-objects", "--quiet", "--revs", "--thin", "--stdout"
            self._inside(*at(theirs), *pack, stdin=revisions, stdout=bundle.fileno())

    def _export(self, tree: str) -> None:
        try:
            commits = self._find(tree)
            if commits.moved or commits.dropped or commits.large_files or commits.branches[0] != commits.branches[1]:
                self._pack(commits)
                self.commits.append(checked(self._host, self._review, commits, self._shown))
        except GitError as error:
            self._refuse(f"the commits of {tree} did not pass git's check, and are not carried over ({error})")
