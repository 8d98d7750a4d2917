"""The canonical graph: structurally valid, in a fixed order, and named by its hash."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from engine.dtypes import Array, DType
from engine.errors import quoted

DEFAULT_OPSET = 24
SMALL = 256
"""The compiler may read constants of up to this many elements. It knows larger ones only by their digests."""
CALL = "fusewire.Call"
ARGUMENTS = "fusewire.Arguments"
"""What an inlined call leaves behind: a node that checks its inputs against the callee's declarations."""


@dataclass(frozen=True)
class Quantization:
    """A code of type `dtype` stands for the real value `(code - zero_point) * scale`."""

    dtype: DType
    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None
    """The axis along which each position has a scale and a zero point of its own."""

    def document(self) -> dict[str, Any]:
        """As the API writes it beside a tensor's dtype."""
        if self.axis is None:
            return {"scale": self.scale[0], "zero_point": self.zero_point[0]}
        return {"scale": list(self.scale), "zero_point": list(self.zero_point), "axis": self.axis}


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """None where even the rank depends on a run's values."""
    quantization: Quantization | None = None


@dataclass(frozen=True, eq=False)
class Constant:
    dtype: DType
    shape: tuple[int, ...]
    digest: str
    """Of the type, the shape and the bytes."""
    array: Array | None
    """None for a large constant in a graph that was stripped for a compile worker."""
    quantization: Quantization | None = None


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
    """Numbers, strings, lists of them, a `Constant` or a `Subgraph`. Those with their default value are left out."""
    name: str | None = None
    pointer: str = ""
    """Where the node is in the caller's graph."""
    quantization: Quantization | None = None
    """Of its floating-point results."""
    backend: str = "device"

    @property
    def label(self) -> str:
        """What messages and plans call the node."""
        return self.name or next(filter(None, self.outputs), self.op)

    @property
    def title(self) -> str:
        """How a message about the node begins."""
        return f"{CALL if self.op == ARGUMENTS else quoted(self.op)[1:-1]} {quoted(self.label)}"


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

    @cached_property
    def weights(self) -> dict[str, Constant]:
        """Every constant by its digest, those in attributes and subgraphs included."""
        return {constant.digest: constant for constant in self._all_constants()}

    def _all_constants(self) -> Iterator[Constant]:
        yield from self.constants.values()
        for node in self.nodes:
            for value in node.attributes.values():
                if isinstance(value, Constant):
                    yield value
                elif isinstance(value, Subgraph):
                    yield from value.graph.weights.values()


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A branch or a loop's body. Its inputs and outputs go by position, and take their types from the node.

    The outer values that it uses are passed to it. A node's inputs are its own, then those that each of its subgraphs
    captures, in the order of the attributes' names.
    """

    graph: Graph
    """It declares no inputs, and its outputs are named "0", "1" and so on."""
    parameters: tuple[str, ...]
    captures: tuple[str, ...]
