"""A policy and a survey become a Plan, and the Wall that enforces it. Pure."""

import os

from stockade.core import folders
from stockade.core.errors import EnforcementError, PolicyError
from stockade.core.paths import ancestors, inside, nearest, parent
from stockade.core.plan import ALL, APPEND, CONNECT, LIST, READ, WRITE, Gap, Plan
from stockade.linux import environment, landlock
from stockade.linux.layout import Layout
from stockade.linux.survey import Survey
from stockade.linux.wall import Hide, Mount, Wall
from stockade.linux.zones import Zoning, in_order
from stockade.policy.expand import no_project
from stockade.policy.model import Settings

_DEVICE = READ | WRITE


def _refuse_gateway_keys(settings: Settings) -> None:
    origins = dict(settings.origins)
    asked = {
        "allow.network": settings.network,
        "allow.lan": settings.lan,
        "allow.localhost": settings.localhost,
        "network.hosts": settings.hosts,
        "network.host_ports": settings.host_ports,
        "network.publish": settings.publish,
        "secrets.*.hosts": settings.secrets,
    }
    for key, value in asked.items():
        if value:
            raise EnforcementError(
                f"{key.removesuffix('.*.hosts')} ({origins.get(key, 'the policy')}) needs the network gateway, which "
                'this version does not have. Remove it, or set token = "restricted" in [sandbox] to share the '
                "machine's whole network"
            )


def _home(settings: Settings, facts: Survey) -> str | None:
    if settings.home != "project":
        return settings.home and f"{facts.scratch}/home"
    if not settings.project:
        raise PolicyError(f'[home] keep = "project": {no_project(facts.cwd)}')
    return f"{facts.state}/homes-v1/{settings.profile or '.none'}/{folders.for_project(settings.project)}/home"


def _gaps(facts: Survey, namespaces: bool, unix_sockets: bool) -> list[Gap]:
    gaps = []
    if not facts.abi:
        rule = "the difference between one right and another" if namespaces else "every rule on files and folders"
        gaps.append(Gap(rule, "this kernel has no Landlock, which needs Linux 5.13 and `landlock` in its lsm= list"))
    for each in facts.found:
        rule = f"{each.key} {each.real}"
        if each.implicit:
            continue
        if inside(each.real, "/proc") and each.key != "read":
            gaps.append(Gap(rule, "every sandbox has /proc, to read and no more"))
        elif each.real == "/dev" and namespaces and each.key in ("read", "write", "all"):
            gaps.append(Gap(rule, "the sandbox has a /dev of its own: grant each device"))
        elif each.key == "sockets" and not unix_sockets:
            gaps.append(Gap(rule, "before Linux 7.1, this tier must stop every unix socket", by_tier=not namespaces))
    return gaps


def _notes(settings: Settings, abi: int, namespaces: bool, unix_sockets: bool) -> list[str]:
    limits = {
        "no private loopback": not namespaces and settings.token != "restricted",
        "/dev/shm is shared, though not listed": not namespaces,
        "chmod and utime are not stopped": not namespaces,
        "signals are not confined": not namespaces and abi < landlock.ABI_SCOPES,
        "no unix socket can be used": not unix_sockets,
        "a unix socket that appears later in a granted folder is reachable": unix_sockets and abi < landlock.ABI_UNIX,
        "files cannot be renamed across folders": 0 < abi < landlock.ABI_REFER,
        "integrity, named_pipes and [registry] apply on Windows only": any(
            key.startswith(("sandbox.integrity", "allow.named_pipes", "registry.")) for key, _ in settings.origins
        ),
    }
    return [text for text, holds in limits.items() if holds]


def _hides(facts: Survey, zoning: Zoning) -> tuple[Hide, ...]:
    """The patterns to keep watch for. A lifted match has a cover of its own."""
    return tuple(
        hide._replace(
            spared=hide.spared | {os.path.basename(m.place) for m in zoning.lifted if parent(m.place) == hide.folder}
        )
        for hide in facts.hides
        if zoning.rights(hide.folder)
    )


