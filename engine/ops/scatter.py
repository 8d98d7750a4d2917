"""Operators that write elements at positions that come from data. Of several writes to one place, the last stands."""

from typing import Any

from engine.dtypes import BOOL, INT64
from engine.ir.algorithms import Scatter
from engine.ir.guards import pin, require, same
from engine.ir.index import Size, ceil_div, flatten, product
from engine.ir.scalar import Operand, Scalar, all_of, scalar, where
from engine.ir.tensor import Indices, Tensor, fold, tabulate
from engine.ops.gather import position
from engine.ops.registry import Moved, Sizes, normal_axis, operator
from engine.ops.rules import (
    divided,
    replaced,
    require_choice,
    require_min_rank,
    require_rank,
    require_shape,
    require_sizes,
)
from engine.ops.windows import per_axis, sliding

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
_ON_BOOLEANS = {"add": "max", "mul": "min"}


def scatter(reduction: str, data: Tensor, targets: Tensor, updates: Tensor, width: Size = 1, parts: Size = 1) -> Tensor:
    """Combines rows of `width` updates into the rows of the data that `targets` number."""
    require_choice("reduction", reduction, _REDUCTIONS)
    if updates.size == 0:
        return data
    require(data.size != 0, f"has updates of shape {list(updates.shape)} for empty data, {list(data.shape)}")

    def combined(op: str, into: Tensor, values: Tensor) -> Tensor:
        return Scatter(data.shape, into.dtype, (into, targets, values), op, width, parts)

    if reduction == "none":
        return combined("set", data, updates)
    dtype = data.dtype.compute
    if reduction != "mean":
        op = _ON_BOOLEANS.get(reduction, reduction) if dtype is BOOL else reduction
        return combined(op, data.cast(dtype), updates.cast(dtype))
    require(dtype is not BOOL, "can't take the mean of booleans")
    wide = dtype if dtype.is_float or dtype.itemsize == 8 else INT64
    sums = combined("add", data.cast(wide), updates.cast(wide))
    counts = combined("add", *[tabulate(x.shape, lambda _: 1, wide) for x in (data, updates)])
    mean = sums / counts
    return (mean if wide.is_float else (sums.call("rem", counts) < 0).where(mean - 1, mean)).cast(dtype)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    axis = normal_axis(axis, data.rank)
    message = f"indices must fit within data on every axis but {axis}: {list(indices.shape)} and {list(data.shape)}"
    require(indices.rank == data.rank, message)
    for size, limit in zip(replaced(indices.shape, axis, 0), data.shape):
        require(size <= limit, message)
    require_shape("updates", updates, indices.shape)

    def target(index: Indices) -> Operand:
        return flatten(replaced(index, axis, position(indices[index], data.shape[axis])), data.shape)

    shared = next((a for a in range(axis) if indices.shape[a] != data.shape[a]), axis)
    targets = tabulate(indices.shape, target, INT64)
    return scatter(reduction, data, targets, updates, parts=product(data.shape[:shared]))


@operator("ScatterND")
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    require(indices.rank > 0, "indices must have rank 1 or more")
    depth = pin(indices.shape[-1])
    require(depth <= data.rank, f"indices is {list(indices.shape)}, and addresses more axes than data's {data.rank}")
    rows, row = data.shape[:depth], data.shape[depth:]
    require_shape("updates", updates, indices.shape[:-1] + row)

    def target(index: Indices) -> Operand:
        return flatten([position(indices[(*index, axis)], size) for axis, size in enumerate(rows)], rows)

    return scatter(reduction, data, tabulate(indices.shape[:-1], target, INT64), updates, product(row))


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Sizes | None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None,
    pads: list[int] | None,
) -> Tensor:
    require_shape("I", indices, x.shape)
    require_min_rank("X", x, 3)
    spatial = x.rank - 2
    kernel_shape, strides = per_axis("kernel_shape", kernel_shape, spatial, 1), per_axis("strides", strides, spatial, 1)
    pads = per_axis("pads", pads, 2 * spatial, 0)
    windows = zip(x.shape[2:], kernel_shape, strides, pads, pads[spatial:])
    unpooled = [(size - 1) * stride + kernel - before - after for size, kernel, stride, before, after in windows]
    shape = [*x.shape[:2], *unpooled] if output_shape is None else output_shape
    require(len(shape) == x.rank, f"output_shape is {shape}, and must have {x.rank} sizes")
    require_sizes("the output's sizes", shape)
    targets = tabulate(x.shape, lambda index: indices[index].as_index(product(shape), checked=True), INT64)
    return scatter("none", tabulate(shape, lambda _: 0, x.dtype), targets, x)


@operator("TensorScatter")
def tensor_scatter(cache: Moved, update: Moved, write_indices: Tensor | None, *, axis: int, mode: str) -> Tensor:
    """Each element of the result knows where it comes from, so this is a selection and no scatter."""
    require_choice("mode", mode, ("linear", "circular"))
    axis = normal_axis(axis, cache.rank)
    require(axis > 0, "axis can't be 0, which is the batch")
    require(update.rank == cache.rank, f"update is {list(update.shape)}, and the cache {list(cache.shape)}")
    room, length = cache.shape[axis], update.shape[axis]
    require_shape("update", update, replaced(cache.shape, axis, length))
    require(length <= room, f"update has {length} positions, and the cache only {room}")
    require_shape("write_indices", write_indices, cache.shape[:1])
    if same(length, 0):
        return cache

    def element(index: Indices) -> Scalar:
        start = scalar(0) if write_indices is None else write_indices[index[0]]
        if mode == "linear":
            offset = scalar(index[axis] - start.as_index(room - length + 1, checked=True))
        else:
            offset = (index[axis] - start.call("rem", room) + room).call("rem", room)
        written = update[replaced(index, axis, offset.as_index(length, checked=False))]
        return where((offset >= 0) & (offset < length), written, cache[index])

    return tabulate(cache.shape, element, cache.dtype)


@operator("Col2Im")
def columns_to_image(x: Tensor, image_shape: Sizes, block_shape: Sizes, **window: Any) -> Tensor:
    """Each pixel sums the taps that reach it, so this is no scatter either."""
    require_rank("input", x, 3)
    require_sizes("image_shape", image_shape)
    slides = sliding(image_shape, block_shape, **window)
    counts, taps = [slide.count for slide in slides], product(block_shape)
    channels = divided("the input's second size", x.shape[1], taps)
    require_shape("input", x, (*x.shape[:2], product(counts)))
    blocks = x.reshape((x.shape[0], channels, *block_shape, *counts))

    # Without dilation only every stride-th tap can reach a pixel.
    skips = [slide.stride if slide.dilation == 1 else 1 for slide in slides]

    def share(index: Indices, inner: Indices) -> Scalar:
        tap = [k * skip + (i + slide.before) % skip for i, k, skip, slide in zip(index[2:], inner, skips, slides)]
        spans = [(i - slide.source(0, k), slide.stride) for i, k, slide in zip(index[2:], tap, slides)]
        value = blocks[*index[:2], *tap, *[span // stride for span, stride in spans]]
        return where(all_of(span % stride < 1 for span, stride in spans), value, 0)

    op = "max" if x.dtype is BOOL else "add"
    return fold(op, (x.shape[0], channels, *image_shape), list(map(ceil_div, block_shape, skips)), share)
