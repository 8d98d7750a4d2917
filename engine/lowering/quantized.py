"""Quantized tensors. Movement keeps the codes, and any other node becomes dequantize, operator, quantize."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from engine.dtypes import FLOAT32, FLOAT64, DType
from engine.errors import InvalidGraph
from engine.graph.model import Literal, Node, Quantization
from engine.ir.guards import require, same
from engine.ir.known import KnownValues
from engine.ir.scalar import loads
from engine.ir.tensor import Computed, Tensor, in_order, table
from engine.lowering.node import lower_node
from engine.lowering.products import Codes, Products
from engine.ops.quantized import quantize_linear
from engine.ops.registry import normal_axis
from engine.ops.schema import Schema, schema_of


@dataclass(frozen=True)
class Quantized:
    codes: Tensor
    quantization: Quantization


Value: TypeAlias = Tensor | Quantized
Operand: TypeAlias = Value | Literal | None

_FILL = "constant_value"
_FILLING = {"Pad", "CenterCropPad", "fusewire.SpaceToBatch"}
"""Movement that also writes elements of its own, which are real values."""


def stored(value: Value) -> Tensor:
    return value.codes if isinstance(value, Quantized) else value


def labelled(codes: Tensor, quantization: Quantization | None) -> Value:
    return Quantized(codes, _fitted(quantization, codes)) if quantization else codes


def quantize(real: Tensor, quantization: Quantization, precision: DType = FLOAT32) -> Quantized:
    quantization = _fitted(quantization, real)
    scale, zero_point = _parameters(quantization)
    axis, dtype = quantization.axis or 0, quantization.dtype
    codes = quantize_linear(real, scale, zero_point, axis=axis, output_dtype=dtype, precision=precision)
    return Quantized(codes, quantization)


def _fitted(quantization: Quantization, tensor: Tensor) -> Quantization:
    if quantization.axis is None:
        return quantization
    axis, count = normal_axis(quantization.axis, tensor.rank), len(quantization.scale)
    require(same(tensor.shape[axis], count), f"there are {count} scales for axis {axis} of {list(tensor.shape)}")
    return replace(quantization, axis=axis)


def _parameters(quantization: Quantization) -> tuple[Tensor, Tensor | None]:
    zero_point = np.array(quantization.zero_point, quantization.dtype.numpy)
    return table(np.array(quantization.scale, np.float32)), table(zero_point) if any(quantization.zero_point) else None


def _codes_of(value: Quantized) -> Codes:
    return Codes(value.codes, *_parameters(value.quantization), value.quantization.axis)


def moved_positions(schema: Schema, count: int) -> list[int]:
    return [position for position in range(count) if (formal := schema.input(position)) and formal.moved]


class NodeLowering:
    """Lowers the nodes of one graph, whose operands and results may be quantized."""

    def __init__(self, known: KnownValues) -> None:
        self._known = known
        self._products = Products()

    def __call__(self, node: Node, operands: Sequence[Operand]) -> Sequence[Value]:
        schema = schema_of(node.op, node.opset)
        coded = [position for position, operand in enumerate(operands) if isinstance(operand, Quantized)]
        moved = moved_positions(schema, len(operands)) if coded else []
        for position in coded:
            if position not in moved and (formal := schema.input(position)) and FLOAT32 not in formal.dtypes:
                raise InvalidGraph(f"{formal.name} is quantized, and the operator takes no real values there")
        if not set(coded).isdisjoint(moved):
            return self._move(node, schema, operands, moved)
        results = self._products.lower(
            node, [self.real(x) if isinstance(x, Quantized) else x for x in operands], self._known
        )
        if node.quantization is None:
            return results
        dtypes = [result.dtype for result in results]
        require(any(dtype.is_float for dtype in dtypes), f"has a quantization, and yields {dtypes[0]}, not floats")
        return [quantize(result, node.quantization) if result.dtype.is_float else result for result in results]

    def real(self, value: Quantized) -> Tensor:
        return self._products.dequantize(_codes_of(value))

    def _move(self, node: Node, schema: Schema, operands: Sequence[Operand], moved: list[int]) -> list[Value]:
        quantization = _shared_quantization(schema, operands, moved)
        fills = node.op in _FILLING or not all(isinstance(operands[position], Quantized) for position in moved)
        # Real values are moved where some have to be quantized. This precision gives every code back as it was.
        precision = FLOAT32 if quantization.dtype.itemsize <= 2 else FLOAT64

        def plain(position: int, operand: Operand) -> Tensor | Literal | None:
            if not isinstance(operand, Quantized):
                return operand.cast(precision) if position in moved and isinstance(operand, Tensor) else operand
            if position not in moved:
                return self.real(operand)
            return _codes_of(operand).real(precision) if fills else operand.codes

        inputs = [plain(position, operand) for position, operand in enumerate(operands)]
        sources = {
            x: quantization.axis for x, y in zip(inputs, operands) if isinstance(x, Tensor) and isinstance(y, Quantized)
        }
        others = {x: None for x in inputs if isinstance(x, Tensor)}
        values: list[Value] = []
        for result in lower_node(node, inputs, self._known):
            kept = _followed(quantization, result, others | sources)
            if node.quantization and _fitted(node.quantization, result) != kept:
                raise InvalidGraph(
                    f"only moves data, so its result keeps {_shown(kept)}, not {_shown(node.quantization)}"
                )
            values.append(quantize(result, kept, precision) if fills else Quantized(result, kept))
        return values


def _shared_quantization(schema: Schema, operands: Sequence[Operand], moved: list[int]) -> Quantization:
    first = next(x.quantization for position in moved if isinstance(x := operands[position], Quantized))
    for position in moved:
        operand, formal = operands[position], schema.input(position)
        if isinstance(operand, Tensor) and formal and formal.name == _FILL:
            require(operand.dtype.is_float, f"{_FILL} is a real value, so it can't be {operand.dtype}")
        elif isinstance(operand, Tensor):
            raise InvalidGraph(f"quantizations differ: one input has {_shown(first)}, and input {position} has none")
        elif isinstance(operand, Quantized) and operand.quantization != first:
            other = _shown(operand.quantization)
            raise InvalidGraph(f"quantizations differ: one input has {_shown(first)}, and input {position} has {other}")
    return first


def _followed(quantization: Quantization, result: Tensor, operands: dict[Tensor, int | None]) -> Quantization:
    """The quantization after a movement. Its axis goes to the one whose index is passed, unchanged, to each operand."""
    if quantization.axis is None:
        return quantization
    count, axes = len(quantization.scale), dict(operands)
    crossed = InvalidGraph(f"moves data across axis {quantization.axis}, where each position has its own scale")
    for tensor in in_order([result], operands):
        if not isinstance(tensor, Computed):
            raise crossed
        indices = {load.index[axis] for load in loads(tensor.body) if (axis := axes.get(load.tensor)) is not None}
        places = [place for place, size in enumerate(tensor.shape) if size == count and indices == {tensor.axes[place]}]
        if indices and not places:
            raise crossed
        axes[tensor] = next(iter(places), None)
    if result.size == 0 and count in result.shape:  # it loads nothing
        axes[result] = min(
            (a for a, size in enumerate(result.shape) if size == count), key=lambda a: a != quantization.axis
        )
    if axes[result] is None:
        raise crossed
    return replace(quantization, axis=axes[result])


def _shown(quantization: Quantization) -> str:
    if quantization.axis is None:
        return f"{quantization.dtype} with scale {quantization.scale[0]} and zero point {quantization.zero_point[0]}"
    scales, zero_points = reprlib.repr(list(quantization.scale)), reprlib.repr(list(quantization.zero_point))
    return f"{quantization.dtype} with scales {scales} and zero points {zero_points} along axis {quantization.axis}"
