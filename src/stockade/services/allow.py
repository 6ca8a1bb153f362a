"""Whether later runs would take the flags that `policy allow` is about to remember."""

import errno
import os
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from stockade.backends.base import Caller
from stockade.plan.model import Network
from stockade.policy.model import AGENTS, Settings
from stockade.policy.policy import build
from stockade.runtime.session import preview
from stockade.util.errors import StockadeError


def _start(settings: Settings) -> None:
    """The steps of a start that can refuse, as far as they leave nothing behind."""
    plan = preview(settings, Caller(is_command_line=True)).plan
    if plan.network in (Network.FILTERED, Network.SHARED):
        return
    from stockade.gateway import handle, upstream

    if not plan.allows("execute", shell := os.path.realpath("/bin/sh")):
        raise StockadeError(f"not even {shell} could run. Deny a narrower path")
    if settings.needs_gateway:
        upstream.from_environment("http"), upstream.from_environment("https")
    with ExitStack() as stack:
        for port in settings.publish if plan.network is Network.PRIVATE else ():
            try:
                handle.listen_on_loopback(port, stack)
            except StockadeError as error:
                if os.strerror(errno.EADDRINUSE) not in str(error):  # that passes, and may be a run of this project
                    raise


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


def check(kept: dict[str, Any], new_secrets: Collection[str]) -> None:
    for profile in "project", "permissive", *AGENTS:
        # A refusal that also comes without any flags is not their doing.
        if (refusal := _refusal(profile, kept, new_secrets)) and refusal != _refusal(profile, {}, ()):
            raise StockadeError(f"nothing was remembered, as runs under the {profile} profile would fail: {refusal}")
