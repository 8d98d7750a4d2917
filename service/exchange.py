"""One request: its headers and its body, read once and within the limits."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Annotated

import numpy as np
from fastapi import Depends, Request
from starlette.types import Message, Receive, Scope

from engine.errors import quoted
from engine.runtime.memory import STAGE_BYTES
from service.codecs.inflate import inflate, inflated_size
from service.errors import ClientGone, MalformedBody, past_limit
from service.state import Service

ALIGNMENT = 128
SHORT = 64 << 10


class Exchange:
    """What a route sees. It is lighter than Starlette's `Request`."""

    __slots__ = ("_counted", "_held", "_receive", "headers", "may_store", "query", "service")

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        self.service = service
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.query: bytes = scope["query_string"]
        self.may_store = False
        self._receive = receive
        self._held = 0
        self._counted = 0

    @property
    def content_type(self) -> str:
        return self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower().decode("latin-1")

    async def body(self, setting: str = "max_json_bytes") -> bytes:
        """The whole body, which may be as long as `setting` allows."""
        body, more = await self._begin(setting)
        if more:
            body = b"".join([chunk async for chunk in self._chunks(body, more, setting)])
        if b"content-encoding" in self.headers:
            body = await self._inflated(body, setting)
        self._take_place()
        return body

    async def aligned_body(self, start_of_data: Callable[[bytes], int]) -> memoryview:
        """The body, copied once, to where its tensor data is aligned. That lies where its first bytes say."""
        if b"content-length" not in self.headers or b"content-encoding" in self.headers:
            return memoryview(await self.body("max_body_bytes"))
        first, more = await self._begin("max_body_bytes")
        length = int(self.headers[b"content-length"])
        if not more and length <= STAGE_BYTES:  # the engine copies such tensors anyway
            self._take_place()
            return memoryview(first)
        memory = np.empty(length + ALIGNMENT, np.uint8)
        skip = -(memory.ctypes.data + start_of_data(first)) % ALIGNMENT
        body = memory.data[skip : skip + length]
        done = 0
        async for chunk in self._chunks(first, more, "max_body_bytes"):
            body[done : done + len(chunk)] = chunk
            done += len(chunk)
        self._take_place()
        return body[:done]

    async def disconnected(self) -> None:
        """Returns when the client has gone. The body must have been read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def release(self) -> None:
        capacity = self.service.capacity
        capacity.requests -= self._counted
        capacity.bytes -= self._held

    async def _begin(self, setting: str) -> tuple[bytes, bool]:
        """The first piece, and whether more follow. A long body that can't be taken is refused before it is sent."""
        if (declared := int(self.headers.get(b"content-length", 0))) > SHORT:
            self._check_size(declared, setting)
            self.service.capacity.check(declared, 0)
        return self._held_piece(await self._receive(), setting)

    async def _chunks(self, first: bytes, more: bool, setting: str) -> AsyncIterator[bytes]:
        yield first
        while more:
            chunk, more = self._held_piece(await self._next_message(), setting)
            yield chunk

    async def _next_message(self) -> Message:
        try:
            async with asyncio.timeout(self.service.settings.idle_timeout_s):
                return await self._receive()
        except TimeoutError:
            raise MalformedBody("the body stopped coming (setting FUSEWIRE_IDLE_TIMEOUT_S)") from None

    def _held_piece(self, message: Message, setting: str) -> tuple[bytes, bool]:
        if message["type"] != "http.request":
            raise ClientGone("the client closed the connection")
        chunk = message.get("body", b"")
        self._hold(len(chunk), setting)
        return chunk, message.get("more_body", False)

    async def _inflated(self, body: bytes, setting: str) -> bytes:
        encoding = self.headers[b"content-encoding"].lower().decode("latin-1")
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "deflate"):
            raise MalformedBody(f"the Content-Encoding is {quoted(encoding)}, and only gzip and deflate are read")
        settings = self.service.settings
        size = await asyncio.to_thread(inflated_size, body, min(settings.max_body_bytes, getattr(settings, setting)))
        self._hold(size - len(body), setting)
        return await asyncio.to_thread(inflate, body, size)

    def _hold(self, count: int, setting: str) -> None:
        self._check_size(self._held + count, setting)
        capacity = self.service.capacity
        capacity.check(count, self._held)
        capacity.bytes += count
        self._held += count

    def _take_place(self) -> None:
        self.service.capacity.check(0, self._held)
        self.service.capacity.requests += 1
        self._counted = 1

    def _check_size(self, size: int, setting: str) -> None:
        settings = self.service.settings
        if size > settings.max_body_bytes:
            setting = "max_body_bytes"
        if size > (limit := getattr(settings, setting)):
            raise past_limit(f"the body has at least {size:,} bytes", setting, limit)


async def _exchange_of(request: Request) -> Exchange:
    exchange: Exchange = request.scope["fusewire.exchange"]
    return exchange


Current = Annotated[Exchange, Depends(_exchange_of)]
