"""Quantized products: the zero points leave the sum, so that it multiplies bytes as they are stored.

    sum((a - p) * (b - q)) = sum(a * b) - q * sum(a) - p * sum(b) + n * p * q

Afterwards one factor is a uint8 and the other, the weights, an int8, each cast to int32. That is the form which
processors have instructions for. On a CPU without them the first factor is an int16, since any can multiply those in
pairs.
"""

import math
from collections.abc import Set

from engine.dtypes import INT8, INT16, INT32, UINT8, DType
from engine.ir.index import Var, leaves
from engine.ir.program import Program
from engine.ir.rewrite import Rewriter, binding, definition
from engine.ir.scalar import Apply, Const, Load, Reduction, Scalar, all_of, const, loads, where
from engine.ir.tensor import Contract, Indices, Map, Reduce, Tensor, tabulate
from engine.passes.layout import window_copy
from engine.passes.nest import trips
from engine.passes.product import is_tiled
from engine.plan import Target


def multiply_bytes(program: Program, target: Target) -> Program:
    left_type = INT16 if target.family == "cpu" and "avx512_vnni" not in target.features else UINT8

    def rule(tensor: Tensor, _: Set[Tensor]) -> Tensor:
        if not (isinstance(tensor, Contract) and tensor.dtype is INT32 and isinstance(body := tensor.body, Reduction)):
            return tensor
        a, b = body.arguments
        if isinstance(a, Load) and a.tensor in program.constants:
            a, b = b, a
        left, right = _as_bytes(a, left_type, body), _as_bytes(b, INT8, body)
        if left is None or right is None or not is_tiled(tensor, program.constants):
            return tensor
        (a, p), (b, q) = left, right
        result = _products(tensor, body, a, b)[tensor.axes] + p * q * trips(body.axes)
        for factor, zero in ((a, q), (b, p)):
            if not (isinstance(zero, Const) and zero.value == 0):
                result -= zero * _sums(factor, tensor, body)
        return Map(tensor.shape, INT32, result)

    return program.rewrite(rule)


def _as_bytes(factor: Scalar, dtype: DType, body: Reduction) -> tuple[Scalar, Scalar] | None:
    """Codes of type `dtype` and their zero point, whose difference is `factor`. Padding holds the zero point."""
    if not isinstance(factor, Load) or factor.children:
        return None
    centred = factor.tensor
    match definition(centred[centred.axes]):
        case Apply("sub", _, (widened, zero)):
            pass
        case widened:
            zero = const(0, INT32)
    match definition(widened):
        case Apply("cast", _, (Load() as codes,)) if codes.dtype in (INT8, UINT8):
            shift = 0 if dtype in (codes.dtype, INT16) else 128 if dtype is UINT8 else -128
        case _:
            return None
    at = Rewriter(binding(centred.axes, factor.index))
    shifted_zero = at(zero + shift if shift else zero)
    if not shifted_zero.leaves.isdisjoint(body.axes):
        return None
    is_as_stored = codes.dtype is dtype
    stored = tabulate(centred.shape, lambda _: codes if is_as_stored else (codes.cast(INT32) + shift).cast(dtype))
    window = stored[factor.index]
    if isinstance(window, Load) and window.guards:
        if any(leaves(axis) <= zero.leaves for axis in centred.axes if axis != 0):
            return None

        def padded(index: Indices) -> Scalar:
            inside = Load(stored, index)
            return where(all_of(inside.guards), inside, (zero + shift).cast(dtype))

        window = window_copy(window, padded)
    elif is_as_stored:
        window = at(codes)
    return window.cast(INT32), shifted_zero


def _products(tensor: Tensor, body: Reduction, a: Scalar, b: Scalar) -> Tensor:
    """Bytes are multiplied in fours, so the channels are padded to that. The weights then read as 0 past their end."""
    channel, *taps = body.axes
    ends_there = any((channel, channel.extent) in zip(load.index, load.tensor.shape) for load in loads(b))
    if ends_there and loads(a) and isinstance(count := channel.extent, int) and count % 4:
        channel = Var(channel.name, 4 * math.ceil(count / 4))
        padded = Rewriter({body.axes[0]: channel})
        codes, b = padded(a.operands[0]), padded(b)
        assert isinstance(codes, Load)
        a = (window_copy(codes, codes.tensor.__getitem__) if codes.guards else codes).cast(INT32)
    return Contract(tensor.shape, INT32, Reduction("dot", (channel, *taps), (a, b)))


def _sums(factor: Scalar, tensor: Tensor, body: Reduction) -> Scalar:
    """The sum of one factor alone, which is stored once for the axes that it depends on."""
    index = tuple(axis if axis in factor.leaves else 0 for axis in tensor.axes)
    shape = tuple(1 if axis == 0 else size for axis, size in zip(index, tensor.shape))
    return Reduce(shape, INT32, Reduction("add", body.axes, (factor,)))[index]
