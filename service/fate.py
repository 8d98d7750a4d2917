"""Gives up a queued run at its deadline, or when its client goes, unless it has begun to change its context."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from engine.errors import FusewireError
from service.errors import ClientGone, DeadlineExceeded

T = TypeVar("T")

UNWATCHED_S = 0.02
"""Watching takes a task, which costs more than the rest of a short run's queueing."""


class Fate:
    """Decides, between threads, whether a run is given up or commits to its context. The first to ask wins."""

    def __init__(self, timeout_s: float, disconnected: Callable[[], Awaitable[None]]) -> None:
        self._timeout_s = timeout_s
        self._disconnected = disconnected
        self._decided = threading.Lock()
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._reason: FusewireError | None = None

    def commit(self) -> None:
        if not self._decide():
            raise DeadlineExceeded("the run was given up")

    def interrupt(self) -> None:
        """Is called between a loop's trips."""
        if self._decided.locked():
            raise DeadlineExceeded("the run was given up")

    async def await_or_give_up(self, work: Awaitable[T]) -> T:
        loop = asyncio.get_running_loop()
        deadline, limit = loop.time() + self._timeout_s, asyncio.timeout(None)

        def start_watching() -> None:
            self._watch = loop.create_task(self._wait_to_give_up(deadline, limit))

        self._watch = loop.call_later(min(self._timeout_s, UNWATCHED_S), start_watching)
        try:
            async with limit:
                return await work
        except TimeoutError as error:
            raise self._reason or error from None
        finally:
            self._decide()
            self._watch.cancel()

    async def _wait_to_give_up(self, deadline: float, limit: asyncio.Timeout) -> None:
        reason: FusewireError = ClientGone("the client closed the connection")
        try:
            async with asyncio.timeout_at(deadline):
                await self._disconnected()
        except TimeoutError:
            reason = DeadlineExceeded(f"the run did not finish in {self._timeout_s:g} s")
        if self._decide():
            self._reason = reason
            limit.reschedule(0)

    def _decide(self) -> bool:
        return self._decided.acquire(blocking=False)
