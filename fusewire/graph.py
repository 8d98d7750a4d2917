"""Builds a graph in Python."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fusewire.encoding import Json, is_array, tensor_object


def _operators(op: str) -> tuple[Callable[["Value", Any], "Value"], Callable[["Value", Any], "Value"]]:
    return (lambda self, other: self.graph.op(op, self, other)), (lambda self, other: self.graph.op(op, other, self))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Its operators add nodes."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # With an array on the left, NumPy defers to this class.
    __add__, __radd__ = _operators("Add")
    __sub__, __rsub__ = _operators("Sub")
    __mul__, __rmul__ = _operators("Mul")
    __truediv__, __rtruediv__ = _operators("Div")
    __pow__, __rpow__ = _operators("Pow")
    __matmul__, __rmatmul__ = _operators("MatMul")
    __and__, __rand__ = _operators("And")
    __or__, __ror__ = _operators("Or")
    __lt__, __gt__ = _operators("Less")
    __le__, __ge__ = _operators("LessOrEqual")

    def __neg__(self) -> "Value":
        return self.graph.op("Neg", self)

    def __abs__(self) -> "Value":
        return self.graph.op("Abs", self)

    def __invert__(self) -> "Value":
        return self.graph.op("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a value in a graph has no truth until it is run: choose with graph.Where(condition, a, b)")


class Graph:
    """Any ONNX operator is a method, with its inputs as arguments and its attributes as keywords.

    graph = Graph()
    x = graph.input("x", "float32", ["batch", 3])
    graph.output(y=graph.Softmax(x * 2 + 0.5, axis=-1))
    """

    def __init__(self, opset: int | None = None) -> None:
        self._opset = opset
        self._inputs: Json = {}
        self._constants: Json = {}
        self._nodes: list[Json] = []
        self._outputs: list[str] = []
        self._numbers = count()

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None], **fields: Any) -> Value:
        """A dimension is a size, a name, or None for any size. `fields` may give a `quantization`."""
        if name in self._inputs:
            raise ValueError(f"the graph already has an input '{name}'")
        self._inputs[name] = {"dtype": np.dtype(dtype).name, "shape": list(shape), **fields}
        return Value(self, name)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, **fields: Any) -> Value:
        """Copies an array into the graph. Python's floats become float32."""
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64 and not is_array(value):
            array = array.astype(np.float32)
        constant = self._value("constant")
        self._constants[constant.name] = tensor_object(array) | fields
        return constant

    def op(self, op: str, /, *inputs: Any, **attributes: Any) -> Value:
        """An input is a value, an array, a literal, or None to skip it. `name` names the node."""
        return self.ops(op, 1, *inputs, **attributes)[0]

    def ops(self, op: str, outputs: int, /, *inputs: Any, **attributes: Any) -> list[Value]:
        """As `op`, for an operator with several outputs."""
        fields: Json = {key: attributes.pop(key) for key in ("name", "backend", "quantization") if key in attributes}
        operands, results = [self._operand(each) for each in inputs], [self._value(op) for _ in range(outputs)]
        fields["attributes"] = {key: _attribute(value) for key, value in attributes.items()}
        self._nodes.append({"op": op, "inputs": operands, "outputs": [result.name for result in results], **fields})
        return results

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[:1].isupper():
            raise AttributeError(f"a Graph has no attribute '{op}'; operators' names start with a capital")
        return partial(self.op, op)

    def call(self, stored: str, inputs: Mapping[str, Any], outputs: Iterable[str]) -> dict[str, Value]:
        """Inlines a stored graph, so that the two fuse. `inputs` and `outputs` are by the stored graph's names."""
        operands = {name: self._operand(value) for name, value in inputs.items()}
        results = {name: self._value("Call") for name in outputs}
        names = {name: result.name for name, result in results.items()}
        self._nodes.append(
            {"op": "fusewire.Call", "attributes": {"graph": stored}, "inputs": operands, "outputs": names}
        )
        return results

    def output(self, **values: Value) -> None:
        for name, value in values.items():
            if name != (source := self._operand(value)):
                self._nodes.append({"op": "Identity", "inputs": [source], "outputs": [name]})
            self._outputs.append(name)

    def document(self) -> Json:
        """The graph as the JSON API takes it."""
        parts = {"inputs": self._inputs, "constants": self._constants, "nodes": self._nodes, "outputs": self._outputs}
        return parts if self._opset is None else {"opset": self._opset, **parts}

    def _value(self, kind: str) -> Value:
        return Value(self, f"{kind}:{next(self._numbers)}")

    def _operand(self, value: Any) -> Any:
        if isinstance(value, Value):
            if value.graph is not self:
                raise ValueError(f"'{value.name}' belongs to another graph")
            return value.name
        if isinstance(value, np.generic):
            return value.item()
        return self.constant(value).name if is_array(value) else value


def _attribute(value: Any) -> Any:
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    return tensor_object(value) if isinstance(value, np.ndarray) else value
