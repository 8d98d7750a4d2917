"""The service's own errors, and the HTTP status of every error."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from engine.errors import FusewireError, LimitExceeded, Problem
from engine.runtime.limits import past

STATUS = {
    "malformed_body": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "forbidden_origin": 403,
    "not_found": 404,
    "graph_not_found": 404,
    "context_not_found": 404,
    "tensor_not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "limit_exceeded": 413,
    "invalid_request": 422,
    "invalid_graph": 422,
    "unsupported_operator": 422,
    "invalid_tensor": 422,
    "index_out_of_range": 422,
    "client_gone": 499,
    "internal_error": 500,
    "overloaded": 503,
    "device_lost": 503,
    "store_unavailable": 503,
    "deadline_exceeded": 504,
    "storage_full": 507,
}
V2_STATUS = {code: 400 if status == 422 else status for code, status in STATUS.items()}


class MalformedBody(FusewireError):
    code = "malformed_body"


class Unauthorized(FusewireError):
    code = "unauthorized"


class Forbidden(FusewireError):
    code = "forbidden"


class ForbiddenOrigin(FusewireError):
    code = "forbidden_origin"


class NotFound(FusewireError):
    code = "not_found"


class GraphNotFound(FusewireError):
    code = "graph_not_found"


class MethodNotAllowed(FusewireError):
    code = "method_not_allowed"


class ClientGone(FusewireError):
    code = "client_gone"


class InternalError(FusewireError):
    code = "internal_error"


class Overloaded(FusewireError):
    code = "overloaded"


class StoreUnavailable(FusewireError):
    code = "store_unavailable"


class DeadlineExceeded(FusewireError):
    code = "deadline_exceeded"


class StorageFull(FusewireError):
    code = "storage_full"


def past_limit(what: str, setting: str, limit: int) -> LimitExceeded:
    return LimitExceeded(past(what, setting, limit))


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES):
            raise StorageFull(f"the graph can't be written to disk: {error.strerror}") from error
        raise StoreUnavailable(f"the graph store's disk failed: {error.strerror or type(error).__name__}") from error


class Relocated:
    """Replaces the start of the pointers of errors raised inside, to make them point into the request."""

    def __init__(self, old: str, new: str) -> None:
        self._old = old
        self._new = new

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, FusewireError):
            raise type(error)(*map(self._moved, error.problems)) from None

    def _moved(self, problem: Problem) -> Problem:
        if not problem.pointer.startswith(self._old):
            return problem
        return replace(problem, pointer=self._new + problem.pointer.removeprefix(self._old))
