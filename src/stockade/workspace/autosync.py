"""When the supervisor fetches by itself. The guest only says that something changed; the host decides, and fetches."""

import threading
import time
from collections.abc import Callable
from typing import Any

from stockade.util.errors import StockadeError, reason
from stockade.workspace import sync
from stockade.workspace.store import Spec, SyncMode

_PAUSE, _AFTER_FAILURE = 1, 30  # seconds, since a guest may report changes without end


class AutoSync:
    def __init__(self, log: Callable[[str], None]) -> None:
        self.problem: str | None = None
        self._log = log
        self._seen: object = None
        self._fetched: object = None
        self._changed = self._next = 0.0

    def follow(self, spec: Spec, report: dict[str, Any]) -> None:
        now, idle = time.monotonic(), spec.sync_mode == SyncMode.AUTO_IDLE
        state = spec.sync_mode, report["refs"], report["files"]
        if state != self._seen:
            self._seen, self._changed = state, now
        due = now >= self._next and (not idle or now - self._changed >= spec.idle)
        if spec.sync_mode != SyncMode.MANUAL and spec.filled and state != self._fetched and due:
            self._next = float("inf")
            threading.Thread(target=self._fetch, args=(spec, idle, state), daemon=True).start()

    def _fetch(self, spec: Spec, dirty: bool, state: object) -> None:
        pause = _AFTER_FAILURE
        try:
            sync.fetch(spec, dirty)
            self._fetched, self.problem, pause = state, None, _PAUSE
            self._log("fetched the guest's commits and dirty files" if dirty else "fetched the guest's commits")
        except (StockadeError, OSError) as error:
            self.problem = reason(error)
            self._log(f"the automatic sync failed: {self.problem}")
        finally:
            self._next = time.monotonic() + pause
