"""`why`, on Windows."""

import os
from contextlib import suppress

from stockade.backends.windows import commandline
from stockade.backends.windows.plan import GIVES, INTERNET, PRIVATE_NETWORK
from stockade.backends.windows.session import preview
from stockade.backends.windows.spec import LaunchSpec
from stockade.gateway.why import parse
from stockade.plan.model import ACTIONS, CHANGE, Answer
from stockade.policy.model import RESTRICTIONS, Settings
from stockade.util.paths import from_windows, inside
from stockade.util.text import word

_BY_ITSELF = "Windows allows it all the same if its own permissions let in {}"
_ANYONE = {"appcontainer": "all application packages", "restricted": "all users"}


def _connect(settings: Settings, spec: LaunchSpec, target: str) -> tuple[str, Answer, list[str]]:
    shown, _, _, kind = parse(target)
    origins = dict(settings.origins)
    if spec.token == "restricted":
        return shown, Answer(True, "a restricted token reaches every address"), []
    kind = kind or "lan"
    if not {
        "network": INTERNET in spec.capabilities,
        "lan": PRIVATE_NETWORK in spec.capabilities,
        "localhost": spec.loopback,
    }[kind]:
        return (
            shown,
            Answer(False, "no rule allows it", f"--{kind}"),
            ["that takes an administrator"] * (kind == "localhost"),
        )
    key = f"allow.{kind}" if f"allow.{kind}" in origins else "windows.network_access"
    return shown, Answer(True, f"{key}, from {origins[key]}"), []


def why(settings: Settings, action: str, target: str) -> tuple[str, Answer, list[str]]:
    """The target in full, the answer, and remarks."""
    plan, spec, facts = preview(settings, fork=False)
    if action == "connect":
        return _connect(settings, spec, target)
    with suppress(FileNotFoundError):
        if action == "execute":
            target = commandline.find(target, os.environ.get("PATH", ""), facts.cwd, os.path.isfile)
    target, bit = os.path.realpath(os.path.expanduser(target)), ACTIONS[action]
    above = [each for each in facts.found if inside(from_windows(target), from_windows(each.real))]
    above.sort(key=lambda each: -len(each.real))
    if plan.rights(from_windows(target)) & bit:
        grants = (each for each in above if GIVES.get(each.key, (0,))[0] & bit)
        return (
            target,
            Answer(
                True, next((f"{r.key} {r.real}, from {r.origin}" for r in grants), "system_dirs, or a private folder")
            ),
            [],
        )
    for cut in (each for each in above if each.key in RESTRICTIONS and (each.key != "readonly" or bit & CHANGE)):
        lifted = f"--{action} {word(cut.real)}" * (cut.key == "hide")
        return target, Answer(False, f"{cut.key} {cut.real}, from {cut.origin}", lifted), []
    there = target
    while not os.path.exists(there) and there != os.path.dirname(there):
        there = os.path.dirname(there)
    return (
        target,
        Answer(False, "no rule grants it", f"--{action} {word(there)}"),
        [_BY_ITSELF.format(_ANYONE[spec.token])],
    )
