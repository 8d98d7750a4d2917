"""The client's exceptions. Each error reply becomes the one for its `code`."""

from collections.abc import Sequence
from dataclasses import dataclass

import httpx


@dataclass(frozen=True)
class Problem:
    message: str
    pointer: str | None = None
    """A JSON pointer into the request."""
    node: str | None = None


class FusewireError(Exception):
    """`status` and `code` are None where no reply carried them."""

    def __init__(
        self, message: str, status: int | None = None, code: str | None = None, problems: Sequence[Problem] = ()
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.problems = status, code, problems


class Unreachable(FusewireError):
    """The server gave no reply."""


class ReplyLost(FusewireError):
    """A change was made, but its reply was lost on the way back. It was not repeated."""


class InvalidRequest(FusewireError):
    """The request can't succeed as it is written."""


class InvalidGraph(InvalidRequest):
    """`problems` lists everything that is wrong with the graph."""


class UnsupportedOperator(InvalidGraph):
    """The graph has an operator that the server lacks."""


class InvalidTensor(InvalidRequest):
    """A tensor's type, shape or values don't fit the graph."""


class Unauthorized(FusewireError):
    """The key is missing or wrong."""


class Forbidden(FusewireError):
    """The key doesn't permit this."""


class NotFound(FusewireError):
    """There is no such graph, context or tensor."""


class GraphNotFound(NotFound):
    """No graph has this id or name."""


class ContextNotFound(NotFound):
    """The context has expired, was deleted, or died with its server."""


class Conflict(FusewireError):
    """A name or a context is not in the state that the request expected."""


class LimitExceeded(FusewireError):
    """The message names the limit and its setting."""


class Unavailable(FusewireError):
    """The server was overloaded or had lost its device, at every attempt."""


class DeadlineExceeded(FusewireError):
    """The run took longer than its `timeout_s`."""


BY_CODE: dict[str, type[FusewireError]] = {
    "malformed_body": InvalidRequest,
    "invalid_request": InvalidRequest,
    "invalid_graph": InvalidGraph,
    "unsupported_operator": UnsupportedOperator,
    "invalid_tensor": InvalidTensor,
    "index_out_of_range": InvalidTensor,
    "unauthorized": Unauthorized,
    "forbidden": Forbidden,
    "forbidden_origin": Forbidden,
    "graph_not_found": GraphNotFound,
    "context_not_found": ContextNotFound,
    "tensor_not_found": NotFound,
    "conflict": Conflict,
    "limit_exceeded": LimitExceeded,
    "storage_full": LimitExceeded,
    "overloaded": Unavailable,
    "device_lost": Unavailable,
    "deadline_exceeded": DeadlineExceeded,
}


def error_for(reply: httpx.Response) -> FusewireError:
    try:
        body = reply.json()
        code = body["code"]
        problems = [Problem(each["message"], each.get("pointer"), each.get("node")) for each in body["errors"]]
    except (ValueError, KeyError, TypeError):  # A proxy's own reply.
        kind = Unavailable if reply.status_code in (502, 503) else FusewireError
        return kind(f"{reply.status_code} {reply.reason_phrase}: {reply.text[:200]}", reply.status_code)
    message = "\n".join(problem.message for problem in problems) or body.get("detail", code)
    return BY_CODE.get(code, FusewireError)(message, reply.status_code, code, problems)
