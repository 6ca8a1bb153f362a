"""Where a tool keeps a file or folder, as the tables spell it."""

import os
from collections.abc import Mapping

from stockade.util.text import matching

_XDG = {".config": "XDG_CONFIG_HOME", ".local/share": "XDG_DATA_HOME", ".local/state": "XDG_STATE_HOME"}


def outside(usual: str, moved: str, environ: Mapping[str, str], home: str) -> str:
    """Return the user's own path for `usual`, which is relative to the home folder.

    `moved` is VARIABLE or VARIABLE/REST, and says where it is if that variable is set. Returns "" for nowhere.
    """
    variable, slash, rest = moved.partition("/")
    if (named := environ.get(variable, "")).startswith("/"):
        return os.path.normpath(named + slash + rest)
    for folder, variable in _XDG.items():
        if usual.startswith(f"{folder}/") and environ.get(variable, "").startswith("/"):
            return os.path.normpath(environ[variable] + usual.removeprefix(folder))
    return usual and f"{home}/{usual}"


def beneath(top: str, pattern: str) -> list[str]:
    """List the paths that exist beneath `top` and match a relative pattern, whose names may be globs."""
    if "*" not in pattern:
        return [path] if os.access(path := f"{top}/{pattern}", os.F_OK) else []
    glob, _, rest = pattern.partition("/")
    if "*" not in glob:
        return beneath(f"{top}/{glob}", rest)
    names = sorted(matching(os.listdir(top), glob)) if os.access(f"{top}/", os.R_OK) else []
    return [path for name in names for path in (beneath(f"{top}/{name}", rest) if rest else [f"{top}/{name}"])]
