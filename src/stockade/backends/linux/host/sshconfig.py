"""The files that ssh's system config includes. ssh insists that root or the user owns each.

In a user namespace root's files seem to be nobody's, so the sandbox gets copies.
"""

import os

from stockade.util.debug import suppress
from stockade.util.text import matching

_FOLDER = "/etc/ssh"
_MOST_FILES = 100


def _expanded(pattern: str) -> list[str]:
    paths = ["/"]
    for part in filter(None, os.path.join(_FOLDER, pattern.strip('"')).split("/")):
        found = []
        for folder in paths:
            with suppress(OSError):
                names = matching(os.listdir(folder), part) if {*"*?["} & {*part} else [part]
                found += [os.path.join(folder, name) for name in names]
        paths = found
    return list(map(os.path.realpath, paths))


def included() -> dict[str, bytes]:
    """Return the content of each, by its real path."""
    paths, found = [f"{_FOLDER}/ssh_config"] if os.geteuid() else [], dict[str, bytes]()
    for path in paths:
        if os.path.isfile(path) and path not in found and len(found) < _MOST_FILES:
            with suppress(OSError), open(path, "rb") as file:
                found[path] = file.read()
                lines = (os.fsdecode(line).replace("=", " ", 1).split() for line in found[path].splitlines())
                patterns = (each for words in lines if words and words[0].lower() == "include" for each in words[1:])
                paths += [each for pattern in patterns for each in _expanded(pattern)]
    return {path: text for path, text in found.items() if path != paths[0]}
