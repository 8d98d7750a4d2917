"""The client whose calls are awaited."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import httpx

from fusewire.calls import DEFAULT_URL, Calls, connection
from fusewire.context_calls import ContextCalls
from fusewire.flow import Flow, Request

P = ParamSpec("P")
T = TypeVar("T")


async def _drive(http: httpx.AsyncClient, flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            step = flow.send(await _perform(http, step))
    except StopIteration as finished:
        return cast(T, finished.value)


async def _perform(http: httpx.AsyncClient, step: Request | float) -> httpx.Response | httpx.RequestError | None:
    if not isinstance(step, Request):
        await asyncio.sleep(step)
        return None
    content = step.content()
    try:
        return await http.request(
            **step.arguments(), content=content if isinstance(content, bytes) else _stream(content)
        )
    except httpx.RequestError as error:
        return error


async def _stream(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


def _awaited(call: Callable[Concatenate[Any, P], Flow[T]]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _drive(self._http, call(self._calls, *args, **kwargs))

    return method


class AsyncClient:
    """As `Client`, for asyncio."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        retries: int = 4,
        timeout_s: float | None = 600.0,
        **http: Any,
    ) -> None:
        self._http = httpx.AsyncClient(**connection(url, api_key, timeout_s, http))
        self._calls = Calls(retries)

    run = _awaited(Calls.run)
    store = _awaited(Calls.store)
    validate = _awaited(Calls.validate)
    plan = _awaited(Calls.plan)
    compile = _awaited(Calls.compile)
    describe = _awaited(Calls.describe)
    graphs = _awaited(Calls.graphs)
    delete = _awaited(Calls.delete)
    point = _awaited(Calls.point)
    devices = _awaited(Calls.devices)

    def context(self, tensors: Mapping[str, Any] | None = None) -> "AsyncContext":
        """Tensors that stay on the device for the length of an `async with` block."""
        return AsyncContext(self._http, ContextCalls(self._calls, tensors or {}))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncContext:
    def __init__(self, http: httpx.AsyncClient, calls: ContextCalls) -> None:
        self._http, self._calls, self.id = http, calls, calls.id

    run = _awaited(ContextCalls.run)
    write = _awaited(ContextCalls.write)
    read = _awaited(ContextCalls.read)
    free = _awaited(ContextCalls.free)

    async def __aenter__(self) -> Self:
        await _drive(self._http, self._calls.open())
        return self

    async def __aexit__(self, *_: object) -> None:
        await _drive(self._http, self._calls.close())
