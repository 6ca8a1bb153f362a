"""A policy and a survey become a Plan, and the Wall that enforces it. Pure.

Windows' entries only add rights, down the tree, and one that denies does not bind an AppContainer. So nothing can be
taken away inside a grant.
"""

import ntpath

from stockade.backends.windows import constants as c
from stockade.backends.windows import environment
from stockade.backends.windows.spec import HIVES, Grant, LaunchSpec, ResolvedRule, Survey
from stockade.plan.model import ALL, APPEND, CHANGE, DELETE, EXECUTE, VIEW, WRITE, Gap, PathRights, Plan
from stockade.policy.model import RESTRICTIONS, Settings
from stockade.util.errors import PolicyError
from stockade.util.paths import from_windows, inside, nearest, parent
from stockade.util.text import word

# Each key's rights, in the Plan and in an ACL. None holds WRITE_DAC or WRITE_OWNER, with which a sandbox could grant.
GIVES = {
    "read": (VIEW, 0x1200A9),
    "write": (WRITE | APPEND, 0x120196),
    "execute": (EXECUTE, 0x1200A0),
    "append": (APPEND, 0x100084),
    "delete": (DELETE, 0x110080),
    "all": (ALL, 0x1301BF),
}
_CHANGING = c.FILE_WRITE_DATA | c.FILE_APPEND_DATA | c.DELETE
INTERNET, SERVER, PRIVATE_NETWORK = "S-1-15-3-1", "S-1-15-3-2", "S-1-15-3-3"
_REACH = {INTERNET: "the internet", SERVER: "connections from it", PRIVATE_NETWORK: "private networks"}


def wanted_token(settings: Settings) -> str:
    return "appcontainer" if settings.token == "appcontainer" and settings.use_app_container else "restricted"


def _capabilities(settings: Settings) -> tuple[str, ...]:
    level = settings.network_access
    wanted = (
        settings.network or level in ("outbound", "full"),
        level == "full",
        settings.lan or level in ("local", "full"),
    )
    return tuple(sid for sid, is_wanted in zip(_REACH, wanted, strict=True) if is_wanted)


class _Files:
    def __init__(self, found: list[ResolvedRule], system: tuple[str, ...]) -> None:
        self.by_path: dict[str, PathRights] = {}
        self.grants: list[Grant] = []
        self.closed: list[Grant] = []
        self.gaps: list[Gap] = []
        self.warnings: list[str] = []
        self._system = set(map(from_windows, system))
        self._cuts = [each for each in found if each.key in RESTRICTIONS]
        rules_at: dict[str, list[ResolvedRule]] = {}
        for each in filter(self._can_be_given, found):
            rules_at.setdefault(from_windows(each.real), []).append(each)
        for path in sorted(rules_at, key=lambda path: path.split("/")):
            self._settle(path, rules_at[path])

    def rights(self, path: str) -> int:
        return self.by_path[path_rights].rights if (path_rights := nearest(path, self.by_path)) else 0

    def _can_be_given(self, rule: ResolvedRule) -> bool:
        path, cause = from_windows(rule.real), ""
        if rule.key == "sockets":
            cause = "Windows has no such right"
        elif rule.key in GIVES and ntpath.splitdrive(rule.real)[1] in ("", "\\"):
            cause = "that would rewrite the permissions of a whole drive. Grant the folders in it"
        elif rule.origin == "toolchains":  # a guess must not cost a restriction
            return not any(inside(from_windows(cut.real), path) for cut in self._cuts)
        if cause:
            self.warnings.append(f"{rule.key} {rule.real} ({rule.origin}) is not granted: {cause}")
        return not cause

    def _settle(self, path: str, rules: list[ResolvedRule]) -> None:
        inherited, rights, mask = self.rights(parent(path)), 0, 0
        over = [cut for cut in self._cuts if inside(path, from_windows(cut.real))]
        barred = any(cut.key == "deny" or (cut.key == "hide" and from_windows(cut.real) != path) for cut in over)
        read_only = any(cut.key == "readonly" for cut in over)
        for rule in (each for each in rules if each.key in GIVES):
            key = {"all": "read", "read": "read", "execute": "execute"}.get(rule.key) if read_only else rule.key
            if key and not barred:
                rights, mask = rights | GIVES[key][0], mask | GIVES[key][1]
            elif not rule.implicit:
                self.warnings.append(
                    f"{rule.key} {rule.real} ({rule.origin}) grants nothing, as a restriction covers it"
                )
        shown = min(rules, key=lambda rule: (rule.implicit, rule.key in GIVES))
        # One that the policy names is always made, as the grant above it may fail.
        if rights & ~(inherited if shown.implicit else 0) and shown.origin != "system_dirs":
            system = bool(nearest(path, self._system))
            self.grants.append(Grant(shown.kind, shown.real, mask, bool(rights & CHANGE), shown.implicit, system))
        for cut in (each for each in rules if each.key in RESTRICTIONS):
            self._restrict(cut, inherited, rights)
        self.by_path[path] = PathRights(rights | inherited, shown.kind, shown.origin, shown.implicit, shown.real)

    def _restrict(self, cut: ResolvedRule, inherited: int, own: int) -> None:
        lost = inherited & ~own & (CHANGE if cut.key == "readonly" else ALL)
        if not lost and (not own or cut.key == "readonly") and cut.kind != "absent":
            reading = c.FILE_READ_DATA * (cut.key != "readonly")
            self.closed.append(Grant(cut.kind, cut.real, _CHANGING | reading))
        elif lost and cut.key == "hide" and own and not lost & VIEW:
            self.warnings.append(f"{cut.real} is writable as well: Windows cannot protect it in a writable folder")
        elif lost:
            cause = "Windows cannot take rights away inside a grant"
            remedy = f"--read {word(cut.real)}" if cut.key == "hide" else "move it out of the grant, or drop the rule"
            self.gaps.append(Gap(f"{cut.key} {cut.real}", cause, remedy))


