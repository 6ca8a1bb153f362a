"""Adding rules to a policy's text, keeping its comments and order."""

from typing import Any, NamedTuple

import tomlkit

from stockade.policy import flags
from stockade.policy.show import toml_item, toml_key
from stockade.util import folders
from stockade.util.paths import inside
from stockade.util.text import printable


class Addition(NamedTuple):
    keyword: str  # of a flag
    value: Any
    comment: str = ""


def portable(path: str, project: str | None) -> str:
    """Spell a path so that the policy also serves on another machine, or in another checkout."""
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
            table[key if key in table else toml_key(key)] = toml_item(value)
        elif new := [item for item in value if item not in table.get(key, ())]:
            array = table.get(key, tomlkit.array())
            for item in new:
                array.add_line(toml_item(item), comment=printable(comment) or None)
            table[key] = array.multiline(True)


def amend(text: str, additions: list[Addition]) -> str:
    document = tomlkit.parse(text.removeprefix("\ufeff"))
    for keyword, value, comment in additions:
        _merge(document, flags.document(keyword, value), comment)
    return tomlkit.dumps(document)
