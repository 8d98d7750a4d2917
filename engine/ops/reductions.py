"""Reductions over axes, and the positions of extremes."""

import math
from collections.abc import Callable, Sequence

from engine.dtypes import INT32, INT64
from engine.ir.guards import holds, require
from engine.ir.index import product
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, fold
from engine.ops.operands import as_real
from engine.ops.registry import Ints, normal_axes, normal_axis, operator
from engine.ops.rules import replaced
from engine.ops.shapes import squeeze, unsqueeze

Reducer = Callable[[Tensor, Sequence[int]], Tensor]
"""Reduces some axes to size 1."""


def _reduction(name: str) -> Callable[[Reducer], Reducer]:
    """Registers a reducer as an operator with ONNX's rules for `axes` and `keepdims`."""

    def register(reducer: Reducer) -> Reducer:
        @operator(name)
        def reduce(x: Tensor, axes: Ints | None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
            axes = normal_axes(axes or range(0 if noop_with_empty_axes else x.rank), x.rank)
            result = reducer(x, axes)
            result = result if x.dtype.is_float else result.cast(x.dtype)
            return result if keepdims else squeeze(result, axes)

        return reducer

    return register


@_reduction("ReduceSum")
def summed(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("add", axes)


@_reduction("ReduceProd")
def multiplied(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("mul", axes)


@_reduction("ReduceMax")
def greatest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("max", axes)


@_reduction("ReduceMin")
def least(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("min", axes)


@_reduction("ReduceMean")
def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.dtype.is_integer and x.dtype.itemsize < 8:
        x = x.cast(INT64)  # the mean fits the type where the sum may not
    return summed(x, axes) / product(x.shape[axis] for axis in axes)


@_reduction("ReduceSumSquare")
def sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return summed(x * x, axes)


@_reduction("ReduceL1")
def l1_norm(x: Tensor, axes: Sequence[int]) -> Tensor:
    return summed(abs(x), axes)


@_reduction("ReduceL2")
def l2_norm(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sum_of_squares(as_real(x), axes).call("sqrt")


@_reduction("ReduceLogSum")
def log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return summed(as_real(x), axes).call("log")


@_reduction("ReduceLogSumExp")
def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = as_real(x)
    peak = greatest(x, axes)
    shift = (abs(peak) < math.inf).where(peak, 0)
    return log_sum((x - shift).call("exp"), axes) + shift


def is_extreme(value: Scalar, extreme: Scalar) -> Scalar:
    """Whether a value is the one that max or min chose, which is NaN if there is one."""
    return value.eq(extreme) | value.ne(value) if value.dtype.is_float else value.eq(extreme)


def arg_extreme(op: str, x: Tensor, axis: int, *, keepdims: bool = True, last: bool = False) -> Tensor:
    """The first or last position of the `op`, max or min, along an axis."""
    axis = normal_axis(axis, x.rank)
    size = x.shape[axis]
    require(size > 0, f"axis {axis} of {list(x.shape)} is empty")
    extreme = x.reduce(op, [axis], keepdims=False)
    counter = INT32 if holds(size < 1 << 31) else INT64

    def candidate(index: Indices, inner: Indices) -> Scalar:
        value = x[index[:axis] + inner + index[axis:]]
        return where(is_extreme(value, extreme[index]), scalar(inner[0], counter), 0 if last else size - 1)

    positions = fold("max" if last else "min", replaced(x.shape, axis), [size], candidate).cast(INT64)
    return unsqueeze(positions, [axis]) if keepdims else positions


@operator("ArgMax")
def arg_max(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return arg_extreme("max", x, axis, keepdims=bool(keepdims), last=bool(select_last_index))


@operator("ArgMin")
def arg_min(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return arg_extreme("min", x, axis, keepdims=bool(keepdims), last=bool(select_last_index))
