"""Takes slow work off the event loop: to a thread if it waits, and to a worker process if it would hold the GIL."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from engine.api import Engine
from engine.runtime.workers import deeply

T = TypeVar("T")

THREADS = 256


class Offload:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._threads = ThreadPoolExecutor(THREADS, "engine")
        """Apart from the loop's own, so that requests which wait for a compiler hold up no others."""

    def engine_call(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._threads.submit(function, *arguments))

    def in_thread(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """For what `in_worker` takes, when it is too little to be worth sending."""
        return self.engine_call(deeply, function, *arguments)

    def in_worker(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return self.engine_call(self._engine.in_worker, function, *arguments)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
