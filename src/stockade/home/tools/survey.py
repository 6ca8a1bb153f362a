"""Looks for the user's settings. The code that reads them is imported only if there are some."""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from stockade.home.tools import places, table
from stockade.home.tools.redirects import FOR_NVM, MARKERS, PREFIX
from stockade.home.tools.table import File, Tool
from stockade.plan.model import RegistryToken
from stockade.policy.model import Settings
from stockade.system.disk import Disk
from stockade.util.debug import suppress


class Carried(NamedTuple):
    files: dict[str, bytes]  # by path in the private HOME
    variables: dict[str, str]
    tokens: tuple[RegistryToken, ...]
    found_above: dict[str, bool]  # as in `Carrier`
    warnings: tuple[str, ...]
    left_out: Sequence[str] = ()  # version files that may hold a secret
    listed_home: str | None = None  # in /etc/passwd


def _sources(tool: Tool, environ: Mapping[str, str], home: str) -> Iterator[tuple[File, str]]:
    """Yield each of a tool's files that the user has, and where it is."""
    for file in tool.files:
        path = places.outside(file.path, file.moved, environ, home)
        if "*" not in file.path:
            yield from [(file, path)] if os.access(path, os.R_OK) else []
        else:
            for each in places.beneath(*os.path.split(path)):
                yield file._replace(path=f"{os.path.dirname(file.path)}/{os.path.basename(each)}"), each


def _jj_folders(project: str) -> Iterator[str]:
    """Yield the folders below the home in which jj keeps the settings of this repository and workspace."""
    if os.access(f"{project}/.jj", os.F_OK):
        disk = Disk()
        repository = os.path.join(f"{project}/.jj", disk.text(f"{project}/.jj/repo").strip() or "repo")
        for kind, file in ("repos", f"{repository}/config-id"), ("workspaces", f"{project}/.jj/workspace-config-id"):
            if (name := disk.text(file)).isalnum() and len(name) <= 64:
                yield f".config/jj/{kind}/{name}"


def _user_packages(environ: Mapping[str, str], home: str) -> dict[str, bytes]:
    """Keep what `pip install --user` has installed outside in sight, though it installs elsewhere inside."""
    base = places.outside(".local", "PYTHONUSERBASE", environ, home)
    return {
        f"{PREFIX}{path.removeprefix(base)}/outside.pth": f"import site; site.addsitedir({path!a})\n".encode()
        for path in places.beneath(base, "lib/python*/site-packages")
    }


def own_user_packages(home: str, variables: Mapping[str, str]) -> dict[str, bytes]:
    """Likewise for what lies in the usual place of a private HOME, as one made by an earlier Stockade has it."""
    if not variables.get("PYTHONUSERBASE", "").endswith(PREFIX):
        return {}
    top = f"{os.path.realpath(home)}/.local"  # a run may have put links there
    found = (path for path in places.beneath(top, "lib/python*/site-packages") if os.path.realpath(path) == path)
    names = (path.removeprefix(top) for path in found)
    line = "import os, site; site.addsitedir(os.path.expanduser({!a}))\n"
    return {f"{PREFIX}{name}/inside.pth": line.format(f"~/.local{name}").encode() for name in names}


def _markers(environ: Mapping[str, str]) -> dict[str, bytes]:
    folders = environ.get("PATH", "").split(":")
    found = (path for name, path in MARKERS.items() if any(os.access(f"{each}/{name}", os.X_OK) for each in folders))
    return dict.fromkeys(found, b"") | dict([FOR_NVM] if "NVM_DIR" in environ else [])


def listed_home() -> str | None:
    with suppress(OSError), open("/etc/passwd", "rb") as file:
        for fields in (line.split(b":") for line in file):
            if len(fields) > 6 and fields[2] == b"%d" % os.geteuid():
                return os.path.realpath(os.fsdecode(fields[5]))
    return None


def look(
    settings: Settings, environ: Mapping[str, str], home: str, hostile: Container[str], denied: Container[str]
) -> Carried:
    if not settings.home or settings.trusted:
        return Carried({}, {}, (), {}, ())
    jj_folders = list(_jj_folders(settings.project)) if settings.git and settings.project else []
    tools = [
        *(table.REGISTRIES if settings.tool_settings else ()),
        *(table.VERSION_MANAGERS if settings.toolchains else ()),
        *(table.VERSION_CONTROL if settings.git else ()),
        *(table.JJ._replace(files=(File(f"{folder}/config.toml", "toml"),)) for folder in jj_folders),
    ]
    starts = tuple(start for tool in tools for start in tool.variables)
    names = [name for name in environ if name.upper().startswith(starts)]
    used = [
        (tool, list(_sources(tool, environ, home)), [name for name in names if name.upper().startswith(tool.variables)])
        for tool in tools
    ]
    shells = {
        inside: [f"{home}/{name}" for name in own if os.access(f"{home}/{name}", os.R_OK)]
        for inside, _, own in (table.SHELLS if settings.tool_settings else ())
    }
    files = _user_packages(environ, home) | _markers(environ) if settings.toolchains else {}
    if not (names or any(sources for _, sources, _ in used) or any(shells.values())):
        return Carried(files, {}, (), {}, ())
    from stockade.home.tools.carry import Carrier

    carrier = Carrier(environ, hostile, denied)
    for tool, sources, own_names in used:
        if sources or own_names:
            carrier.add(tool, sources, own_names)
    for inside, paths in shells.items():
        carrier.add_aliases(inside, paths)
    with suppress(OSError):
        carrier.add_netrc(places.outside(".netrc", "NETRC", environ, home))
    for name in (f"{folder}/metadata.binpb" for folder in jj_folders):  # it names the repository
        with suppress(OSError):
            files |= {name: data} if (data := carrier.read(places.outside(name, "", environ, home))) else {}
    lost = (
        f"your address for {host} has a token in its path or query, which is left out inside. Give it as a password"
        for host in dict.fromkeys(carrier.registries.lost)
    )
    tokens = tuple(carrier.registries.tokens.values())
    return Carried(files | carrier.files, carrier.variables, tokens, carrier.found_above, (*carrier.warnings, *lost))
