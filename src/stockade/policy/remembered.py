"""The flags that `policy allow` keeps for a project: a TOML file of keywords, in the user's config folder."""

import os
from typing import Any

from stockade.policy import flags, schema, toml
from stockade.util import atomic, folders
from stockade.util.errors import PolicyError, reason
from stockade.util.text import printable

_REMEDY = "Mend it, or remove it with `stockade policy forget`"


def path(project: str) -> str:
    return os.path.join(folders.config(), "projects-v1", f"{folders.for_project(project)}.toml")


def read(file: str) -> dict[str, Any]:
    """Read and check the file. Each flag that repeats gets a list."""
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
    import tomlkit

    from stockade.policy.show import toml_item

    document = tomlkit.document().add(tomlkit.comment(f"Flags for {printable(project)}"))
    for name, value in keywords.items():
        flags.check_storable(name, value)
        document.append(name, toml_item(value))
    data = document.as_string().encode(errors="surrogateescape")
    try:
        toml.parse(toml.decode(data))
    except ValueError as error:
        raise PolicyError(f"the file of remembered flags: {error}. Grant folders instead of files") from None
    return data


def save(project: str, data: bytes) -> None:
    """Replace the file whole, as a running gateway may read it at any moment."""
    target = path(project)
    os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
    atomic.replace(target, data)
