"""A Plan in words."""

from typing import Any

from stockade.plan.model import ACTIONS, ALL, APPEND, CHANGE, EXECUTE, LIST, READ, VIEW, WRITE, BuiltIn, Network, Plan
from stockade.policy import flags, remembered
from stockade.policy.model import Settings
from stockade.util import folders
from stockade.util.paths import inside, parent
from stockade.util.text import abridged, printable, word

_SHOWN = 6


def rights_name(rights: int) -> str:
    if rights & ALL == ALL:
        return "all" if rights == ALL else "all+connect"
    # Each of the policy's words covers several of the actions.
    implied = LIST | (EXECUTE if rights & LIST else READ) | (APPEND if rights & WRITE else 0)
    return "+".join(name for name, bit in ACTIONS.items() if rights & bit & ~implied) or "denied"


def flags_text(keywords: dict[str, Any]) -> str:
    """Without the values of variables."""
    words = []
    for keyword, value in keywords.items():
        for item in value if isinstance(value, list) else [value]:
            shown = f"{item.partition('=')[0]}=..." if keyword == "env" and "=" in item else str(item)
            words += [flags.spelled(keyword)] + [word(shown)] * (item is not True)
    return " ".join(words)


def _reach(settings: Settings, plan: Plan) -> list[str]:
    classes = (
        (settings.network, "the internet"),
        (settings.lan, "private networks"),
        (settings.localhost, "this machine"),
    )
    hosts = abridged(list(settings.allowed_hosts), _SHOWN)
    reach = (
        [text for allowed, text in classes if allowed] + hosts + [f"localhost:{port}" for port in settings.host_ports]
    )
    published = [f"publishes {port}" for port in settings.publish if plan.network is Network.PRIVATE]
    return [f"TCP to {reach[0]}" if reach else "no way out", *reach[1:], *published]


def _rows(plan: Plan, settings: Settings) -> dict[str, list[str]]:
    home = folders.home()
    rows: dict[str, list[str]] = {"all": [], "read": []}
    for path, path_rights in plan.by_path.items():
        above = plan.rights(parent(path)) if path != "/" else 0
        if not path_rights.rule.implicit and path_rights.rights != above and path_rights.rule.kind != "absent":
            label = "readonly" if path_rights.rights == VIEW and above & CHANGE else rights_name(path_rights.rights)
            shown = path_rights.rule.spelled or (
                "~" + path[len(home) :] if inside(path, home) and home != "/" else path
            )
            rows.setdefault(label, []).append(printable(shown))
    rows = {label: abridged(paths, _SHOWN) for label, paths in rows.items()}
    rows["all"].append("a private HOME and temp folder" if plan.home else "a private temp folder")
    origins = {path_rights.rule.origin for path_rights in plan.by_path.values() if path_rights.rights}
    rows["read"] += [
        text
        for key, text in ((BuiltIn.SYSTEM_DIRS, "system folders"), (BuiltIn.TOOLCHAINS, "toolchains"))
        if key in origins
    ]
    rows["network"] = _reach(settings, plan) if plan.gateway else [plan.reach]
    rows["secrets"] = [
        printable(f"{name} for {' '.join(s.hosts)}") for name, s in settings.secrets if name in plan.placeholders
    ]
    if settings.remembered and settings.project and (kept := remembered.load(settings.project)):
        rows["allowed"] = [f"{flags_text(kept)} (undo: stockade policy forget)"]
    limits = (settings.timeout, "{:g} s"), (settings.memory, "{} MB"), (settings.processes, "{} processes")
    rows["limits"] = [text.format(value) for value, text in limits if value]
    rows["review"] = ["changes are kept aside; your files stay as they are"] * bool(settings.review)
    rows["note"] = ["; ".join(plan.notes)] if plan.notes else []
    return rows


def banner(plan: Plan, settings: Settings) -> str:
    rows = (f"  {label:<8} {', '.join(items)}" for label, items in _rows(plan, settings).items() if items)
    return "\n".join([f"{plan.tier} tier ({plan.enforced_by})", *rows])
