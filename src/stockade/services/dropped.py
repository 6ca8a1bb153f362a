"""The variables that a command did not get, and that the project's own files mention."""

import re
from collections.abc import Iterator
from itertools import islice

from stockade.guard import scan
from stockade.plan.model import Flag, Plan
from stockade.system import files
from stockade.util import tokens
from stockade.util.debug import suppress
from stockade.util.text import printable

_MOST_FILES, _MOST_BYTES, _SHOWN = 3000, 1 << 18, 15
_NOT_ITS_OWN = (*scan.REPOSITORIES, "node_modules", "vendor", "target", "build", "dist", "__pycache__")
# A shell sets the first few itself, and the others name folders that are private inside.
_NOT_MISSED = r"_|PWD|OLDPWD|SHLVL|HOSTNAME|PS\d|TMP|TEMP|XDG_\w+|(?i:\w+_proxy)"


def _own_files(project: str) -> Iterator[str]:
    """Yield them, the shallowest first."""
    todo = [project]
    for folder in todo:
        inner, names = scan.entries(folder, _NOT_ITS_OWN)
        if "pyvenv.cfg" not in names and "CACHEDIR.TAG" not in names:
            yield from (f"{folder}/{name}" for name in sorted(names))
            todo += [f"{folder}/{name}" for name in sorted(inner)]


def _remedy(name: str, value: str) -> Flag:
    is_secret = tokens.is_secret_name(name) or tokens.kind(value)
    return Flag("secret", f"{name}=HOST") if is_secret else Flag("env", name)


def mentioned(plan: Plan, project: str | None) -> list[str]:
    """A heading, and a line for each variable with the file that names it and the flag that passes it."""
    outer = plan.outer_environment
    names = {name.encode(): name for name in outer.keys() - plan.environment.keys() if name.isascii()}
    names = {word: name for word, name in names.items() if name.isupper() and not re.fullmatch(_NOT_MISSED, name)}
    lines = []
    for path in islice(_own_files(project), _MOST_FILES) if project and names else ():
        with suppress(OSError):
            data = files.read(path, _MOST_BYTES)
            for word in sorted(names.keys() & re.findall(rb"\w+", b"" if b"\0" in data else data)):
                name, shown = names.pop(word), path.removeprefix(f"{project}/")
                lines.append(printable(f"  {name}, in {shown}: {_remedy(name, outer[name])}"))
    more = [f"  and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return ["variables that were not passed, and that the project mentions:", *lines[:_SHOWN], *more] if lines else []
