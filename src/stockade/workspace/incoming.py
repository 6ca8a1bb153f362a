"""Taking commits from a guest. They are checked before any ref names them, and none that arrived is ever dropped."""

import re
from typing import Any

from stockade.core.errors import StockadeError
from stockade.workspace import answers, programs
from stockade.workspace.git import GUEST, Git, arrived, saved
from stockade.workspace.ssh import Link
from stockade.workspace.store import Spec

# `loose` commits are on no branch: a stash, a tag or a detached HEAD. `host` is what it has of the host's branches.
_OFFER = {"branches": {str: str}, "loose": [str], "dirty": {str: str}, "host": {str: str}}
_MOST_REFS = 5000
# Only what would break out of a line of `update-ref`, which applies git's own rules to the rest.
_NAME = re.compile(r"[^\x00-\x20\x7f\ud800-\udc7f\udd00-\udfff]{1,1000}")
_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
Offer = dict[str, Any]


def _tips(offer: Offer) -> list[str]:
    return [*offer["branches"].values(), *offer["loose"], *offer["dirty"].values()]


def fetch(git: Git, spec: Spec, only: str | None = None, dirty: bool = False) -> Offer:
    """Get the objects of all that the guest has, or of one branch. No ref changes."""
    offer: Offer = answers.ask(Link(spec), "offer", _OFFER, dirty=dirty)
    if only:
        offer |= {"branches": {name: tip for name, tip in offer["branches"].items() if name == only}, "loose": []}
    tips, names = _tips(offer), [*offer["branches"], *offer["dirty"]]
    if len(tips) > _MOST_REFS or not all(map(_ID.fullmatch, tips)) or not all(map(_NAME.fullmatch, names)):
        raise StockadeError(f"the guest offers bad names, or over {_MOST_REFS} refs. Take one with --branch")
    wanted = "".join(f"{tip}\n" for tip in set(tips))
    whole = "rev-list", "--quiet", "--objects", "--stdin", "--not", "--all"
    if git.attempt(*whole, input=wanted).returncode:
        # By default git would name every commit that it has, and a guest that knows an id can build on it.
        known = [tip for name, tip in git.refs("refs/heads/").items() if name in spec.shared]
        told = (f"--negotiation-tip={each}" for each in (*known, f"{arrived(spec)}*"))
        quietly = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune"
        done = git.attempt("fetch", *quietly, *told, "--stdin", GUEST, input=wanted)
        if done.returncode or (done := git.attempt(*whole, input=wanted)).returncode:
            raise StockadeError(
                f"the guest's commits were not taken: {programs.last_words(done.stderr, 4)}. "
                "Sync again. If they fail git's checks, mend them in the guest, or take a sound branch with --branch"
            )
    if set(git("cat-file", "--batch-check=%(objecttype)", input=wanted).split()) - {"commit"}:
        raise StockadeError("a ref of the guest's names something other than a commit. Take a branch with --branch")
    return offer


def publish(git: Git, spec: Spec, offer: Offer, only: str | None = None, dirty: bool = False) -> list[str]:
    """Returns the refs that were made for commits that no branch has."""
    old = {f"{arrived(spec)}{name}": tip for name, tip in git.refs(arrived(spec)).items() if only in (None, name)}
    new = {f"{arrived(spec)}{name}": tip for name, tip in offer["branches"].items()}
    safe = [*new.values(), *git.refs("refs/heads/").values(), *git.refs(f"{saved(spec)}kept/").values()]
    doubtful = {*old.values(), *offer["loose"]}.difference(safe)
    alone = git("rev-list", "--stdin", input="".join(f"{x}\n" for x in (*doubtful, *(f"^{tip}" for tip in safe))))
    kept = {f"{saved(spec)}kept/{tip}": tip for tip in doubtful.intersection(alone.split())}
    if dirty:
        old |= {f"{saved(spec)}dirty/{name}": tip for name, tip in git.refs(f"{saved(spec)}dirty/").items()}
        new |= {f"{saved(spec)}dirty/{name}": tip for name, tip in offer["dirty"].items()}
    for step in (  # apart, since a new `a/b` cannot be made while `a` goes
        [f"update {ref} {tip}\n" for ref, tip in kept.items()],
        [f"delete {ref}\n" for ref in old.keys() - new.keys()],
        [f"update {ref} {tip}\n" for ref, tip in new.items() if old.get(ref) != tip],
    ):
        if step:
            git("update-ref", "--no-deref", "--create-reflog", "-m", "stockade sync", "--stdin", input="".join(step))
    return sorted(kept)
