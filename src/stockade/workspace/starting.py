"""`start`: finding or making the workspace, and applying what was asked for to it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stockade.core.errors import StockadeError, reason
from stockade.policy.expand import find_project
from stockade.policy.model import Settings
from stockade.policy.policy import build as build_policy
from stockade.policy.policy import working_folder
from stockade.workspace import (
    access,
    answers,
    backends,
    build,
    defaults,
    images,
    lifecycle,
    programs,
    status,
    store,
    sync,
    worktrees,
)
from stockade.workspace.backends import Say
from stockade.workspace.git import Git
from stockade.workspace.ssh import Link
from stockade.workspace.store import Spec

_AT_BOOT = ("memory", "vcpus", "disk", "nested")


def locate(path: str | None, name: str | None) -> tuple[str, Spec | None]:
    """The project, and the workspace if it exists. Outside any repository, a name alone finds it."""
    spec = store.peek(name) if name is not None else None
    if spec and path is None and not os.path.lexists(f"{find_project(working_folder()) or ''}/.git"):
        return spec.project, spec
    project = store.project_at(path)
    if spec and spec.project != project:
        raise StockadeError(f"the workspace {name} belongs to {spec.project}. Give that PATH, or another --name")
    return project, spec if name else store.of_project(project)


def _first_branch(project: str) -> str:
    git = Git(project)
    if not (branch := git.branch()):
        raise StockadeError("the project is on no branch. Switch to one, as with `git switch -c work`")
    if branch not in git.refs("refs/heads/"):
        raise StockadeError("the project has no commit yet, and a workspace gets only commits. Commit first")
    return branch


def _read(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        cause = reason(error) if isinstance(error, OSError) else f"{path} is not UTF-8"
        raise StockadeError(f"--env-file: {cause}. Name a text file of NAME=VALUE lines") from None


def _prepare(project: str, given: dict[str, Any], say: Say) -> dict[str, Any]:
    """The fields of a new Spec."""
    fields, branch = defaults.load() | given, _first_branch(project)
    packages = fields.pop("packages")
    image = images.newest(packages) or build.build(packages, say, unless_there=True)
    plain = access.stored(access.remembering(build_policy(profile="project", root=project), project))
    return {"access": plain} | fields | {"image": image, "branch": branch, "shared": [branch]}


def _apply(spec: Spec, given: dict[str, Any], say: Say) -> None:
    if given.get("disk", spec.disk) < spec.disk:
        raise StockadeError(f"a disk can only grow, and this one has {spec.disk} GB. For a new one, add --fresh")
    later = [key for key in _AT_BOOT if given.get(key, getattr(spec, key)) != getattr(spec, key)]
    if later and backends.of(spec).running():
        say(f"{spec.name} is running, so the change of {' and '.join(later)} takes effect after the next stop")
    vars(spec).update(given)
    if spec.agent and spec.agent not in spec.agents:
        spec.agents.append(spec.agent)


def start(
    path: str | None,
    name: str | None,
    options: dict[str, Any],
    policy: Settings | None,
    env_files: Iterable[str],
    fresh: bool,
    say: Say,
) -> Spec:
    """Without `policy`, the last one stays."""
    given, texts = defaults.given(options), [_read(each) for each in env_files]
    project, spec = locate(path, name)
    programs.require(*(each for each, (_, building) in programs.NEEDED.items() if not building))
    if policy:
        access.placeholders(policy, "", strict=True)
        given["access"] = access.stored(policy)
    if fresh or not spec:
        fields = _prepare(project, given, say)  # first, so that nothing goes unless something can take its place
        fields["named"] = spec.named if spec else bool(name)
        if spec:
            name = spec.name
            status.destroy(spec.name, False, say)
        spec = lifecycle.create(project, name, fields)
        if spec.project != project:
            raise StockadeError(f"the workspace {name} belongs to {spec.project}. Choose another --name")
    with store.changing(spec.name, lambda: say("waiting for another command on this workspace")) as spec:
        _apply(spec, given, say)
        settings = access.settings(spec)
        report = lifecycle.bring_up(spec, say, reload=True)
        if texts:
            answers.ask(Link(spec), "keep_env", files=texts)
    for secret, rule in settings.secrets:
        if not rule.optional and secret not in report["secrets"]:
            say(f"{secret} is unset, so the guest goes without it. Set it, and start again")
    say(f"{spec.name} is running. Its network: {access.described(settings)}")
    for note in sync.left_out(spec) if os.path.lexists(f"{project}/.git") else ():
        say(note)
    if spec.agent:
        if problem := worktrees.lacks_key(spec, spec.agent):
            say(f"{problem}, or sign in when it asks")
        worktrees.open_with(spec, None, spec.agent, "")
    return spec
