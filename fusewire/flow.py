"""A call is written once, as a generator that yields requests and pauses. Each client supplies the I/O."""

import random
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from io import BytesIO
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import httpx

from fusewire.errors import FusewireError, ReplyLost, Unreachable, error_for

T = TypeVar("T")
Progress: TypeAlias = Callable[[int, int], object]
"""Is told the bytes sent so far and the bytes in all."""

CHUNK_BYTES = 1 << 20
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.2, 30.0
RETRIED = (429, 502, 503)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | Path = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, Any] = field(default_factory=dict)
    progress: Progress | None = None

    @property
    def size(self) -> int:
        return self.body.stat().st_size if isinstance(self.body, Path) else len(self.body)

    def content(self) -> bytes | Iterator[bytes]:
        return self.body if isinstance(self.body, bytes) and not self.progress else self._chunks()

    def _chunks(self) -> Iterator[bytes]:
        sent, size = 0, self.size
        with self.body.open("rb") if isinstance(self.body, Path) else BytesIO(self.body) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk
                sent += len(chunk)
                if self.progress:
                    self.progress(sent, size)

    def arguments(self) -> dict[str, Any]:
        """What httpx needs, apart from the content."""
        headers = {**self.headers, "Content-Length": str(self.size)}
        query = {key: value for key, value in self.query.items() if value is not None}
        return {"method": self.method, "url": self.path, "headers": headers, "params": query}


Flow: TypeAlias = Generator[Request | float, httpx.Response | httpx.RequestError | None, T]
"""Yields a request and is sent its reply or its failure, or yields a number of seconds to wait."""


def send(request: Request, retries: int) -> Flow[httpx.Response]:
    """Tries again while the server is busy or out of reach. Requests must be safe to repeat, or carry a condition."""
    may_have_run, attempt = False, 0
    while True:
        reply = yield request
        if isinstance(reply, httpx.Response):
            if reply.is_success:
                return reply
            if reply.status_code == 409 and may_have_run:
                raise ReplyLost(f"{request.method} {request.path} took effect, but its reply was lost")
            error, pause = error_for(reply), _retry_after(reply)
            if reply.status_code not in RETRIED and (error.code or not reply.is_server_error):
                raise error
            may_have_run |= error.code is None  # A proxy answered, and can't know.
        else:
            error, pause = _unreachable(reply), 0.0
            if isinstance(reply, httpx.ReadTimeout | httpx.UnsupportedProtocol | httpx.LocalProtocolError):
                raise error
            may_have_run |= not isinstance(reply, httpx.ConnectError | httpx.ConnectTimeout)
        if attempt >= retries or pause > LONGEST_PAUSE_S:
            raise error
        yield max(pause, min(FIRST_PAUSE_S * 2**attempt, LONGEST_PAUSE_S)) * random.uniform(1.0, 1.25)
        attempt += 1


def _unreachable(failure: Any) -> FusewireError:
    address = failure.request.url.copy_with(userinfo=b"", query=None)
    error = Unreachable(f"no reply from {address}: {type(failure).__name__}: {failure}")
    error.__cause__ = failure
    return error


def _retry_after(reply: httpx.Response) -> float:
    text = reply.headers.get("Retry-After", "0")
    try:
        return float(text) if text[:1].isdigit() else (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0.0
