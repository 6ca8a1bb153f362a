"""`policy allow` and `policy forget`: remember flags for a project, but only those that its runs would take."""

import os
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from stockade.backends.base import Caller
from stockade.plan.model import Network
from stockade.policy import flags, remembered
from stockade.policy.expand import find_project, no_project
from stockade.policy.model import AGENTS, Settings
from stockade.policy.policy import build, working_folder
from stockade.runtime.bare import take_survey
from stockade.runtime.session import preview
from stockade.util.debug import suppress
from stockade.util.errors import StockadeError


def _start(settings: Settings) -> None:
    """Take the steps of a start that can refuse, as far as they leave nothing behind."""
    plan = preview(settings, Caller(is_command_line=True)).plan
    if plan.network in (Network.FILTERED, Network.SHARED):
        return
    from stockade.gateway import handle, upstream  # which do not load on Windows

    if not plan.allows("execute", shell := os.path.realpath("/bin/sh")):
        raise StockadeError(f"not even {shell} could run. Deny a narrower path")
    if settings.needs_gateway:
        for scheme in "http", "https":
            upstream.from_environment(scheme)
    with ExitStack() as stack:
        for port in settings.publish if plan.network is Network.PRIVATE else ():
            with suppress(handle.PortInUse):  # that passes, and may be a run of this project
                handle.listen_on_loopback(port, stack)


def _refusal(profile: str, kept: dict[str, Any], new_secrets: Collection[str]) -> str | None:
    try:
        settings = build(profile=profile, remember=True, kept=kept)
        if profile == "project":
            # A secret that was remembered earlier may be set in another shell only.
            secrets = [(name, s if name in new_secrets else s._replace(optional=True)) for name, s in settings.secrets]
            _start(settings._replace(secrets=tuple(secrets)))
    except StockadeError as error:
        return str(error)
    return None


def _check(kept: dict[str, Any], new_secrets: Collection[str]) -> None:
    for profile in "project", "permissive", *AGENTS:
        # A refusal that also comes without any flags is not their doing.
        if (refusal := _refusal(profile, kept, new_secrets)) and refusal != _refusal(profile, {}, ()):
            raise StockadeError(f"nothing was remembered, as runs under the {profile} profile would fail: {refusal}")


def current_project() -> str:
    cwd = working_folder()
    if not (project := find_project(cwd)):
        raise StockadeError(no_project(cwd))
    return project


def remember(added: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Add to the project's flags. Returns the project, and all that is now remembered for it."""
    settings = build(keywords=added)
    take_survey(settings._replace(secrets=()))  # a missing path or a planted link is refused now
    project = current_project()
    kept = remembered.load(project)
    for keyword, value in added.items():
        value = flags.absolute(keyword, value, settings)
        if flags.repeats(keyword):  # of two equal values the later stays, since the last --env of a name wins
            value = list(dict.fromkeys([*kept.get(keyword, []), *value][::-1]))[::-1]
        kept[keyword] = value
    data = remembered.encoded(project, kept)
    _check(kept, dict(settings.secrets))
    remembered.save(project, data)
    return project, kept


def forget(project: str) -> bool:
    """Drop the project's flags. Returns whether it had any."""
    try:
        os.unlink(remembered.path(project))
    except FileNotFoundError:
        return False
    return True
