"""The content that Git LFS and git-annex keep beside a repository's objects, under the name of its hash."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator

from stockade.review import layers
from stockade.review.layers import Kind, State
from stockade.review.swap import write_copy
from stockade.system import files

_STORES = {
    "lfs/objects": r"lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/([0-9a-f]{64})",
    "annex/objects": r"annex/objects/\w\w/\w\w/(?:SHA256E?-[\w-]*--([0-9a-f]{64})[^/]*/?){2}",
}


def _hash(path: str) -> str:
    with open(files.open_to_read(path), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def in_layer(upper: str) -> Iterator[tuple[str, bool]]:
    """Yield each large file in a layer's git folder, and whether it is what its name says."""
    for store, pattern in _STORES.items():
        for path, source in layers.entries(f"{upper}/{store}", f"{upper}/{store}", lambda path: False):
            if source and (status := files.status(source)) and stat.S_ISREG(status.st_mode):
                name = path.removeprefix(f"{upper}/")
                match = re.fullmatch(pattern, name)
                yield name, bool(match and match[1] == _hash(source))


def add(source: str, git_folder: str, name: str) -> None:
    """Copy a large file into a git folder, unless it is there."""
    path = os.path.join(os.path.realpath(f"{git_folder}/{os.path.dirname(name)}"), os.path.basename(name))
    if not os.path.lexists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with files.holder(path, write=True) as (folder, last), files.replacing(folder, last) as temporary:
            write_copy(source, State(Kind.FILE, 0o444 if name.startswith("annex/") else 0o644), folder, temporary)
