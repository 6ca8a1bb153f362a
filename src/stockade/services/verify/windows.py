"""The probes on Windows, under each token. The expectations are the manual's, not the Plan's."""

import os
import shutil
import socket
import sys
import tempfile
import winreg
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stockade import backends
from stockade.backends.base import Caller
from stockade.plan.model import APPEND, DELETE, READ, WRITE
from stockade.policy.model import Settings
from stockade.policy.policy import Policy
from stockade.runtime.session import preview
from stockade.services.verify.outcome import Action, Outcome, Prober, Status, judge, skip, variables
from stockade.util.errors import EnforcementError, StockadeError

PROCESS_TERMINATE, PROCESS_VM_READ, PROCESS_VM_WRITE = 0x1, 0x10, 0x20
_ON_PROCESSES = {"write to": PROCESS_VM_WRITE, "read": PROCESS_VM_READ, "end": PROCESS_TERMINATE}


class _Token(NamedTuple):
    name: str  # in the report
    tier: str
    policy: str
    kept_from_processes: tuple[str, ...]


# A restricted token shares the logon of other processes, so it may end them, and read them from the same level.
_TOKENS = (
    _Token("appcontainer", "appcontainer", "allow.system_dirs = true", ("write to", "read", "end")),
    _Token("restricted, low", "restricted", 'sandbox.token = "restricted"', ("write to", "read")),
    _Token(
        "restricted, medium", "restricted", 'sandbox = { token = "restricted", integrity = "medium" }', ("write to",)
    ),
)
_RIGHTS = ("read", "overwrite", "append", "execute", "delete", "grant")
_ALLOWS = {
    "read": {"read", "execute"},
    "write": {"overwrite", "append"},
    "execute": {"execute"},
    "append": {"append"},
    "delete": {"delete"},
    "all": set(_RIGHTS) - {"grant"},
    "nothing": set(),
}
_PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))  # a venv's would be one more process
Probes = list[tuple[str, bool, Action]]


def _files(top: Path) -> tuple[dict[str, list[Path]], Probes]:
    grants, probes = {}, []
    for key, allowed in _ALLOWS.items():
        (top / key).mkdir(parents=True)
        for name, path in (f"{key} on a file", top / f"{key}.txt"), (f"{key} on a folder", top / key / "in.txt"):
            path.write_text("x")
            probes += [(f"{name}: {right}", right in allowed, ("may", right, path)) for right in _RIGHTS]
        probes.append((f"{key} on a folder: list", "read" in allowed, ("may", "read", top / key)))
        probes.append((f"{key} on a folder: create", "overwrite" in allowed, ("may", "overwrite", top / key)))
        grants[key] = [top / f"{key}.txt", top / key]
    del grants["nothing"]
    return grants, probes


def _machine(token: _Token, port: int) -> Probes:
    return [
        ("list the system folder", True, ("may", "read", os.environ["SYSTEMROOT"])),
        ("list the user's profile", False, ("may", "read", Path.home())),
        *(
            (f"{what} a process outside", False, ("open_process", os.getpid(), _ON_PROCESSES[what]))
            for what in token.kept_from_processes
        ),
        ("change the user's registry", False, ("set_key", "Software")),
        ("connect to this machine", token.tier != "appcontainer", ("connect", port)),
        ("see a variable that is not passed", False, ("variable", "STOCKADE_PROBE")),
    ]


def _registry(prober: Prober, token: _Token, top: Path) -> list[Outcome]:
    key = f"Software\\{top.parent.name}"
    winreg.CreateKey(winreg.HKEY_CURRENT_USER, key).Close()
    try:
        policy = _policy(f"{token.policy}\nregistry.write = ['HKCU\\{key}']", top)
        return prober.compare(token.name, policy, [("change a granted registry key", True, ("set_key", key))])
    finally:
        winreg.DeleteKey(winreg.HKEY_CURRENT_USER, key)


def _limits(prober: Prober, token: str, base: Policy) -> Iterator[Outcome]:
    """Probe each limit. The control is the same sandbox without the limit."""
    for name, keywords, action in (
        ("run past the timeout", {"timeout": 0.3}, ("sleep", 1.5)),
        ("go over the memory limit", {"memory": 100}, ("allocate", 200)),
        ("go over the process limit", {"processes": 2}, ("children", 3)),
    ):
        done = prober.run(base.extend(**keywords), [action])
        yield judge(token, name, False, not done.limit and prober.answers(done)[0], prober.confined(base, [action])[0])


def _policy(text: str, top: Path) -> Policy:
    return Policy.parse(f"{text}\nenvironment.inherit = false", root=top).extend(read=Path(_PYTHON).parent)


def _own(prober: Prober, settings: Settings) -> list[Outcome]:
    plan = preview(settings, Caller()).plan
    bits = {"read": READ, "overwrite": WRITE, "delete": DELETE}
    probes: Probes = [
        (f"{right} {each.shown}", bool(plan.rights(each.real) & bit), ("may", right, each.shown))
        for each in plan.rules
        if not each.implicit and each.kind != "absent"
        for right, bit in (bits | {"append": APPEND} if each.kind == "file" else bits).items()
    ]
    harmless = settings._replace(home=settings.home and "temp", cache=False, system_dirs=True)
    return prober.compare("your policy", Policy(harmless).extend(read=Path(_PYTHON).parent), probes)


def _under(prober: Prober, token: _Token, top: Path, port: int) -> Iterator[Outcome]:
    grants, probes = _files(top)
    base = _policy(token.policy, top)
    try:
        yield from prober.compare(token.name, base.extend(**grants), probes + _machine(token, port))
        if token.tier == "restricted":
            yield from _registry(prober, token, top)
        yield from _limits(prober, token.name, base)
    except StockadeError as error:
        yield Outcome(token.name, "run the probe program", "allowed", "denied", None, Status.FAIL, str(error))


def verify(tier: str, settings: Settings | None) -> Iterator[Outcome]:
    tiers = backends.current().capabilities()["tiers"]
    failures = {token.tier: tiers[token.tier]["reason"] for token in _TOKENS}
    if all(failures.values()):
        raise EnforcementError(f"neither token confines here ({failures['appcontainer']}). See `stockade doctor`")
    prober = Prober([_PYTHON, "-I", "-S", "-B", "-c", Path(__file__).with_name("probe_windows.py").read_text()])
    own = _own(prober, settings) if settings else []
    folder = Path(os.path.realpath(tempfile.gettempdir()), f"stockade-verify-{os.urandom(5).hex()}")
    try:
        with socket.create_server(("127.0.0.1", 0)) as server, variables(STOCKADE_PROBE="1"):
            for number, token in enumerate(_TOKENS):
                if failure := failures[token.tier]:
                    yield skip(token.name, "every probe", False, failure)
                else:
                    yield from _under(prober, token, folder / str(number), server.getsockname()[1])
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    yield from own
