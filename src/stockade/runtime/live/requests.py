"""The requests of one sandbox that wait for an answer, and who is there to give one."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from stockade.gateway.protocol import LONGEST_WAIT
from stockade.plan.model import Flag
from stockade.runtime.live import offers, registry
from stockade.runtime.live.changes import Changes
from stockade.runtime.live.offers import AccessRequest
from stockade.runtime.live.session import LiveSession
from stockade.util import greenlets
from stockade.util.debug import suppress
from stockade.util.errors import StockadeError

MOST_PENDING = 32
_MOST_DECLINED = 1000
OnRequest = Callable[[AccessRequest], object]
Waiter = Callable[[bool, str], None]  # hears whether it was granted, and if not, why


class _Pending(NamedTuple):
    request: AccessRequest
    waiters: list[tuple[float, Waiter]]  # each with the time when it gives up

    @property
    def is_waiting(self) -> bool:
        return any(until > time.monotonic() for until, _ in self.waiters)


class Requests:
    def __init__(self, session: LiveSession, on_request: OnRequest | None) -> None:
        self._session, self._on_request = session, on_request
        self._folder = registry.folder()
        self._lock = threading.RLock()
        self._pending: dict[str, _Pending] = {}  # by the request's text
        self._declined: dict[str, None] = {}
        self.changes = Changes(session)
        self.watchers: list[Callable[[], None]] = []  # each is called when there is news

    def is_attended(self) -> bool:
        return bool(self._on_request or self.watchers) or registry.is_watched(self._folder)

    def has(self, flag: Flag) -> bool:
        """Say whether the flag of a denial has been granted since."""
        with suppress(StockadeError):
            return flag.name != "processes" and self.changes.holds(offers.keywords_of(flag))
        return False

    def tell_watchers(self) -> None:
        for watcher in self.watchers[:]:
            watcher()

    def submit(self, request: AccessRequest, waiter: Waiter) -> bool:
        """Have the waiter called with the answer. Says whether that is still to come."""
        key = str(request)
        with self._lock:
            if key not in self._pending and len(self._pending) >= MOST_PENDING:
                self._pending = {text: each for text, each in self._pending.items() if each.is_waiting}
            if self.changes.holds(request.keywords):
                waiter(True, "")
            elif key in self._declined:
                waiter(False, "the user has said no to that")
            elif key not in self._pending and len(self._pending) >= MOST_PENDING:
                waiter(False, f"{MOST_PENDING} requests are waiting already")
            else:
                self._add(request, waiter)
                return True
        return False

    def _add(self, request: AccessRequest, waiter: Waiter) -> None:
        old, now = self._pending.get(str(request)), time.monotonic()
        if not old and self._on_request:
            greenlets.in_background(partial(self._call_back, request))
        waiters = [each for each in old.waiters if each[0] > now] if old else []
        self._pending[str(request)] = _Pending(
            old.request if old else request, [*waiters, (now + LONGEST_WAIT, waiter)]
        )
        self.tell_watchers()

    def _call_back(self, request: AccessRequest) -> None:
        assert self._on_request
        key, keywords = (
            str(request),
            {name: list(v) if isinstance(v, list) else v for name, v in request.keywords.items()},
        )
        try:
            agrees = self._on_request(request) is True
        except Exception as error:  # the caller's own code
            self._session.note(f"on_request raised {type(error).__name__} for {key}, which was refused: {error}")
            agrees = False
        problems = self.changes.allow(keywords, "on_request", request._paths) if agrees else ["it was refused"]
        self._finish(key, problems)
        self.settle()

    def _finish(self, key: str, problems: list[str]) -> None:
        with self._lock:
            pending = self._pending.pop(key, None)
        for _, waiter in pending.waiters if pending else ():
            waiter(not problems, "; ".join(problems))
        self.tell_watchers()

    def settle(self) -> None:
        """Answer the requests that a change has met."""
        for key, pending in list(self._pending.items()):
            if self.changes.holds(pending.request.keywords):
                self._finish(key, [])
        self.tell_watchers()

    def allow(self, keywords: Mapping[str, Any], origin: str, seen: Mapping[str, str] | None = None) -> list[str]:
        """Returns what did not take effect, which whoever has asked for just that is told too."""
        problems = self.changes.allow(keywords, origin, seen)
        for key, pending in list(self._pending.items()):
            if problems and pending.request.keywords == keywords:
                self._finish(key, [f"the user agreed, but {problem}" for problem in problems])
        self.settle()
        return problems

    def decline(self, key: str) -> None:
        """Refuse it, now and for the rest of the run."""
        with self._lock:
            self._declined = dict.fromkeys([*self._declined, key][-_MOST_DECLINED:])
        self._finish(key, ["the user said no"])

    def open(self) -> list[tuple[AccessRequest, bool]]:
        """What a user could answer, each with whether a program waits for it: the requests, and then the denials."""
        session = self._session
        found = {key: (each.request, each.is_waiting) for key, each in list(self._pending.items())}
        if self._on_request:
            return []
        for flag in dict.fromkeys(denial.flag for denial in session.denials() if denial.flag):
            if len(found) < 2 * MOST_PENDING and flag not in found and flag not in self._declined:
                with suppress(StockadeError):
                    request = offers.checked(session.settings, session.plan, offers.keywords_of(flag))
                    if not self.changes.holds(request.keywords) and str(request) not in self._declined:
                        found.setdefault(str(request), (request, False))
        return sorted(found.values(), key=lambda each: not each[1])
