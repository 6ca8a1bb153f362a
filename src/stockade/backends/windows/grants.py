"""Makes a wall's grants, and asks Windows whether the sandbox's token now has them and no more."""

from contextlib import ExitStack

from stockade.backends.windows import constants as c
from stockade.backends.windows import journal
from stockade.backends.windows.acl import Secured
from stockade.backends.windows.security import Token
from stockade.backends.windows.spec import Grant, LaunchSpec
from stockade.plan.model import Gap
from stockade.util import debug
from stockade.util.debug import suppress
from stockade.util.errors import reason

_NEEDS_USER = "Your own account needs those rights there by name, which a folder from Python's mkdtemp lacks"


class NotConfined(Exception):
    """Windows reported success for something that did not take."""


def access(token: Token, kind: str, path: str) -> int:
    with ExitStack() as stack:
        return Secured(kind, path, stack).access(token)


def _give(grant: Grant, sid: str, low: bool, record: journal.Journal) -> None:
    label = low and grant.changes
    with journal.exclusive(), ExitStack() as stack:
        target = Secured(grant.kind, grant.path, stack, c.WRITE_DAC | (c.WRITE_OWNER if label else 0))
        record.note("grant", grant.kind, grant.path, sid)
        target.set_rights(sid, grant.mask)
        # A label that the user set is left alone. One that another run set stays until both have ended.
        if label and (not target.has_label() or journal.labelled_by_another(grant.kind, grant.path, record.path)):
            record.note("label", grant.kind, grant.path)
            target.set_label(low=True)


def _why_not(grant: Grant, error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "you may not edit its permissions. Use a folder of your own, or get Full control of this one"
    return "it does not exist" if isinstance(error, FileNotFoundError) and grant.kind == "key" else reason(error)


def give(spec: LaunchSpec, token: Token, sid: str, record: journal.Journal) -> list[str]:
    """Make the grants, and return a warning for each that the policy names and that cannot be made."""
    warnings, low = [], spec.token == "restricted" and spec.integrity == "low"
    for grant in spec.grants:
        try:
            # A new entry is copied to every file beneath, which can take many seconds.
            if not grant.changes and access(token, grant.kind, grant.path) & grant.mask == grant.mask:
                continue
            if grant.system:
                if not grant.implicit:
                    warnings.append(f"{grant.path} is not granted: Stockade edits no system folder")
                continue
            _give(grant, sid, low, record)
        except OSError as error:
            if grant.path == spec.temp:
                raise
            debug.passed_over(error)
            if not grant.implicit:
                warnings.append(f"{grant.path} is not granted: {_why_not(grant, error)}")
            continue
        if access(token, grant.kind, grant.path) & grant.mask != grant.mask:
            raise NotConfined(f"the grant on {grant.path} did not take. {_NEEDS_USER}")
    return warnings


def breaches(spec: LaunchSpec, token: Token) -> list[Gap]:
    """Find the restrictions outside every grant that fail, as the path's own permissions let such a token in."""
    gaps = []
    for closed in spec.closed:
        with suppress(FileNotFoundError, PermissionError):  # what the user cannot look at, the sandbox cannot open
            if access(token, closed.kind, closed.path) & closed.mask:
                gaps.append(Gap(f"the restriction on {closed.path}", "its own permissions let every such sandbox in"))
    return gaps
