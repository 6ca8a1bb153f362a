"""A folder of the work tree that `core.hooksPath` names. Git may track it, so a switch of branch must change it.

The host gets a change only if the user's own commits hold that very content under that name: those that the refs had
before any sandbox ran, or that git outside has since moved them to.
"""

import os
from collections.abc import Callable
from functools import partial

from stockade.changes.mirror.folder import DRAFT, Folder, Listing
from stockade.changes.mirror.pair import Pair, Step
from stockade.changes.mirror.plain import Files, Held
from stockade.core.record import Record


class Tracked(Record):
    """Where git would have the folder."""

    mirror: str  # the git folder that is mirrored as a whole
    git: str  # the work tree's own, which may lie in it
    path: str  # from the top of the work tree


def _for_host(
    pair: Pair, tracked: Tracked, commits: Callable[[], set[str]], name: str, data: bytes | None, own: bytes | None
) -> bytes | None:
    from stockade.changes.mirror import hostgit, objects

    content = own if data is None else data  # removing one is harmless, if git can bring it back
    asked = os.fsencode("".join(f"{commit}:{tracked.path}/{name}\n" for commit in commits()))
    if content is not None and "\n" not in tracked.path + name:
        try:
            listing = f"--git-dir={tracked.git}", "cat-file", "--batch-check=%(objectname)"
            known = hostgit.run(pair.during.reach.may_write, *listing, stdin=asked)
        except ValueError:
            known = b""
        if set(os.fsdecode(known).split("\n")).intersection(objects.blob_ids(content)):
            return data
    raise Held(
        f"the hooks that the command has changed run inside only. {pair.path} keeps yours, which git shows as edits "
        f"if it tracks them; the command's are in {pair.inside.path()}"
    )


def steps(pair: Pair, tracked: Tracked, commits: Callable[[], set[str]]) -> list[Step]:
    def listed(side: Folder) -> Listing:
        return {name: status for name, status in side.walk("").items() if name != DRAFT}

    return Files(pair, partial(_for_host, pair, tracked, commits), programs=True).steps(
        listed(pair.host), listed(pair.inside)
    )
