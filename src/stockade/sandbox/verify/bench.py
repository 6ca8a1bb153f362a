"""Runs the probe program, confined and not, and judges the two answers."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stockade.core.errors import StockadeError
from stockade.core.record import Record
from stockade.core.result import Result
from stockade.policy.policy import Policy
from stockade.sandbox.sandbox import Sandbox, run

Action = tuple[Any, ...]
_PYTHON = os.path.realpath(sys.executable)


class Outcome(Record):
    group: str
    name: str
    expected: str  # allowed or denied
    confined: str | None
    control: str | None
    status: str  # pass, fail or skip
    reason: str = ""


def _word(worked: bool) -> str:
    return "allowed" if worked else "denied"


def judge(group: str, name: str, expected: bool, confined: bool, control: bool) -> Outcome:
    outcome = Outcome(group, name, _word(expected), _word(confined), _word(control), "pass")
    if not control and not confined:
        return outcome._replace(status="skip", reason="it fails outside the sandbox too, so this shows nothing")
    if confined != expected:
        return outcome._replace(status="fail", reason=f"it should be {_word(expected)}")
    return outcome


def skip(group: str, name: str, expected: bool, reason: str) -> Outcome:
    return Outcome(group, name, _word(expected), None, None, "skip", reason)


@contextmanager
def variables(**values: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _python_needs() -> list[Path]:
    """The interpreter, its library and the shared objects beside those that it has loaded."""
    maps = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    folders = {os.path.dirname(path) for path in maps if ".so" in path and os.path.exists(path)}
    # The loader's own path may lead through links.
    loaders = [*Path("/").glob("lib*/ld-*.so*"), *Path("/etc").glob("ld.so.cache")]
    return [*map(Path, (_PYTHON, os.path.dirname(os.__file__), *folders)), *loaders]


class Bench:
    def __init__(self, folder: str, tier: str) -> None:
        self.folder = Path(folder)
        self.python = _python_needs()
        self.argv = [_PYTHON, "-I", "-S", "-B", "-c", Path(__file__).with_name("probe.py").read_text()]
        self.bare = Policy.parse("", root=self.make("project")).extend(read=self.python, tier=tier)
        with Sandbox(self.bare) as box:
            self.tier, self.abi = box.tier, box._session.facts.abi
        self.bare = self.bare.extend(tier=self.tier)
        self.base = Policy(self.bare._settings._replace(system_dirs=True))

    def make(self, name: str) -> Path:
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def run(self, policy: Policy, actions: list[Action]) -> Result:
        return run(self.argv, policy=policy, input=json.dumps(actions, default=str), capture_output=True, text=True)

    def confined(self, policy: Policy, actions: list[Action]) -> list[bool]:
        return self.answers(self.run(policy, actions))

    def control(self, actions: list[Action]) -> list[bool]:
        return self.answers(
            subprocess.run(self.argv, input=json.dumps(actions, default=str), capture_output=True, text=True)
        )

    def answers(self, done: "subprocess.CompletedProcess[str]") -> list[bool]:
        if done.returncode:  # a probe that did not run must not count as a denial
            raise StockadeError(f"the probe program failed with status {done.returncode}: {done.stderr.strip()[-300:]}")
        return list(json.loads(done.stdout))

    def compare(self, group: str, policy: Policy, probes: list[tuple[str, bool, Action]]) -> list[Outcome]:
        """For actions that change nothing, so that both runs can use the same target."""
        actions = [action for _, _, action in probes]
        answers = zip(probes, self.confined(policy, actions), self.control(actions), strict=True)
        return [judge(group, name, expected, confined, control) for (name, expected, _), confined, control in answers]
