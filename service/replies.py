"""Replies, a long one sent from its parts with no copy, and the two forms of error."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import Response
from starlette.types import Receive, Scope, Send

from engine.errors import MAX_PROBLEMS, FusewireError
from service.connection import SHORT
from service.errors import STATUS, V2_STATUS

JSON = "application/json"
PROBLEM = "application/problem+json"
MESSAGE_LENGTH = 4000


class Reply(Response):
    background = None

    def __init__(self, parts: Sequence[bytes | memoryview], media_type: str, status: int = 200) -> None:
        length = sum(map(len, parts))
        self.parts = [b"".join(parts)] if length <= SHORT else parts
        self.status_code = status
        self.raw_headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % length)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for part in self.parts[:-1]:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body", "body": self.parts[-1]})


def json_reply(document: Any, status: int = 200) -> Reply:
    return Reply([orjson.dumps(document)], JSON, status)


def error_reply(error: FusewireError, scope: Scope) -> Reply:
    """RFC 9457, except under /v2, whose clients need their own form."""
    status = STATUS[error.code]
    detail = _printable(str(error))
    if (route_path(scope) + "/").startswith("/v2/"):
        reply = json_reply({"error": detail}, V2_STATUS[error.code])
    else:
        faults = [
            {"pointer": _printable(x.pointer), "node": x.node and _printable(x.node), "message": _printable(x.message)}
            for x in error.problems[:MAX_PROBLEMS]
        ]
        title = HTTPStatus(status).phrase if status != 499 else "Client Closed Request"
        problem = {"type": "about:blank", "title": title, "status": status, "code": error.code, "detail": detail}
        reply = Reply([orjson.dumps(problem | {"errors": faults})], PROBLEM, status)
    if status == 401:
        reply.raw_headers.append((b"www-authenticate", b"Bearer"))
    if status == 503:
        reply.raw_headers.append((b"retry-after", b"1"))
    return reply


def route_path(scope: Scope) -> str:
    """The path, less the prefix under which the application is served."""
    path: str = scope["path"]
    root = scope.get("root_path")
    return path.removeprefix(root) if root and path.startswith(root + "/") else path


def _printable(text: str) -> str:
    return text[:MESSAGE_LENGTH].encode(errors="replace").decode()
