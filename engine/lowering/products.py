"""Products of dequantized operands, which are summed exactly on the codes and scaled afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.dtypes import FLOAT32, INT32, DType
from engine.graph.model import Literal, Node
from engine.ir.guards import holds, require
from engine.ir.index import Size, product
from engine.ir.known import KnownValues
from engine.ir.tensor import Tensor, table
from engine.lowering.node import lower_node
from engine.ops.operands import per_channel
from engine.ops.schema import schema_of

_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_MAX_DEPTH = (2**31 - 1) // 255**2
"""The most products of 8-bit codes whose sum is sure to fit int32."""


def along(parameter: Tensor, axis: int | None, rank: int) -> Tensor:
    """One scale or zero point, or one for each position along `axis`, ready to broadcast."""
    return parameter.reshape([] if axis is None else [parameter.size] + [1] * (rank - 1 - axis))


@dataclass(frozen=True)
class Codes:
    tensor: Tensor
    scale: Tensor
    zero_point: Tensor | None
    axis: int | None

    def centred(self, dtype: DType) -> Tensor:
        if self.zero_point is None:
            return self.tensor.cast(dtype)
        return self.tensor.cast(dtype) - along(self.zero_point, self.axis, self.tensor.rank).cast(dtype)

    def real(self, dtype: DType) -> Tensor:
        return self.centred(dtype) * along(self.scale, self.axis, self.tensor.rank).cast(dtype)


class Products:
    """Remembers which real tensors came from codes, by a declared quantization or by ONNX's DequantizeLinear."""

    def __init__(self) -> None:
        self._codes: dict[object, Codes] = {}

    def dequantize(self, codes: Codes) -> Tensor:
        real = codes.real(FLOAT32)
        self._codes[real] = codes
        return real

    def lower(self, node: Node, operands: Sequence[Tensor | Literal | None], known: KnownValues) -> list[Tensor]:
        factors = [self._codes.get(x) if isinstance(x, Tensor) else None for x in operands[:2]]
        if node.op in _PRODUCTS and len(factors) == 2 and factors[0] and factors[1]:
            return [_product(node, operands, factors[0], factors[1], known)]
        results = lower_node(node, operands, known)
        if node.op == "DequantizeLinear" and results[0].dtype is FLOAT32 and not node.attributes.get("block_size"):
            self._remember(results[0], node.attributes.get("axis", 1), *operands)
        return results

    def _remember(self, real: Tensor, axis: int, x: Any, scale: Any, zero_point: Any = None) -> None:
        if any(isinstance(operand, Literal) for operand in (x, scale, zero_point)):
            return
        if zero_point is None or zero_point.size == scale.size:
            self._codes[real] = Codes(x, scale.cast(FLOAT32), zero_point, None if scale.size == 1 else axis % x.rank)


def _product(node: Node, operands: Sequence[Any], x: Codes, w: Codes, known: KnownValues) -> Tensor:
    bias = operands[2] if len(operands) > 2 else None
    counted = isinstance(bias, Tensor) and bias.dtype is INT32  # in units of the product of the scales
    reals = [*operands[:2], bias.cast(FLOAT32), *operands[3:]] if counted and bias else operands
    (real,) = lower_node(node, reals, known)
    channel, depth = _geometry(node, w.tensor)
    separable = x.axis is None and w.axis in (None, channel)
    rule = "an int32 bias needs an input with one scale, and weights with one or with one for each output channel"
    require(separable or not counted, rule)
    narrow = all(codes.tensor.dtype.is_integer and codes.tensor.dtype.itemsize == 1 for codes in (x, w))
    exact = narrow and separable and holds(depth <= _MAX_DEPTH)
    if not exact and not counted:
        return real

    sums = _sums(node, x, w, INT32 if exact else FLOAT32)
    scale = x.scale.reshape([]) * (w.scale.reshape([]) if w.axis is None else _by_channel(node, w.scale, sums))
    alpha, beta = (float(node.attributes.get(name, 1)) for name in ("alpha", "beta"))
    if bias is None or beta == 0:
        return sums.cast(FLOAT32) * scale * alpha
    offset: Tensor = table(np.array(bias.value, np.float32)) if isinstance(bias, Literal) else bias
    offset = offset if node.op == "Gemm" else per_channel("B", offset, sums)
    if counted and alpha == beta == 1:
        return (sums + offset.cast(sums.dtype)).cast(FLOAT32) * scale
    return sums.cast(FLOAT32) * scale * alpha + (offset.cast(FLOAT32) * scale if counted else offset) * beta


def _sums(node: Node, x: Codes, w: Codes, dtype: DType) -> Tensor:
    """The node's operator on the centred codes, with no bias and no factor."""
    schema = schema_of(node.op, node.opset)
    attributes = {name: node.attributes.get(name, declared.default) for name, declared in schema.attributes.items()}
    attributes |= {name: 1.0 for name in ("alpha", "beta") if name in attributes}
    no_bias = [None] * (len(schema.inputs) - 2)
    sums = schema.operator.function(x.centred(dtype), w.centred(dtype), *no_bias, **attributes)
    assert isinstance(sums, Tensor)
    return sums


def _geometry(node: Node, w: Tensor) -> tuple[int | None, Size]:
    """The weights' axis of output channels, and the number of terms in each sum."""
    if node.op == "MatMul":
        return (w.rank - 1, w.shape[-2]) if w.rank > 1 else (None, w.shape[0])
    channel = 0 if node.op == "Conv" or node.attributes.get("transB") else 1
    return channel, product(size for axis, size in enumerate(w.shape) if axis != channel)


def _by_channel(node: Node, scale: Tensor, result: Tensor) -> Tensor:
    if not node.op.startswith("Conv"):
        return scale
    # The groups of a ConvTranspose share the weights' axis of output channels.
    return along(scale.reindex([result.shape[1]], lambda index: [index[0] % scale.shape[0]]), 1, result.rank)
