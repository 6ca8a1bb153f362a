"""What a workspace holds that the host does not, and the commands that must ask that first."""

from contextlib import suppress
from typing import Any

from stockade.core.errors import StockadeError
from stockade.workspace import answers, backends, control, disk, lifecycle, store, sync
from stockade.workspace.backends import Say
from stockade.workspace.ssh import Link
from stockade.workspace.store import Spec

_TEXT, _NUMBER = (str, type(None)), (int, type(None))
_TREE = {"branch": _TEXT, "path": str, "agent": _TEXT, "state": _TEXT, "exit_code": _NUMBER}
_SHAPE = {"worktrees": [_TREE | {"unsynced": int, "dirty": [str]}], "unsynced": int}


def summary(spec: Spec) -> dict[str, Any]:
    """Without asking the guest."""
    machine = backends.of(spec)
    try:
        state = "running" if machine.running() else "crashed" if spec.running else "stopped"
        notes = machine.cautions() if state == "running" else []
    except StockadeError as error:
        state, notes = "unknown", [str(error)]
    names = "name", "project", "backend", "image", "memory", "vcpus", "disk", "agent", "sync_mode"
    return {name: getattr(spec, name) for name in names} | {"state": state, "notes": notes}


def work(spec: Spec, timeout: float = 600) -> dict[str, Any]:
    known: list[str] = []
    with suppress(StockadeError):  # without the project, nothing is synced
        known = sync.known_tips(spec)
    return dict(answers.ask(Link(spec), "status", _SHAPE, timeout, known=known))


def full(name: str, say: Say) -> dict[str, Any]:
    """Of a stopped one, as it was when it stopped."""
    found: dict[str, Any] = {"worktrees": [], "unsynced": None, "ports": [], "denied": [], "sync_problem": None}
    if not (spec := store.find(name)).running:
        return summary(spec) | found | disk.load(f"{spec.folder}/stopped.json")
    spec, report = lifecycle.reach(name, say)
    return summary(spec) | work(spec) | {key: report[key] for key in ("ports", "denied", "sync_problem")}


def at_risk(found: dict[str, Any]) -> str:
    dirty = sum(len(tree["dirty"]) for tree in found["worktrees"])
    counts = (found["unsynced"], "unsynced commit"), (dirty, "dirty file")
    return " and ".join(f"{count} {noun}{'s' * (count > 1)}" for count, noun in counts if count)


def at_work(trees: list[dict[str, Any]]) -> str:
    return "an agent at work" * any(tree["state"] in ("starting", "working") for tree in trees)


def stop(name: str, say: Say) -> None:
    """It works whatever state the guest is in."""
    with store.changing(name) as spec:
        found: dict[str, Any] = {}
        if spec.running or backends.of(spec).running():  # in this order, as a cluster may be out of reach
            with suppress(StockadeError):
                found = work(spec, 30) if spec.filled and control.supervisor(spec).alive() else {}
            trees = [tree | {"state": tree["state"] and "exited"} for tree in found.get("worktrees", ())]
            disk.save(f"{spec.folder}/stopped.json", found | {"worktrees": trees})
        lifecycle.shut_down(spec)
    if found and (risk := at_risk(found)):
        say(f"{name} keeps {risk} on its disk")


def destroy(name: str, force: bool, say: Say) -> None:
    with store.changing(name) as spec:
        if spec.filled and not force:
            anyway, was_running = f"To destroy it anyway: stockade workspace destroy {name} --force", spec.running
            try:
                lifecycle.bring_up(spec, say)
                risk, busy = at_risk(found := work(spec)), at_work(found["worktrees"])
                problem = f"{name} has {risk}. Commit and sync them first" if risk else busy and f"{name} has {busy}"
            except StockadeError as error:
                problem = f"{name} may hold unsynced commits, and could not be asked: {error}"
            if problem:
                if not was_running:
                    lifecycle.shut_down(spec)
                raise StockadeError(f"{problem}. {anyway}")
        lifecycle.remove(spec)
