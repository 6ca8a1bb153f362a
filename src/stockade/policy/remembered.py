"""The flags that `policy allow` keeps for a project: a TOML file of keywords, in the user's config folder."""

import os
from typing import Any

from stockade.policy import flags, schema, toml
from stockade.util import folders
from stockade.util.errors import PolicyError, reason

_REMEDY = "Mend it, or remove it with `stockade policy forget`"


def path(project: str) -> str:
    return os.path.join(folders.config(), "projects-v1", f"{folders.for_project(project)}.toml")


def read(file: str) -> dict[str, Any]:
    """Checked, and with a list for each flag that repeats."""
    try:
        found = toml.load(file)
        for keyword, value in found.items():
            list(schema.flatten(flags.document(keyword, value), keyword))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise PolicyError(f"{reason(error)}. {_REMEDY}") from None
    except (ValueError, PolicyError) as error:
        raise PolicyError(f"{file}: {error}. {_REMEDY}") from None
    return {name: flags.listed(name, value) if flags.repeats(name) else value for name, value in found.items()}


def load(project: str) -> dict[str, Any]:
    return read(path(project))


def encoded(project: str, keywords: dict[str, Any]) -> bytes:
    """The file's content. Raises PolicyError if `read` would not take it."""
    from stockade.policy.show import toml_value
    from stockade.util.text import printable

    lines = [f"# Flags for {printable(project)}"]
    for name, value in keywords.items():
        flags.check_storable(name, value)
        lines.append(f"{name} = {toml_value(value)}")
    data = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
    try:
        toml.parse(toml.decode(data))
    except ValueError as error:
        raise PolicyError(f"the file of remembered flags: {error}. Grant folders instead of files") from None
    return data


def save(project: str, data: bytes) -> None:
    """A running gateway may read the file at any moment, so it is replaced whole."""
    from stockade.util import atomic

    target = path(project)
    os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
    atomic.replace(target, data)
