"""Runs a probe program, confined and not, and judges the two answers."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NamedTuple

from stockade.api.result import Result
from stockade.api.sandbox import Sandbox, run
from stockade.policy.policy import Policy
from stockade.util.errors import StockadeError

Action = tuple[Any, ...]


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"


class Outcome(NamedTuple):
    group: str
    name: str
    expected: str  # allowed or denied
    confined: str | None
    control: str | None
    status: Status
    reason: str = ""


def _word(worked: bool) -> str:
    return "allowed" if worked else "denied"


def judge(group: str, name: str, expected: bool, confined: bool, control: bool) -> Outcome:
    outcome = Outcome(group, name, _word(expected), _word(confined), _word(control), Status.PASS)
    if not control and not confined:
        return outcome._replace(status=Status.SKIP, reason="it fails outside the sandbox too, so this shows nothing")
    if confined != expected:
        return outcome._replace(status=Status.FAIL, reason=f"it should be {_word(expected)}")
    return outcome


def skip(group: str, name: str, expected: bool, reason: str) -> Outcome:
    return Outcome(group, name, _word(expected), None, None, Status.SKIP, reason)


@contextmanager
def variables(**values: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class Prober:
    def __init__(self, argv: list[str]) -> None:
        self.argv = argv

    def run(self, policy: Policy, actions: list[Action]) -> Result:
        return run(self.argv, policy=policy, input=json.dumps(actions, default=str), capture_output=True, text=True)

    def run_in(self, box: Sandbox, actions: list[Action]) -> Result:
        return box.run(self.argv, input=json.dumps(actions, default=str), capture_output=True, text=True)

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
        """Judge actions that change nothing, so that both runs can use the same target."""
        actions = [action for _, _, action in probes]
        answers = zip(probes, self.confined(policy, actions), self.control(actions), strict=True)
        return [judge(group, name, expected, confined, control) for (name, expected, _), confined, control in answers]
