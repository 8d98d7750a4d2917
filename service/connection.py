"""uvicorn's HTTP protocol, with bounds on a request's head, and fewer system calls for a short reply."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

SHORT = 64 << 10
HEAD_BYTES = 1 << 20
GRACE_S = 0.1


class Connection(HttpToolsProtocol):
    """uvicorn would keep a request's head however long it grew, and wait for the rest of it for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_bytes = 0
        self._answered_at = self.loop.time()
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is not None and self.cycle.scope is self.scope:
            self._head_bytes = 0
        elif self._head_bytes > HEAD_BYTES:
            self.send_400_response("The request's head is too long.")
        else:
            self._head_bytes += len(data)

    def on_body(self, body: bytes) -> None:
        """uvicorn copies each piece into a bytearray and out again. A long one that is alone can go as it is."""
        cycle = self.cycle
        if len(body) > SHORT and not (cycle.body or cycle.response_complete):
            cycle.body = body  # type: ignore[assignment]
            body = b""
        elif type(cycle.body) is not bytearray:
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        cycle.__class__ = _Cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        self._answered_at = self.loop.time()
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def _close_if_idle(self, overdue: bool = False) -> None:
        """One timer serves the connection's whole life, in place of one for each request."""
        busy = self.cycle is not None and not self.cycle.response_complete
        left = self.timeout_keep_alive - (0 if busy else self.loop.time() - self._answered_at)
        if left > 0:
            self._watch = self.loop.call_later(left, self._close_if_idle)
        elif not overdue:  # if the process was stalled, a request may be waiting unread
            self._watch = self.loop.call_later(GRACE_S, self._close_if_idle, True)
        else:
            self.transport.close()


class _Cycle(RequestResponseCycle):
    """Writes a short reply in one piece. Each write may wake the client, which costs as much as a small run."""

    _start: Any = None

    async def send(self, message: Any) -> None:
        start, self._start = self._start, None
        if start is not None:
            if self._sent_whole(start["headers"], message):
                return
            await super().send(start)
        elif message.get("status") == 200 and self.scope["method"] == "POST" and "headers" in message:
            self._start = message
            return
        await super().send(message)

    def _sent_whole(self, headers: list[tuple[bytes, bytes]], message: Any) -> bool:
        body = message.get("body", b"")
        if len(body) > SHORT or message.get("more_body"):
            return False
        if self.disconnected or self.flow.write_paused or not self.keep_alive:
            return False
        lines = [b"HTTP/1.1 200 OK", *map(b": ".join, [*self.default_headers, *headers]), b"\r\n"]
        head = b"\r\n".join(lines)
        if head.count(b"\n") != len(lines) or b"\ncontent-length: %d\r" % len(body) not in head:
            return False
        self.transport.write(head + body)
        self.response_started = self.response_complete = True
        self.message_event.set()
        self.on_response()
        return True
