"""The flags that `policy allow` keeps for a project: a TOML file of keywords, in the user's config folder."""

import os
import tomllib
from typing import Any

from stockade.core import folders
from stockade.core.errors import PolicyError, reason

_REMEDY = "Mend it, or remove it with `stockade policy forget`"


def path(project: str) -> str:
    return os.path.join(folders.config(), "projects-v1", f"{folders.for_project(project)}.toml")


def load(project: str) -> dict[str, Any]:
    try:
        with open(path(project), encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise PolicyError(f"{reason(error)}. {_REMEDY}") from None
    except ValueError as error:
        raise PolicyError(f"{path(project)}: {error}. {_REMEDY}") from None


def save(project: str, keywords: dict[str, Any]) -> None:
    """A running gateway may read the file at any moment, so it is replaced whole."""
    from stockade.core import drafts
    from stockade.core.text import printable
    from stockade.policy.show import toml_value

    lines = [
        f"# Flags for {printable(project)}",
        *(f"{name} = {toml_value(value)}" for name, value in keywords.items()),
    ]
    target = path(project)
    os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
    drafts.replace(target, "".join(f"{line}\n" for line in lines).encode())
