"""What counts as a credential: all that the shipped `permissive` profile denies, and files named like a secret."""

import os
import tomllib
from functools import cache

from stockade.core import folders
from stockade.core.paths import inside


@cache
def _stores() -> list[str]:
    with open(os.path.join(os.path.dirname(__file__), "profiles", "permissive.toml"), "rb") as file:
        paths = [folders.home() + path.removeprefix("~") for path in tomllib.load(file)["access"]["deny"]]
    return [*paths, *map(os.path.realpath, paths), folders.state(), *folders.configs()]


def _looks_secret(name: str) -> bool:
    template = name.endswith((".example", ".sample", ".template", ".dist"))
    return name.startswith((".env", "id_rsa", "id_ecdsa", "id_ed25519", "ssh_host_")) and not template


def holds_credentials(path: str) -> bool:
    """Whether it is a well-known store, lies in one, or has one beneath it."""
    real = os.path.realpath(path)
    names = os.listdir(real) if os.path.isdir(real) and os.access(real, os.R_OK) else [os.path.basename(real)]
    stores = (*_stores(), "/etc/shadow")
    return any(map(_looks_secret, names)) or any(inside(real, store) or inside(store, real) for store in stores)
