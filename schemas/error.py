"""Errors, as RFC 9457 has them."""

from schemas.base import Reply


class Fault(Reply):
    pointer: str
    """A JSON pointer into the request."""
    node: str | None
    message: str


class ProblemDetails(Reply):
    type: str
    title: str
    status: int
    code: str
    """Stable from release to release."""
    detail: str
    errors: list[Fault]
