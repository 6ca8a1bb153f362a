"""What counts as a credential: all that the shipped `permissive` profile denies, and files named like a secret."""

import os
import tomllib
from functools import cache

from stockade.util import folders
from stockade.util.paths import inside


@cache
def _stores() -> list[str]:
    with open(os.path.join(os.path.dirname(__file__), "profiles", "permissive.toml"), "rb") as file:
        paths = [folders.home() + path.removeprefix("~") for path in tomllib.load(file)["access"]["deny"]]
    return [*paths, *map(os.path.realpath, paths), folders.state(), *folders.configs()]


def looks_secret(name: str) -> bool:
    """By its name alone, as the project profile guesses."""
    starts = (".env.", ".env-", ".env_", ".dev.vars", "id_rsa", "id_ecdsa", "id_ed25519", "ssh_host_")
    ends = (".env", ".env~", ".netrc", "_netrc", ".pypirc", ".npmrc", ".git-credentials", ".pgpass", ".vault-token")
    if not (name.startswith(starts) or name.endswith(ends)):
        return False
    return not (name.endswith((".dist", ".pub")) or any(word in name for word in ("example", "sample", "template")))


def in_a_store(real: str) -> bool:
    return any(inside(real, store) for store in (*_stores(), "/etc/shadow"))


def holds_credentials(path: str) -> bool:
    """Whether it is a well-known store, lies in one, or has one beneath it."""
    real = os.path.realpath(path)
    names = os.listdir(real) if os.path.isdir(real) and os.access(real, os.R_OK) else [os.path.basename(real)]
    above_a_store = any(inside(store, real) for store in (*_stores(), "/etc/shadow"))
    return any(map(looks_secret, names)) or ".envrc" in names or in_a_store(real) or above_a_store
