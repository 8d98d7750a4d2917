"""The client whose calls block."""

from collections.abc import Callable, Mapping
from functools import wraps
from time import sleep
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import httpx

from fusewire.calls import DEFAULT_URL, Calls, connection
from fusewire.context_calls import ContextCalls
from fusewire.flow import Flow, Request

P = ParamSpec("P")
T = TypeVar("T")


def _drive(http: httpx.Client, flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            step = flow.send(_perform(http, step))
    except StopIteration as finished:
        return cast(T, finished.value)


def _perform(http: httpx.Client, step: Request | float) -> httpx.Response | httpx.RequestError | None:
    if not isinstance(step, Request):
        sleep(step)
        return None
    try:
        return http.request(**step.arguments(), content=step.content())
    except httpx.RequestError as error:
        return error


def _blocking(call: Callable[Concatenate[Any, P], Flow[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(call)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _drive(self._http, call(self._calls, *args, **kwargs))

    return method


class Client:
    """A connection to a server, which threads may share. `http` goes to `httpx.Client`: `verify`, `proxy` and so on."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        retries: int = 4,
        timeout_s: float | None = 600.0,
        **http: Any,
    ) -> None:
        self._http = httpx.Client(**connection(url, api_key, timeout_s, http))
        self._calls = Calls(retries)

    run = _blocking(Calls.run)
    store = _blocking(Calls.store)
    validate = _blocking(Calls.validate)
    plan = _blocking(Calls.plan)
    compile = _blocking(Calls.compile)
    describe = _blocking(Calls.describe)
    graphs = _blocking(Calls.graphs)
    delete = _blocking(Calls.delete)
    point = _blocking(Calls.point)
    devices = _blocking(Calls.devices)

    def context(self, tensors: Mapping[str, Any] | None = None) -> "Context":
        """Tensors that stay on the device for the length of a `with` block."""
        return Context(self._http, ContextCalls(self._calls, tensors or {}))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Context:
    def __init__(self, http: httpx.Client, calls: ContextCalls) -> None:
        self._http, self._calls, self.id = http, calls, calls.id

    run = _blocking(ContextCalls.run)
    write = _blocking(ContextCalls.write)
    read = _blocking(ContextCalls.read)
    free = _blocking(ContextCalls.free)

    def __enter__(self) -> Self:
        _drive(self._http, self._calls.open())
        return self

    def __exit__(self, *_: object) -> None:
        _drive(self._http, self._calls.close())
