"""The Python client of Fusewire, a REST inference service."""

from fusewire.asynchronous import AsyncClient, AsyncContext
from fusewire.blocking import Client, Context
from fusewire.encoding import Outputs, Ref
from fusewire.errors import (
    Conflict,
    ContextNotFound,
    DeadlineExceeded,
    Forbidden,
    FusewireError,
    GraphNotFound,
    InvalidGraph,
    InvalidRequest,
    InvalidTensor,
    LimitExceeded,
    NotFound,
    Problem,
    ReplyLost,
    Unauthorized,
    Unavailable,
    Unreachable,
    UnsupportedOperator,
)
from fusewire.graph import Graph, Value

__all__ = [
    "AsyncClient",
    "AsyncContext",
    "Client",
    "Conflict",
    "Context",
    "ContextNotFound",
    "DeadlineExceeded",
    "Forbidden",
    "FusewireError",
    "Graph",
    "GraphNotFound",
    "InvalidGraph",
    "InvalidRequest",
    "InvalidTensor",
    "LimitExceeded",
    "NotFound",
    "Outputs",
    "Problem",
    "Ref",
    "ReplyLost",
    "Unauthorized",
    "Unavailable",
    "Unreachable",
    "UnsupportedOperator",
    "Value",
]
