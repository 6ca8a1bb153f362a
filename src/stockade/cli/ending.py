"""How a run ended: its exit status, and what Stockade has to say about it."""

import errno
import os

from stockade.backends import Command, Session
from stockade.cli.console import CANNOT_EXECUTE, NOT_FOUND, REFUSED, TIMED_OUT
from stockade.plan.model import Denial
from stockade.util.text import word

_DIED_LOADING = (0xC0000022, 0xC0000135, 0xC0000142)  # on Windows
_BY_SIGNAL = (128 + 1, 128 + 2, 128 + 13, 128 + 15)  # as a shell reports the end of its command


def not_started(error: OSError, program: str, session: Session) -> tuple[int, list[str]]:
    from shutil import which

    if error.filename != program:
        return REFUSED, [f"cannot enter the working folder {error.filename}: {error.strerror}"]
    if os.name == "nt":
        missing = isinstance(error, FileNotFoundError)
        return (
            (NOT_FOUND, [f"{program}: not found"])
            if missing
            else (CANNOT_EXECUTE, [f"cannot execute {program}: {error.strerror}"])
        )
    path = (
        program if "/" in program else which(program, os.F_OK, session.request([program], []).search) or which(program)
    )
    if not path or not os.path.exists(path):
        return NOT_FOUND, [f"{program}: not found"]
    real = os.path.realpath(path)
    if os.path.isdir(real) or not os.access(real, os.X_OK):
        cause = "it is not an executable file"
    elif not session.plan.allows("execute", real):
        system = real.startswith("/usr/") and not session.settings.system_dirs
        cause = "the policy does not grant it. Add " + (
            "system_dirs = true to [allow]" if system else f"--execute {word(real)}"
        )
    elif error.errno in (errno.ENOENT, errno.EACCES):
        cause = "its interpreter or loader is missing, or not granted. Check system_dirs and toolchains in [allow]"
    else:
        cause = f"{error.strerror}" + ". A script needs a #! line" * (error.errno == errno.ENOEXEC)
    return CANNOT_EXECUTE, [f"cannot execute {program}: {cause}"]


def _denied(denial: Denial) -> str:
    what = {
        "fork": f"refused a fork: the limit forbids {denial.target}",
        "connect": f"refused a connection to {denial.target}",
    }
    if os.name == "nt" and denial.action != "fork":
        what[denial.action] = f"the minifilter refused to {denial.action} {denial.target}"
    return f"{what[denial.action]}. " + (f"To allow it: {denial.flag}" if denial.flag else "No flag allows that")


def denials(session: Session) -> list[str]:
    found = session.denials()
    if not session.settings.explain or os.name == "nt":
        return list(map(_denied, found))
    from stockade.services.denied import explained

    forks = [_denied(each) for each in found if each.action == "fork"]
    return [*explained(found, session.settings.project), *forks] or ["nothing was denied"]


def ended(command: Command, session: Session, quiet: bool) -> tuple[int, list[str]]:
    settings, code = session.settings, command.returncode or 0
    said = []
    if session.gateway_died:
        said.append("the network gateway stopped during the run, so the network was off from then on")
    if command.lost:
        return REFUSED, [*said, str(session.ended())]
    if command.limit == "timeout":
        return TIMED_OUT, [*said, f"stopped by the timeout of {settings.timeout:g} s. Raise it with --timeout"]
    if command.limit == "memory":
        said.append(f"stopped by the memory limit of {settings.memory} MB. Raise it with --memory")
    elif code and settings.memory and not quiet and os.name == "nt":
        said.append(f"if it failed to allocate, the cause is the memory limit of {settings.memory} MB (--memory)")
    if code in _DIED_LOADING and not settings.system_dirs and settings.token == "appcontainer":
        said.append("it could not load its libraries. Most programs need system_dirs = true in [allow]")
    if code > 0 and code not in _BY_SIGNAL and not (quiet or settings.explain or os.name == "nt"):
        said.append("the command failed. To see whether something was denied, run it again with --explain")
    return (code if code >= 0 else 128 - code), said
