"""Every key of the policy format, and the checks that span several keys."""

from collections.abc import Iterable, Iterator
from typing import Any

from stockade.policy import values as v
from stockade.policy.model import GRANTS, PROJECT_PROFILE, RESTRICTIONS, Settings
from stockade.util.errors import PolicyError

_paths = v.list_of(v.path)
_ports = v.list_of(v.whole("a port", 1, 65535))

# TOML key: its field in Settings, and its check. `*` stands for a name of the user's choice.
KEYS: dict[str, tuple[str, v.Check]] = {
    "sandbox.token": ("token", v.one_of("appcontainer", "restricted")),
    "sandbox.integrity": ("integrity", v.one_of("low", "medium")),
    "sandbox.best_effort": ("best_effort", v.boolean),
    **{f"access.{key}": ("access", _paths) for key in GRANTS + RESTRICTIONS},
    **{
        f"allow.{key}": (key, v.boolean)
        for key in ("system_dirs", "toolchains", "cache", "git", "network", "lan", "localhost", "named_pipes", "stdin")
    },
    "network.hosts": ("hosts", v.list_of(v.host)),
    "network.host_ports": ("host_ports", _ports),
    "network.publish": ("publish", _ports),
    "secrets.*.hosts": ("secrets", v.list_of(v.host)),
    "secrets.*.optional": ("secrets", v.boolean),
    "home.keep": ("home", v.one_of("project", "temp")),
    "home.copy": ("copy", _paths),
    "home.login": ("login", v.list_of(v.home_file)),
    "command.*.args": ("commands", v.list_of(v.text)),
    "registry.read": ("registry_read", _paths),
    "registry.write": ("registry_write", _paths),
    "environment.inherit": ("inherit", v.boolean),
    "environment.pass": ("passed", v.list_of(v.variable)),
    "environment.set": ("variables", v.variables),
    "limit.timeout": ("timeout", v.seconds),
    "limit.memory": ("memory", v.whole("megabytes", 0, 1 << 30)),
    "limit.processes": ("processes", v.whole("a count", 0, 1 << 22)),
    "linux.tier": ("tier", v.one_of("auto", "namespaces", "landlock")),
    "windows.use_app_container": ("use_app_container", v.boolean),
    "windows.use_minifilter": ("use_minifilter", v.one_of(True, False, "required")),
    "windows.network_access": ("network_access", v.one_of("none", "outbound", "local", "full")),
    "windows.fail_on_error": ("fail_on_error", v.boolean),
}
_SECTIONS = {key.partition(".")[0] for key in KEYS}
_APPCONTAINER_ONLY = ("allow.system_dirs", "allow.network", "allow.lan", "allow.localhost", "network.", "secrets.")
_RESTRICTED_ONLY = ("sandbox.integrity", "allow.named_pipes", "registry.")


def closest(word: str, choices: Iterable[str]) -> str:
    """The choice most like `word`. A key's own name counts for more than its section, which is often the mistake."""
    from difflib import SequenceMatcher

    def likeness(a: str, b: str) -> float:
        return SequenceMatcher(None, a.lower()[:80], b).ratio()

    return max(sorted(choices), key=lambda c: likeness(word, c) + likeness(word.split(".")[-1], c.split(".")[-1]))


def _table(value: object, origin: str, key: str, example: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise PolicyError(f"{origin}: {key}: {v.expected(f'a section headed [{example}]', value)}")
    return value


def flatten(document: dict[str, Any], origin: str) -> Iterator[tuple[str, str, Any]]:
    """Each setting of a document, checked: its key in KEYS, the name that `*` stands for, and its value."""
    for section, body in document.items():
        if section not in _SECTIONS:
            choices = _SECTIONS if isinstance(body, dict) else [*KEYS, "extends"]
            raise PolicyError(f"{origin}: unknown key {section[:80]!r}; the nearest is {closest(section, choices)!r}")
        tables = {"": _table(body, origin, section, section)}
        prefix = section
        if section in ("secrets", "command"):
            prefix += ".*"
            tables = {n: _table(t, origin, f"{section}.{n}", f"{section}.NAME") for n, t in tables[""].items()}
        for name, table in tables.items():
            if section == "secrets" and not table:
                yield "secrets.*.hosts", name, ()
            for leaf, value in table.items():
                key = f"{prefix}.{leaf}"
                shown = f"{prefix.replace('*', name)}.{leaf}"
                if key not in KEYS:
                    hint = closest(key, [*KEYS, "extends"]).replace("*", name or "NAME")
                    where = ", which goes above the first section" if hint == "extends" else ""
                    raise PolicyError(f"{origin}: unknown key {shown[:80]!r}; the nearest is {hint!r}{where}")
                try:
                    yield key, v.text(name), KEYS[key][1](value)
                except ValueError as error:
                    raise PolicyError(f"{origin}: {shown}: {error}") from None


def check_together(settings: Settings, platform: str) -> None:
    """Refuse keys that do not fit the token or contradict each other."""
    origins = dict(settings.origins)
    by_windows = not settings.use_app_container
    restricted = settings.token == "restricted"
    for key, origin in origins.items():
        if key.startswith(_RESTRICTED_ONLY) and not (restricted or by_windows):
            raise PolicyError(f'{origin}: {key} needs token = "restricted" in [sandbox]. Set that, or remove the key')
        # The profile only asks for what a restricted token has anyway.
        inherited = key == "allow.system_dirs" and origin == PROJECT_PROFILE
        if (
            key.startswith(_APPCONTAINER_ONLY)
            and not inherited
            and (restricted or (by_windows and platform != "linux"))
        ):
            raise PolicyError(
                f'{origin}: {key} needs token = "appcontainer": a restricted token always has the system folders and '
                "an open network. Change the token, or remove the key"
            )
    if "windows.use_app_container" in origins and "sandbox.token" in origins and by_windows != restricted:
        raise PolicyError(
            f"{origins['windows.use_app_container']}: windows.use_app_container contradicts sandbox.token. Remove one"
        )
    for name, secret in settings.secrets:
        if not secret.hosts or not name or "=" in name or "\0" in name:
            raise PolicyError(f"secrets.{name}: expected a variable's name, with the hosts that may get its value")
        if name in dict(settings.variables):
            raise PolicyError(f"{name} is both a secret and set. A secret's value comes from your own environment")
    if level := settings.network_access:
        for key, meant in ("network", level in ("outbound", "full")), ("lan", level in ("local", "full")):
            if f"allow.{key}" in origins and getattr(settings, key) != meant:
                raise PolicyError(
                    f'{origins["windows.network_access"]}: windows.network_access = "{level}" contradicts '
                    f"allow.{key}. Remove one"
                )
