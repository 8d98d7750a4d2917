"""Runs the IR in NumPy: the reference device, and the oracle between lowering and code generation."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import IndexOutOfRange
from engine.ir.functions import FUNCTIONS, call
from engine.ir.index import Atom, Binary, Index, Symbol, Var, terms
from engine.ir.scalar import Apply, Const, Load, Loaded, Position, Reduction, Scalar, Test, walk
from engine.ir.tensor import Computed, Input, Opaque, Table, Tensor, Weight, in_order

_BINARY: Mapping[str, np.ufunc] = {"//": np.floor_divide, "%": np.mod, "min": np.minimum, "max": np.maximum}
_BLOCK = 1 << 24
"""Elements that a reduction expands to at a time."""


def interpret(
    outputs: Sequence[Tensor],
    inputs: Mapping[str, Array] | None = None,
    weights: Mapping[str, Array] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> list[Array]:
    """Computes `outputs`, given inputs by name, weights by digest and the symbols' sizes."""
    order = in_order(outputs)
    readers = Counter([*outputs, *(source for tensor in order for source in tensor.sources)])
    arrays: dict[Tensor, Array] = {}
    for tensor in order:
        match tensor:
            case Input():
                arrays[tensor] = (inputs or {})[tensor.name]
            case Weight():
                arrays[tensor] = (weights or {})[tensor.digest]
            case Table():
                arrays[tensor] = tensor.array
            case Opaque():
                arrays[tensor] = tensor.evaluate(sizes or {}, *[arrays[operand] for operand in tensor.operands])
            case Computed():
                arrays[tensor] = _compute(tensor, arrays, sizes or {})
        for source in tensor.sources:
            readers[source] -= 1
            if not readers[source]:
                del arrays[source]
    return [arrays[tensor] for tensor in outputs]


def _compute(tensor: Computed, arrays: Mapping[Tensor, Array], sizes: Mapping[str, int]) -> Array:
    size = _Grid(arrays, sizes, {}).index
    result = np.empty([int(size(extent)) for extent in tensor.shape], tensor.dtype.numpy)
    if not result.size:
        return result
    body = tensor.body
    ranges = {axis: np.arange(n) for axis, n in zip(tensor.axes, result.shape) if isinstance(axis, Var)}
    shape = [len(values) for values in ranges.values()]
    with np.errstate(all="ignore"):
        if isinstance(body, Reduction):
            ranges |= {axis: np.arange(int(size(axis.extent))) for axis in body.axes}
            value = _reduce(body, arrays, sizes, ranges)
        else:
            value = _Grid(arrays, sizes, ranges).scalar(body)
        result.reshape(shape)[...] = value
    return result


def _reduce(
    node: Reduction, arrays: Mapping[Tensor, Array], sizes: Mapping[str, int], ranges: Mapping[Var, Array]
) -> Array:
    combine: Any = FUNCTIONS["add" if node.op == "dot" else node.op].numpy
    expanded = max(math.prod(len(v) for var, v in ranges.items() if var in x.leaves) for x in node.operands)
    longest = max(node.axes, key=lambda axis: len(ranges[axis]))
    if expanded > _BLOCK and len(ranges[longest]) > 1:
        halves = np.array_split(ranges[longest], 2)
        return np.asarray(combine(*[_reduce(node, arrays, sizes, {**ranges, longest: half}) for half in halves]))
    grid = _Grid(arrays, sizes, ranges)
    inner = tuple(len(ranges[axis]) for axis in node.axes)
    kept = len(ranges) - len(inner)
    values = [grid.scalar(argument) for argument in node.arguments]
    values = [value.reshape(value.shape or (1,) * len(ranges)) for value in values]
    values = [np.broadcast_to(value, value.shape[:kept] + inner) for value in values]
    wide = np.float64 if node.dtype.is_float else node.dtype.numpy
    if node.op != "dot":
        return np.asarray(combine.reduce(values[0], tuple(range(kept, len(ranges))), wide))
    labels = [[axis for axis, n in enumerate(value.shape) if n != 1] for value in values]
    a, b = (value.squeeze().astype(wide) for value in values)
    result = np.einsum(a, labels[0], b, labels[1], sorted({*labels[0], *labels[1]} & {*range(kept)}), optimize=True)
    return np.reshape(result, np.broadcast_shapes(*[value.shape[:kept] for value in values]))


class _Grid:
    """Evaluates expressions at every point of some ranges at once. Each variable has its own array axis."""

    def __init__(self, arrays: Mapping[Tensor, Array], sizes: Mapping[str, int], ranges: Mapping[Var, Array]) -> None:
        self._arrays = arrays
        self._sizes = sizes
        self._variables: dict[Atom, Array] = dict(zip(ranges, np.ix_(*ranges.values())))
        self._values: dict[Scalar, Array] = {}

    def index(self, x: Index) -> Array:
        products = (reduce(np.multiply, map(self._atom, monomial), np.array(factor)) for monomial, factor in terms(x))
        return np.asarray(sum(products))

    def _atom(self, atom: Atom) -> Array:
        match atom:
            case Symbol(name):
                return np.array(self._sizes[name])
            case Binary(op, left, right):
                return np.asarray(_BINARY[op](self.index(left), self.index(right)))
            case Loaded(value, extent, checked):
                loaded = self._values[value]
                clamped = np.asarray(np.clip(loaded, 0, self.index(extent) - 1))
                if checked and (clamped != loaded).any():
                    raise IndexOutOfRange(f"an index is out of range for an axis of size {self.index(extent)}")
                return clamped
        return self._variables[atom]

    def scalar(self, root: Scalar) -> Array:
        for node in walk(root):
            if node not in self._values:
                self._values[node] = self._evaluate(node)
        return self._values[root]

    def _evaluate(self, node: Scalar) -> Array:
        match node:
            case Const():
                return node.value
            case Position(index):
                return self.index(index)
            case Test(condition):
                return np.asarray(self.index(condition.slack) >= 0)
            case Apply(op, dtype, arguments):
                return call(op, dtype, [self._values[argument] for argument in arguments])
        assert isinstance(node, Load)
        array = self._arrays[node.tensor]
        wanted = [self.index(i) for i in node.index]
        clamped = tuple(np.clip(i, 0, size - 1) for i, size in zip(wanted, array.shape))
        value = np.asarray(array[clamped], node.dtype.numpy)
        for i, safe in zip(wanted, clamped):
            if (i != safe).any():
                value = np.where(i == safe, value, np.zeros((), value.dtype))
        return value
