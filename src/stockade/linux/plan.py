"""A policy and a survey become a Plan, and the Wall that enforces it. Pure."""

import os

from stockade.core import folders
from stockade.core.errors import EnforcementError, PolicyError
from stockade.core.paths import ancestors, inside, nearest, parent
from stockade.core.plan import ALL, APPEND, CONNECT, GIT_GUARD, LIST, READ, WRITE, Gap, Plan
from stockade.linux import environment, landlock
from stockade.linux.layout import Layout
from stockade.linux.survey import Found, Survey
from stockade.linux.wall import Hide, Mount, Wall
from stockade.linux.zones import Zoning, in_order
from stockade.policy.expand import no_project
from stockade.policy.model import RESTRICTIONS, Settings
from stockade.policy.variables import CERTIFICATE_FILES

_DEVICE = READ | WRITE


def _lasting(settings: Settings, facts: Survey, kind: str) -> str:
    if not settings.project:
        raise PolicyError(f"a private {kind} is kept for each project: {no_project(facts.cwd)}")
    return folders.lasting(kind, settings.profile, settings.project)


def _gaps(settings: Settings, facts: Survey, namespaces: bool, unix_sockets: bool) -> list[Gap]:
    gaps = []
    if not facts.abi:
        rule = "the difference between one right and another" if namespaces else "every rule on files and folders"
        gaps.append(Gap(rule, "this kernel has no Landlock, which needs Linux 5.13 and `landlock` in its lsm= list"))
    if settings.publish and not namespaces:
        gaps.append(Gap("publish", "the landlock tier has no network of its own to listen on", by_tier=True))
    for each in facts.found:
        rule = f"{each.key} {each.real}"
        if each.implicit:
            continue
        if inside(each.real, "/proc") and each.key != "read":
            gaps.append(Gap(rule, "every sandbox has /proc, to read and no more"))
        elif each.real == "/dev" and namespaces and each.key in ("read", "write", "all"):
            gaps.append(Gap(rule, "the sandbox has a /dev of its own: grant each device"))
        elif each.key in RESTRICTIONS and each.real in ("/dev", "/dev/shm", "/dev/pts", "/dev/null"):
            gaps.append(Gap(rule, "every sandbox has it"))
        elif each.key in RESTRICTIONS and inside(each.real, "/dev/shm") and not namespaces:
            gaps.append(Gap(rule, "the landlock tier shares all of /dev/shm", by_tier=True))
        elif each.key == "sockets" and not unix_sockets:
            gaps.append(Gap(rule, "before Linux 7.1, this tier must stop every unix socket", by_tier=not namespaces))
    return gaps


