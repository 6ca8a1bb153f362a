"""How a run ended: its exit status, and what Stockade has to say about it."""

from stockade.backends import Feature, has
from stockade.backends.base import Child
from stockade.cli.console import CANNOT_EXECUTE, NOT_FOUND, REFUSED, TIMED_OUT
from stockade.plan.model import Denial
from stockade.plan.request import Request
from stockade.runtime.session import Session


def not_started(error: OSError, request: Request, session: Session) -> tuple[int, list[str]]:
    if error.filename != request.program:
        return REFUSED, [f"cannot enter the working folder {error.filename}: {error.strerror}"]
    if cause := session.backend.cannot_execute(error, request, session.settings, session.plan):
        return CANNOT_EXECUTE, [f"cannot execute {request.program}: {cause}"]
    return NOT_FOUND, [f"{request.program}: not found"]


def _denied(denial: Denial) -> str:
    what = {"fork": "a fork: the limit forbids", "connect": "a connection to"}.get(denial.action, f"to {denial.action}")
    return f"refused {what} {denial.target}. " + (
        f"To allow it: {denial.flag}" if denial.flag else "No flag allows that"
    )


def denials(session: Session) -> list[str]:
    found = session.denials()
    if not (session.settings.explain and has(Feature.EXPLAIN)):
        return list(map(_denied, found))
    from stockade.services.denied import explained

    forks = [_denied(each) for each in found if each.action == "fork"]
    return [*explained(found, session.settings.project), *forks] or ["nothing was denied"]


def ended(command: Child, session: Session, quiet: bool) -> tuple[int, list[str]]:
    settings, code = session.settings, command.returncode or 0
    messages = []
    if session.gateway_died:
        messages.append("the network gateway stopped during the run, so the network was off from then on")
    if command.lost:
        return REFUSED, [*messages, str(session.instance.ended())]
    if command.limit == "timeout":
        return TIMED_OUT, [*messages, f"stopped by the timeout of {settings.timeout:g} s. Raise it with --timeout"]
    if command.limit == "memory":
        messages.append(f"stopped by the memory limit of {settings.memory} MB. Raise it with --memory")
    elif code:
        messages += session.backend.hints(code, settings, quiet)
    return (code if code >= 0 else 128 - code), messages
