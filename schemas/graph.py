"""Graphs, and what the server says of them. The engine checks graphs itself, so `Graph` only documents them."""

from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation

from schemas.base import Reply, Sent, Shapes
from schemas.tensor import Dimension, DTypeName, Quantization, Tensor, TensorType

NAME_PATTERN = r"^[A-Za-z0-9._-]{1,128}$"
ID_PATTERN = r"^[0-9a-f]{64}$"
GraphId = Annotated[str, Field(pattern=ID_PATTERN)]


class Input(Sent):
    dtype: DTypeName
    shape: list[Dimension]
    """Each size is a number, a name (equal names mean equal sizes) or null."""
    quantization: Quantization | None = None


class ResultQuantization(Quantization):
    dtype: DTypeName


class Node(Sent):
    op: str
    """An ONNX operator's name, or `fusewire.<Name>`."""
    inputs: list[str | float | bool | list[Any] | None] | dict[str, str] = Field(default_factory=list)
    """Names of values, or literals. Null skips an optional input. `fusewire.Call` takes a map."""
    outputs: list[str | None] | dict[str, str]
    attributes: dict[str, Any] = Field(default_factory=dict)
    name: str | None = None
    quantization: ResultQuantization | None = None
    backend: Literal["host"] | None = None


class Graph(Sent):
    inputs: dict[str, Input] = Field(default_factory=dict)
    constants: dict[str, Tensor] = Field(default_factory=dict)
    nodes: list[Node] = Field(default_factory=list)
    """In any order."""
    outputs: list[str]
    opset: int = 24


class ValidateRequest(Sent):
    graph: SkipValidation[Graph]


class GraphInfo(Reply):
    id: GraphId
    names: list[str]
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    batchable: bool
    """Whether queued requests can share a run."""
    unbatchable_reason: str | None


class StoredGraph(Reply):
    id: GraphId
    names: list[str]
    bytes: int


class GraphPage(Reply):
    graphs: list[StoredGraph]
    next: str | None
    """What to send as `after` for the next page. Null on the last."""


class NameRequest(Sent):
    graph_id: GraphId
    warm: Annotated[list[Shapes], Field(max_length=64)] = Field(default_factory=list)
    """Input shapes to compile for before the name moves."""
    if_graph_id: GraphId | None = None
    """The name moves only if it now points here."""


class NameInfo(Reply):
    name: str
    graph_id: GraphId
    previous_graph_id: GraphId | None
