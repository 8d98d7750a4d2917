"""The canonical graph: structurally valid, in a fixed order, and named by its hash."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.dtypes import Array, DType

DEFAULT_OPSET = 24
SMALL = 256
"""The compiler may read constants of up to this many elements. It knows larger ones only by their digests."""


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """None where even the rank depends on a run's values."""


@dataclass(frozen=True, eq=False)
class Constant:
    dtype: DType
    shape: tuple[int, ...]
    digest: str
    """Of the type, the shape and the bytes."""
    array: Array | None
    """None for a large constant in a graph that was stripped for a compile worker."""


@dataclass(frozen=True)
class Literal:
    """A number, a boolean or a list written as a node's input. Lowering gives it a type."""

    value: Any


@dataclass(frozen=True)
class Node:
    op: str
    opset: int
    inputs: tuple[str | Literal | None, ...]
    outputs: tuple[str | None, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Numbers, strings, lists of them, or a `Constant`. Those that have their default value are left out."""
    name: str | None = None
    pointer: str = ""
    """Where the node is in the caller's graph."""

    @property
    def label(self) -> str:
        """What messages and plans call the node."""
        return self.name or next(filter(None, self.outputs), self.op)


@dataclass(frozen=True, eq=False)
class Graph:
    id: str
    inputs: Mapping[str, TensorType]
    constants: Mapping[str, Constant]
    nodes: tuple[Node, ...]
    """Producers first. Graphs with one id have the same node at each position."""
    outputs: Mapping[str, str]
    """From each output's name to the value that it is."""
    dead: tuple[Node, ...] = ()
    """Nodes that no output needs. They are validated and never run."""
    names_bind: bool = True
    """Whether equal dimension names promise equal sizes. In an ONNX file they are only hints."""
