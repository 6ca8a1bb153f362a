"""Adding rules to a policy's text, keeping its comments and order."""

from typing import Any

import tomlkit

from stockade.policy import flags
from stockade.util import folders
from stockade.util.paths import inside
from stockade.util.text import printable


def spelled(path: str, project: str | None) -> str:
    """So that the policy also serves on another machine, or in another checkout."""
    for top, name in (project, "${PROJECT}"), (folders.home(), "~"):
        if top and top != "/" and inside(path, top):
            return name + path[len(top) :]
    return path


def _merge(table: Any, addition: dict[str, Any], comment: str) -> None:
    for key, value in addition.items():
        if isinstance(value, dict):
            if value:
                table.setdefault(key, {})
                _merge(table[key], value, comment)
        elif not isinstance(value, list):
            table[key] = value
        elif new := [item for item in value if item not in table.get(key, ())]:
            array = table.get(key, tomlkit.array())
            for item in new:
                array.add_line(item, comment=printable(comment) or None)
            table[key] = array.multiline(True)


def amend(text: str, additions: list[tuple[str, Any, str]]) -> str:
    """Each addition is a flag's keyword, its value, and a comment."""
    document = tomlkit.parse(text.removeprefix("\ufeff"))
    for keyword, value, comment in additions:
        _merge(document, flags.document(keyword, value), comment)
    return tomlkit.dumps(document)
