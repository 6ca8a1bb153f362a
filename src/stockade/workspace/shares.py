"""`--share`: which of the host's folders a guest may be given, and where it sees them."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from stockade.util import folders
from stockade.util.errors import StockadeError
from stockade.util.paths import ancestors, inside
from stockade.workspace import programs

Share = dict[str, Any]  # `path` on the host, with no link in it; `guest`; `writable`
_MOST = 8  # each is a device, and a microVM has few slots
_CONFIGS = (".ssh", ".kube", ".gitconfig", ".config/git")
_SEARCHED = 5000  # folders, in the search for a repository


def _overlaps(path: str, others: Iterable[str]) -> str | None:
    return next((other for other in others if inside(other, path) or inside(path, other)), None)


def _run_by_stockade(path: str) -> str | None:
    """Find what `path` exposes of Stockade's code, of where it looks for programs, or of a config that names some."""
    own = f"{__file__}/../..", sys.prefix, sys.base_prefix, *(f"{folders.home()}/{name}" for name in _CONFIGS)
    places = [*programs.search_path(), *filter(None, map(programs.locate, programs.NEEDED))]
    places += filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
    held = (
        each for place in places for each in (os.path.abspath(place), os.path.realpath(place)) if inside(each, path)
    )
    return _overlaps(path, map(os.path.realpath, own)) or next(held, None)


def _check(given: str, writable: bool) -> str:
    path = os.path.realpath(os.path.expanduser(given)) if given and "\0" not in given else ""
    if not os.path.isdir(path):
        raise StockadeError(f"--share: {given!r} is not a folder. Give a folder's path, with :ro to keep it read-only")
    if inside(folders.home(), path) or _overlaps(path, ("/proc", "/sys", "/dev")):
        raise StockadeError(f"--share: {path} holds your whole home or the system. Share a folder with only the data")
    if own := _overlaps(path, (folders.state(), *folders.configs())):
        raise StockadeError(f"--share: {path} overlaps {own}, where Stockade keeps keys and policies. Share another")
    if writable and (danger := _run_by_stockade(path)):
        raise StockadeError(f"--share: the guest could change {danger}, and so what Stockade runs. Add :ro")
    return path


def parse(texts: Iterable[str]) -> list[Share]:
    """Check the shares, and place them in the guest. Each is PATH, PATH:ro or PATH:rw."""
    shares: list[Share] = []
    for text in texts:
        writable = not text.endswith(":ro")
        path = _check(text[:-3] if text.endswith((":ro", ":rw")) else text, writable)
        for other in shares:
            if _overlaps(path, [other["path"]]) and (writable or other["writable"]):
                raise StockadeError(f"--share: {path} overlaps {other['path']}, and one is writable. Give only one")
        guest = f"/shares/{os.path.basename(path)}"
        while any(guest == other["guest"] for other in shares):
            guest += f"-{len(shares) + 1}"
        shares.append({"path": path, "guest": guest, "writable": writable})
    if len(shares) > _MOST:
        raise StockadeError(f"--share: a workspace can have {_MOST} shares. Share a folder that holds several")
    return shares


def _repository(path: str) -> str | None:
    for folder in path, *ancestors(path):
        if os.path.lexists(f"{folder}/.git"):
            return folder
    queue = [path]
    for folder, _ in zip(queue, range(_SEARCHED), strict=False):  # nearest first
        _, below, files = next(os.walk(folder), (folder, [], []))
        if ".git" in (*below, *files) or ("HEAD" in files and "objects" in below):
            return folder
        queue += [f"{folder}/{name}" for name in below if not os.path.islink(f"{folder}/{name}")]
    return None


def described(share: Share) -> str:
    return f"{share['path']} is at {share['guest']}, {'writable' if share['writable'] else 'read-only'}"


def warning(share: Share) -> str | None:
    if not (repository := share["writable"] and _repository(share["path"])):
        return None
    return (
        f"warning: the guest can write to the git repository {repository}. A hook, setting or script that it puts "
        "there runs as you when git is next used there, by a sync too. Add :ro, and take commits with `sync`"
    )