def _links_into_home(zoning: Zoning, facts: Survey) -> tuple[Mount, ...]:
    """Where the private HOME is not at the real one's path, links keep `~/granted` working."""
    home = facts.home.real
    granted = {path for path, zone in zoning.zones.items() if zone.rights}
    granted |= {link for each in facts.found if each.real in granted for link, _ in each.links}
    tops = {path for path in granted if inside(parent(path), home) and not nearest(parent(path), granted)}
    return tuple(Mount("link", os.path.relpath(path, home), path) for path in in_order(tops))


def plan(settings: Settings, facts: Survey, tier: str) -> tuple[Plan, Wall]:
    _refuse_gateway_keys(settings)
    namespaces = tier == "namespaces"
    network = "shared" if settings.token == "restricted" else "private" if namespaces else "none"
    # Before ABI 9 only a private file tree keeps a socket's path away, and before 6 only a private network its name.
    abstract_held = network == "private" or facts.abi >= landlock.ABI_SCOPES
    unix_sockets = facts.abi >= landlock.ABI_UNIX or (namespaces and abstract_held)
    zoning = Zoning(tuple(each for each in facts.found if each.implicit or not inside(each.real, "/proc")), namespaces)
    rules, siblings = zoning.landlock_rules(facts.listings)
    rules.pop("/proc", None)  # init adds it, since it mounts its own
    home = _home(settings, facts)
    scratch = facts.scratch if settings.home == "temp" or not namespaces else None
    limits = settings.memory << 20, settings.processes
    wall = Wall(namespaces, facts.abi, network, unix_sockets, rules, siblings, (), (), (), (), scratch, *limits)
    if namespaces:
        layout = Layout(zoning, facts, home)
        temp, home_inside = layout.temp, layout.home
        rules.pop("/dev", None)
        rules = {layout.within(path): WRITE if bits == APPEND else bits for path, bits in rules.items()}
        masks = {s: "mask" for s in facts.sockets if zoning.rights(s) and not zoning.rights(s) & CONNECT}
        wall = wall._replace(
            rules={path: bits for path, bits in rules.items() if not inside(path, "/dev/pts")}
            | dict.fromkeys(layout.private, ALL)
            | {"/dev/pts": _DEVICE | LIST},
            siblings={layout.within(path): bits for path, bits in siblings.items()},
            mounts=tuple(layout.mounts[path] for path in in_order(set(layout.mounts))),
            covers=tuple((action, path) for path, action in (layout.covers | masks).items()),
            hides=_hides(facts, zoning),
            placeholders=layout.placeholders() if home_inside == facts.home.real else (),
        )
    else:
        temp, home_inside = f"{facts.scratch}/tmp", home
        wall = wall._replace(
            rules=rules | dict.fromkeys(filter(None, (temp, home)), ALL),
            siblings=siblings | {"/dev/shm": ALL & ~LIST, "/dev/ptmx": _DEVICE, "/dev/pts/ptmx": _DEVICE},
            placeholders=_links_into_home(zoning, facts),
        )
    held = [path for _, path in wall.covers] + [hide.folder for hide in wall.hides]
    held += [mount.source for mount in wall.mounts if mount.kind == "append"]
    warnings = zoning.warnings
    if own := next((path for path in facts.installation if zoning.rights(path) & WRITE), None):
        warnings.append(f"Stockade itself is writable inside, and runs outside: {own}. Use `uv tool install` or pipx")
    layers = [f"Landlock ABI {facts.abi}" if facts.abi else "no Landlock", "seccomp", "no capabilities"]
    return Plan(
        tier,
        ", ".join(layers),
        zoning.zones,
        frozenset(folder for folder, bits in zoning.withheld.items() if bits & LIST),
        frozenset(each for path in held for each in (path, *ancestors(path))),
        network,
        home,
        *environment.build(settings, facts.environ, temp, home_inside),
        tuple(dict.fromkeys(_gaps(facts, namespaces, unix_sockets) + zoning.gaps)),
        tuple(warnings),
        tuple(_notes(settings, facts.abi, namespaces, unix_sockets)),
    ), wall
