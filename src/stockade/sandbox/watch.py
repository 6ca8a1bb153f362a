"""Keeps a session's guard at work: while it runs, before each result, and at its end."""

import _thread
from contextlib import ExitStack, suppress

from stockade.changes import guard, later, ledger
from stockade.core.paths import inside
from stockade.core.plan import WRITE, Plan
from stockade.linux.survey import Survey
from stockade.linux.watcher import Watcher
from stockade.policy.model import Settings


class Watch:
    def __init__(self, settings: Settings, facts: Survey, plan: Plan, stack: ExitStack) -> None:
        """Call this before the first command starts, and `start` once the wall stands."""
        disk, repos, granted = facts.git
        writable = {path: bool(zone.rights & WRITE) for path, zone in plan.zones.items() if not inside(path, "/dev")}
        writable |= dict.fromkeys(filter(None, (plan.home, facts.scratch, "/dev/shm")), True)
        policies = [each for each in facts.found if each.key == "guard" and each.real in facts.policies]
        controls = repos.controls | {each.real: guard.POLICY for each in policies}
        controls |= {link: guard.POLICY for each in policies for link, _ in each.links}
        controls = {path: kind for path, kind in controls.items() if path not in granted}
        project = settings.project if facts.inner_git else None
        entries = guard.entries(disk, controls)
        baseline = guard.Baseline(
            project, list(repos.trees), controls, entries, writable, granted, repos.relative_hooks
        )
        other = ledger.of_another_run(name := settings.project or facts.cwd)
        baseline = baseline.beside(other) if other else baseline
        self._guard = guard.Guard(baseline, disk)
        self._lock = _thread.RLock()
        trees = list(filter(self._guard.writable, repos.trees))
        todo = (f"{folder}/rebase-merge/git-rebase-todo" for folder in repos.folders)  # for `git rebase --continue`
        self._later = later.Watch(trees, [*granted, *todo], self._guard.writable)
        with suppress(OSError):  # without a state folder, only the repair after a kill is lost
            ledger.keep(baseline, name, stack)
        stack.callback(self._report)

    def start(self, stack: ExitStack) -> None:
        stack.callback(Watcher(self._check).close)

    def _check(self) -> list[str]:
        with self._lock:
            self._guard.check()
            return list(self._guard.disk.seen if self._guard.disk else ())

    def _report(self) -> None:
        with self._lock:
            self._guard.finish()
        self._guard.notices += [
            f"{verb} {path}, which a program outside may act on" for verb, path in self._later.changes()
        ]

    def take(self, look: bool) -> list[str]:
        """The notices that nobody has had yet."""
        with self._lock:
            if look:
                self._report()
            taken, self._guard.notices = self._guard.notices, []
            return taken
