"""Taking out of a review's layers all that does not wait to be applied, so that the user's files show there."""

import os
import stat

from stockade.review import layers
from stockade.review.layers import Kind
from stockade.system import files
from stockade.util.debug import suppress
from stockade.util.paths import ancestors


def remove(upper: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), files.holder(upper, write=True) as (folder, name):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            files.remove_tree(name, folder)
        else:
            os.unlink(name, dir_fd=folder)


def prune(entries: dict[str, str], places: dict[str, str], waiting: set[str], spared: set[str]) -> None:
    """Remove the entries that are neither `waiting` nor `spared`.

    `entries` are as from `layers.entries`, and `places` has each one's place in its layer, even if that is empty. A
    folder that hid all of the host's gets a whiteout for each name instead. `spared` paths stay as they are.
    """
    needed = {each for path in waiting | spared for each in (path, *ancestors(path))}
    for path in [path for path in entries if path in needed and not entries[path]]:
        with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):  # or one above it has a whiteout
            with files.holder(places[path], write=True) as (folder, name):
                os.mknod(name, stat.S_IFCHR, dir_fd=folder)
    for path, source in entries.items():
        if path not in needed:
            remove(places[path])
        elif source and path not in spared and layers.is_opaque(source) and layers.state(path).kind == Kind.FOLDER:
            with files.listing(source, stat.S_IWUSR) as folder:
                os.removexattr(folder, layers.OPAQUE)
