"""`AsyncSandbox`. Commands are awaited on the event loop, so any number can run at once without threads."""

import asyncio
from typing import Self, Unpack

from stockade.api.process import Args
from stockade.api.result import Result
from stockade.api.sandbox import Run, RunOptions, Sandbox
from stockade.policy.policy import Policy
from stockade.util.errors import StockadeError


def _close_late(start: "asyncio.Future[Sandbox]") -> None:
    if not start.cancelled() and not start.exception():
        start.result().close()


class AsyncSandbox:
    """A `Sandbox` for asyncio. Use it with `async with`."""

    def __init__(self, policy: Policy, *, explain: bool = False) -> None:
        self._policy, self._explain = policy, explain
        self._box: Sandbox | None = None

    def _started(self) -> Sandbox:
        if not self._box:
            raise StockadeError("this AsyncSandbox has not started. Use it with `async with`")
        return self._box

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def tier(self) -> str:
        return self._started().tier

    @property
    def unenforced(self) -> tuple[str, ...]:
        return self._started().unenforced

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._started().warnings

    def notices(self) -> tuple[str, ...]:
        return self._started().notices()

    async def run(self, args: Args, **options: Unpack[RunOptions]) -> Result:
        """As `Sandbox.run`. Cancelling it kills all that the command started."""
        call = Run(self._started(), args, options, last=False)
        with call.exchange() as exchange:
            await exchange.finish_async()
        return call.result()

    async def close(self) -> None:
        """Kill every process in the sandbox."""
        if self._box:
            await asyncio.shield(asyncio.to_thread(self._box.close))

    async def __aenter__(self) -> Self:
        start = asyncio.ensure_future(asyncio.to_thread(Sandbox, self.policy, explain=self._explain))
        try:
            self._box = await asyncio.shield(start)
        except asyncio.CancelledError:
            start.add_done_callback(_close_late)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