def _notes(settings: Settings, facts: Survey, namespaces: bool, unix_sockets: bool) -> list[str]:
    abi = facts.abi
    limits = {
        "no private loopback": not namespaces and settings.token != "restricted",
        "/dev/shm is shared, though not listed": not namespaces,
        "chmod and utime are not stopped": not namespaces,
        "hide covers only what exists at the start": not namespaces and bool(facts.hides),
        "no socket can listen": not namespaces and settings.needs_gateway,
        "git's hooks and config are watched, not read-only": not namespaces
        and any(each.origin == GIT_GUARD for each in facts.found),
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


def _with_mounts(wall: Wall, zoning: Zoning, facts: Survey, layout: Layout) -> Wall:
    # An append pipe is written to like any other.
    rules = {
        layout.within(path): WRITE if bits == APPEND else bits
        for path, bits in wall.rules.items()
        if path != "/dev" and not inside(path, "/dev/pts")
    }
    masks = {path: "mask" for path in facts.sockets if zoning.rights(path) and not zoning.rights(path) & CONNECT}
    masks |= {facts.inner_git: "pin"} if facts.inner_git and facts.inner_git not in layout.covers else {}
    covers, hides = layout.covers | masks, _hides(facts, zoning)
    placeholders = layout.placeholders() if layout.home == facts.home.real else ()
    shared = {path: layout.mounts[path] for path in (f"{layout.home}/{each.path}" for each in placeholders)}
    anchors = {nearest(path, shared) for path in (*covers, *(hide.folder for hide in hides))}
    return wall._replace(
        rules=rules | dict.fromkeys(layout.private, ALL) | {"/dev/pts": _DEVICE | LIST},
        siblings={layout.within(path): bits for path, bits in wall.siblings.items()},
        mounts=tuple(layout.mounts[path] for path in in_order(set(layout.mounts))),
        covers=tuple((action, path) for path, action in covers.items()),
        hides=hides,
        placeholders=placeholders,
        anchors=tuple(mount for path, mount in shared.items() if path in anchors and mount.kind != "folder"),
    )


def _for_review(wall: Wall, review: str, zoning: Zoning) -> Wall:
    """Every grant that can be changed gets a layer. The private folders are the sandbox's own anyway."""

    def layered(mount: Mount) -> Mount:
        zone = zoning.zones.get(mount.source)
        if (
            zone
            and not zone.implicit
            and zone.kind in ("folder", "file")
            and (mount.writable or mount.kind == "append")
        ):
            return mount._replace(layer=f"{review}/layers/{folders.for_project(mount.source)}")
        return mount

    return wall._replace(mounts=tuple(map(layered, wall.mounts)))


def _without_mounts(wall: Wall, zoning: Zoning, facts: Survey, private: list[str]) -> Wall:
    return wall._replace(
        rules=wall.rules | dict.fromkeys(private, ALL),
        siblings=wall.siblings | {"/dev/shm": ALL & ~LIST, "/dev/ptmx": _DEVICE, "/dev/pts/ptmx": _DEVICE},
        placeholders=_links_into_home(zoning, facts),
    )


def plan(settings: Settings, facts: Survey, tier: str) -> tuple[Plan, Wall]:
    namespaces, gateway = tier == "namespaces", settings.needs_gateway
    if settings.review and not namespaces:  # no gap, which best effort would let go
        raise EnforcementError("--review needs the namespaces tier, so nothing was run. See `stockade doctor`")
    network = "shared" if settings.token == "restricted" else "private" if namespaces else "none"
    # Before ABI 9 only a private file tree keeps a socket's path away, and before 6 only a private network its name.
    abstract_held = network == "private" or facts.abi >= landlock.ABI_SCOPES
    unix_sockets = facts.abi >= landlock.ABI_UNIX or (namespaces and abstract_held)

    stand_ins = environment.placeholders(settings, facts.environ, facts.salt)
    home = (
        _lasting(settings, facts, "home") if settings.home == "project" else settings.home and f"{facts.scratch}/home"
    )
    cache = _lasting(settings, facts, "cache") if settings.cache else None
    own_certificates = gateway and any(name in facts.environ for name in CERTIFICATE_FILES)
    bundle = f"{facts.scratch}/certificates.pem" if stand_ins or own_certificates else None
    found = [
        each for each in facts.found if each.implicit or not (inside(each.real, "/proc") or each.real == "/dev/null")
    ]
    found += [Found("all", cache, "folder", "cache")] if cache else []
    found += [Found("read", bundle, "file", "the gateway")] if bundle else []
    zoning = Zoning(tuple(found), namespaces)
    rules, siblings = zoning.landlock_rules(facts.listings)
    rules.pop("/proc", None)  # init adds it, since it mounts its own

    wall = Wall(
        namespaces,
        facts.abi,
        network,
        unix_sockets,
        rules,
        siblings,
        scratch=facts.scratch if settings.home == "temp" or bundle or settings.memory or not namespaces else None,
        memory=settings.memory << 20,
        processes=settings.processes,
        gateway=gateway,
        name_servers=facts.name_servers,
        observed={path: zone.rights for path, zone in zoning.zones.items()} if settings.explain else None,
    )
    temp = f"{facts.scratch}/tmp"
    if namespaces:
        layout = Layout(zoning, facts, home, temp if settings.memory else None)
        wall, ours = _with_mounts(wall, zoning, facts, layout), environment.for_folders(layout.temp, layout.home, cache)
        wall = _for_review(wall, settings.review, zoning) if settings.review else wall
    else:
        wall = _without_mounts(wall, zoning, facts, [temp, home] if home else [temp])
        ours = environment.for_folders(temp, home, cache)
    ours |= environment.for_gateway(bundle) if gateway else {}

    held = [path for _, path in wall.covers] + [hide.folder for hide in wall.hides]
    held += [mount.source for mount in wall.mounts if mount.kind == "append"]
    warnings = [*facts.warnings, *zoning.warnings]
    if own := next((path for path in facts.installation if zoning.rights(path) & WRITE), None):
        warnings.append(f"Stockade itself is writable inside, and runs outside: {own}. Use `uv tool install` or pipx")
    return Plan(
        tier,
        f"{f'Landlock ABI {facts.abi}' if facts.abi else 'no Landlock'}, seccomp, no capabilities",
        zoning.zones,
        frozenset(folder for folder, bits in zoning.withheld.items() if bits & LIST),
        frozenset(each for path in held for each in (path, *ancestors(path))),
        network,
        home,
        *environment.build(settings, facts.environ, ours, stand_ins),
        stand_ins,
        bundle,
        cache,
        tuple(dict.fromkeys(_gaps(settings, facts, namespaces, unix_sockets) + zoning.gaps)),
        tuple(warnings),
        tuple(_notes(settings, facts, namespaces, unix_sockets)),
    ), wall
