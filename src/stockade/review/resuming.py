"""Making a waiting review ready for a further run, after whatever the user has done since the last."""

import os

from stockade.review import apply_files, pruning
from stockade.review.commits.bundle import at, in_layers, on_host, refs
from stockade.review.records import Contents
from stockade.review.store import Review


def _changed_trees(review: Review) -> list[str]:
    """List the work trees whose refs on the host are not those that the review began from."""
    trees = {tree: folder for tree, folder in review.run.trees.items() if review.upper(folder)}
    if not trees:
        return []
    with on_host(review, "read") as host:
        return [tree for tree, folder in trees.items() if refs(host, folder) != review.run.refs.get(tree)]


def _hold_refs(review: Review, contents: Contents, trees: list[str]) -> None:
    """Write the run's refs into the layer.

    The user's newer ones would show through, and with the run's index a commit there would undo theirs.
    """
    waiting = {each.tree: each for each in contents.commits}
    with in_layers(review) as inside:
        for tree in trees:
            if commits := waiting.get(tree):
                wanted, branch = commits.before | commits.moved, commits.branches[1]
            elif tree in review.run.refs and not contents.incomplete:
                wanted, branch = review.run.refs[tree]
            else:
                continue
            folder = f"{tree}/.git"
            now, on_branch = refs(inside, folder)
            if branch and branch != on_branch:
                inside(*at(folder), "symbolic-ref", "HEAD", branch)
            for ref in {branch or "HEAD", *(commits.moved if commits else ())}:
                if ref in wanted and not ref.startswith("refs/unnamed/"):
                    if now.get(ref) != wanted[ref] or (ref == "HEAD" and on_branch):
                        inside(*at(folder), "update-ref", "--no-deref", ref, wanted[ref])


def resume(review: Review, contents: Contents) -> None:
    """Prune the layers for a further run.

    While commits wait, git goes on where the last run left it. Otherwise it follows the user's repository.
    """
    changed, commits_wait = _changed_trees(review), bool(contents.commits or contents.incomplete)
    entries = dict(review.entries())
    git = {path for path in entries if review.is_git(path)}
    applied = {path for path in git if os.path.lexists(path) and path not in review.run.git}
    if commits_wait and changed:
        _hold_refs(review, contents, changed)
    spared = git if commits_wait else {path for path in git - applied if not (changed and os.path.lexists(path))}
    waiting = {each.path for each in apply_files.pending(contents.files)[0]}
    copies = review.run.copies
    for path in copies.keys() - waiting:
        review.drop_layer(path)
    roots = review.run.layers.keys()
    entries = {path: source for path, source in entries.items() if path not in copies and path not in roots}
    pruning.prune(entries, {path: review.upper(path) or "" for path in entries}, waiting, spared)
    if not commits_wait:
        review.save(review.run._replace(refs={}))