def _registry(settings: Settings) -> list[Grant]:
    short = {name: hive for hive, long in HIVES.items() for name in (hive, long)}
    masks: dict[str, Grant] = {}
    for keys, mask in (settings.registry_read, c.KEY_READ), (settings.registry_write, c.KEY_READ | c.KEY_WRITE):
        for key in keys:
            hive, _, rest = key.strip("\\").partition("\\")
            if hive.upper() not in short or not rest:
                raise PolicyError(
                    f"registry: {key}: expected a key below one of {', '.join(HIVES)}, as HKCU\\Software\\App"
                )
            path = f"{short[hive.upper()]}\\{rest}"
            masks[path.lower()] = Grant("key", path, mask, mask != c.KEY_READ)
    return list(masks.values())


def _network_gaps(settings: Settings, facts: Survey, token: str) -> list[Gap]:
    gaps, open_anyway = [], INTERNET in _capabilities(settings)
    if settings.hosts and not open_anyway:
        remedy = "--network, which opens every host"
        gaps.append(
            Gap(f"hosts {', '.join(settings.hosts[:3])}", "Windows opens the network whole or not at all", remedy)
        )
    for name, secret in settings.secrets:
        if facts.environ.get(name.upper()) or not secret.optional:
            remedy = f"drop the secret and give --network --env {name}, which shows the command its value"
            gaps.append(Gap(f"secrets.{name}", "there is no gateway on Windows to keep it outside", remedy))
    fell_back = token != wanted_token(settings)
    if token == "restricted" and (fell_back or settings.network_access not in (None, "full")):
        gaps.append(
            Gap("the limits on the network", "a restricted token reaches every address", 'network_access = "full"')
        )
    if fell_back:
        cause = "a restricted token also opens what all users may, such as the system folders and other drives"
        gaps.append(Gap("files without a grant", cause))
    return gaps


def _warnings(settings: Settings, facts: Survey, token: str, files: _Files) -> list[str]:
    opened = [path for path in facts.own if files.rights(from_windows(path)) & WRITE]
    not_given = [name for name in ("host_ports", "publish", "copy", "login") if getattr(settings, name)]
    warnings = {
        "localhost stays blocked: opening it takes an administrator": settings.localhost
        and token == "appcontainer"
        and not facts.elevated,
        "at medium integrity the command can read and end your other programs": token == "restricted"
        and settings.integrity == "medium",
        "named_pipes = false is not enforced: a restricted token can always make pipes": token == "restricted"
        and not settings.named_pipes,
        f"{', '.join(not_given)}: not given, as only Linux has that": not_given,
        "--explain sees nothing on Windows, but for what the minifilter denies": settings.explain,
        f"Stockade's own files are open to this run, which may affect others: {', '.join(opened)}": opened,
    }
    return files.warnings + [text for text, holds in warnings.items() if holds]


def plan(settings: Settings, facts: Survey, token: str) -> tuple[Plan, LaunchSpec]:
    container = token == "appcontainer"
    system_dirs = settings.system_dirs or not container
    private = [
        ResolvedRule("all", path, "folder", "a private folder", True)
        for path in (facts.temp, facts.home, facts.cache)
        if path
    ]
    system = [ResolvedRule("read", path, "folder", "system_dirs", True) for path in facts.system if system_dirs]
    files = _Files([*facts.found, *private, *system], facts.system)
    capabilities = _capabilities(settings) if container else ()
    loopback = container and settings.localhost and facts.elevated
    spec = LaunchSpec(
        facts.name,
        token,
        settings.integrity,
        system_dirs,
        capabilities,
        loopback,
        (*files.grants, *_registry(settings)),
        tuple(files.closed),
        facts.temp,
        settings.memory << 20,
        settings.processes,
    )
    reach = ", ".join([*(_REACH[sid] for sid in capabilities), *["this machine"] * loopback]) or "off"
    notes = {
        "hide covers only what exists at the start": any(rule.key == "hide" for rule in settings.access),
        "git's hooks and config are not guarded": settings.git,
    }
    return Plan(
        token,
        f"{'AppContainer' if container else f'restricted token, {settings.integrity} integrity'}, job object",
        files.by_path,
        frozenset(),
        frozenset(),
        reach if container else "open: a restricted token reaches every address",
        facts.home,
        *environment.build(settings, facts, token),
        {},
        None,
        facts.cache,
        (*files.gaps, *_network_gaps(settings, facts, token)),
        tuple(_warnings(settings, facts, token, files)),
        tuple(text for text, holds in notes.items() if holds),
    ), spec
