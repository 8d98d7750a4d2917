"""Operators that make a tensor from a few numbers."""

import math
from typing import Any

import numpy as np

from engine.dtypes import INT64, DType
from engine.ir.guards import holds, require
from engine.ir.index import Size
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, table, tabulate
from engine.ops.operands import one_element
from engine.ops.registry import Sizes, normal_axis, operator, require_supported_rank
from engine.ops.rules import replaced, require_shape, require_sizes, single
from engine.ops.slicing import count_steps


@operator("Constant")
def constant(*, value: Tensor) -> Tensor:
    """Reading a graph turns these nodes into constants, whichever attribute holds the value."""
    return value


@operator("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Tensor | None) -> Tensor:
    require_supported_rank(len(shape))
    require_sizes("shape", shape)
    fill = table(np.zeros((), np.float32)) if value is None else one_element("value", value)
    return fill.reindex(shape, lambda _: ())


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: DType | None, k: int) -> Tensor:
    require(x.rank == 2, f"input is {list(x.shape)}, and must have rank 2")
    dtype = dtype or x.dtype
    return tabulate(x.shape, lambda index: scalar(index[1] - index[0]).eq(k).cast(dtype.compute), dtype)


@operator("Range")
def range_(start: Sizes, limit: Sizes, delta: Sizes, *, result_type: DType) -> Tensor:
    first: Any = single("start", start)
    end, step = single("limit", limit), single("delta", delta)
    require(holds(step > 0) or holds(step < 0), f"delta must be above or below 0, and is {step}")
    if not result_type.is_float:
        return tabulate([count_steps(first, end, step)], lambda index: first + index[0] * step, result_type)
    count = (end - first) / step
    require(math.isfinite(count), f"from {first} to {end} in steps of {step} is not a finite range")
    dtype = result_type.compute
    return tabulate([max(math.ceil(count), 0)], lambda index: first + scalar(index[0], dtype) * step)


def _one_hot(indices: Tensor, depth: list[Size], values: Tensor, axis: int, *, wraps: bool) -> Tensor:
    axis = normal_axis(axis, indices.rank + 1)
    require_shape("values", values, [2])
    size = single("depth", depth)
    if isinstance(size, float):
        require(math.isfinite(size), f"depth is {size}")
        size = int(size)
    require_sizes("depth", [size])
    require(not isinstance(size, int) or size < 2**62, f"depth is {size}, which is over 2^62")

    def element(index: Indices) -> Scalar:
        hot = indices[replaced(index, axis)].cast(INT64)
        hot = where(hot < 0, hot + size, hot) if wraps else hot
        return where(hot.eq(index[axis]), values[1], values[0])

    return tabulate([*indices.shape[:axis], size, *indices.shape[axis:]], element, values.dtype)


@operator("OneHot")
def one_hot_of_positive(indices: Tensor, depth: Sizes, values: Tensor, *, axis: int) -> Tensor:
    return _one_hot(indices, depth, values, axis, wraps=False)


@operator("OneHot", since=11)
def one_hot(indices: Tensor, depth: Sizes, values: Tensor, *, axis: int) -> Tensor:
    return _one_hot(indices, depth, values, axis, wraps=True)
