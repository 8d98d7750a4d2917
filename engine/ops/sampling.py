"""Operators that read an image at coordinates that come from data."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product as combinations
from typing import Any

from engine.dtypes import INT64
from engine.ir.guards import holds, require
from engine.ir.index import Index, Size, maximum, product
from engine.ir.scalar import Scalar, all_of, scalar, where
from engine.ir.tensor import Indices, Tensor, fold, tabulate
from engine.ops.convolution import conv
from engine.ops.interpolation import LINEAR, Filter, cubic
from engine.ops.operands import as_real
from engine.ops.registry import Sizes, operator
from engine.ops.rules import (
    divided,
    require_choice,
    require_min_rank,
    require_shape,
    require_sizes,
    same_shape,
)
from engine.ops.windows import sliding

_UNROLLED_TAPS = 16
_FILTERS = {"nearest": None, "linear": LINEAR, "cubic": cubic(-0.75)}


def _sampled(
    x: Tensor,
    points: Sequence[Tensor],
    kernel: Filter | None,
    extend: Callable[[Scalar, Size], Scalar] = lambda pixel, _: pixel,
) -> Tensor:
    """Interpolates `x` at some points, given as one tensor of [batch, group of channels, ...] for each coordinate.

    Pixels that `extend` leaves outside are 0. Positions and weights are tensors, so a group's channels share them.
    """
    image, field = x.shape[2:], points[0].shape
    shape, planes = x.shape[:2] + field[2:], x.reshape((*x.shape[:2], product(image)))
    require(0 in shape or x.size != 0, f"X is {list(x.shape)}, which has no pixel to read")
    radius, sharing = kernel.radius if kernel else 1, maximum(x.shape[1] // field[1], 1)

    def position(at: Indices, taps: Sequence[Index]) -> Scalar:
        flat, inside = scalar(0), scalar(True)
        for point, tap, size in zip(points, taps, image):
            pixel = extend(point[at].call("floor" if kernel else "rint") + (tap + 1 - radius), size)
            flat, inside = flat * size + pixel.cast(INT64), inside & (pixel >= 0) & (pixel < size)
        return where(inside, flat, -1)

    def weight(at: Indices, taps: Sequence[Index]) -> Scalar:
        value = scalar(1, x.dtype.compute)
        if kernel is None:
            return value
        for point, tap in zip(points, taps):
            distance = abs(point[at] - point[at].call("floor") - (tap + 1 - radius)).cast(value.dtype)
            value *= where(all_of([tap >= radius - 1, tap <= radius]), kernel.inner(distance), kernel.outer(distance))
        return value

    def term(index: Indices, positions: Tensor, weights: Tensor, taps: Indices = ()) -> Scalar:
        at = (index[0], index[1] // sharing, *index[2:], *taps)
        value = planes[*index[:2], positions[at].as_index(product(image), checked=False)]
        return where(positions[at] >= 0, value * weights[at] if kernel else value, 0)

    window = (2 * radius if kernel else 1,) * len(image)
    if holds(product(window) > _UNROLLED_TAPS):
        positions = tabulate(field + window, lambda i: position(i[: len(field)], i[len(field) :]))
        weights = tabulate(field + window, lambda i: weight(i[: len(field)], i[len(field) :]))
        return fold("add", shape, window, lambda index, taps: term(index, positions, weights, taps))
    by_tap = [
        (tabulate(field, partial(position, taps=taps)), tabulate(field, partial(weight, taps=taps)))
        for taps in combinations(*map(range, window))
    ]
    return tabulate(shape, lambda index: reduce(Scalar.__add__, [term(index, *tables) for tables in by_tap]))


@operator("GridSample", since=20)
def grid_sample(x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    require_min_rank("X", x, 3)
    rank = x.rank - 2
    require(grid.rank == x.rank, f"ranks differ: X is {list(x.shape)}, grid is {list(grid.shape)}")
    require_shape("grid", grid, (x.shape[0], *grid.shape[1:-1], rank))
    kernel = _FILTERS[require_choice("mode", mode, _FILTERS)]
    require_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))

    def coordinate(axis: int) -> Tensor:
        given = grid.reindex((x.shape[0], 1, *grid.shape[1:-1]), lambda i: (i[0], *i[2:], rank - 1 - axis))
        ratio, size = (given + 1) / 2, x.shape[2 + axis]
        return ratio * (size - 1) if align_corners else ratio * size - 0.5

    def extend(pixel: Scalar, size: Size) -> Scalar:
        if padding_mode == "reflection":
            period = maximum(2 * size - 2, 1) if align_corners else 2 * size
            pixel -= (pixel / period).call("floor") * period
            pixel = pixel.call("min", (period if align_corners else period - 1) - pixel)
        return pixel if padding_mode == "zeros" else pixel.call("max", 0).call("min", size - 1)

    y = _sampled(as_real(x) if kernel else x, list(map(coordinate, range(rank))), kernel, extend)
    return y.cast(x.dtype.compute)


@operator("GridSample")
def grid_sample_2d(x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    mode = require_choice("mode", mode, ("nearest", "bilinear", "bicubic")).removeprefix("bi")
    return grid_sample(x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Sizes, *, align_corners: int) -> Tensor:
    require(len(size) in (4, 5), f"size must have 4 or 5 values, and is {size}")
    require_sizes("size", size)
    image = size[2:]
    require_shape("theta", theta, (size[0], len(image), len(image) + 1))

    def element(index: Indices) -> Scalar:
        n, *pixel, row = index
        value = theta[n, row, len(image)]
        for column, (i, count) in enumerate(zip(reversed(pixel), reversed(image))):
            twice, span = (2 * i, maximum(count - 1, 1)) if align_corners else (2 * i + 1, count)
            value += theta[n, row, column] * (scalar(twice, value.dtype) / span - 1)
        return value

    return tabulate((size[0], *image, len(image)), element)


@operator("DeformConv")
def deformable_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    group: int,
    kernel_shape: list[int] | None,
    offset_group: int,
    **window: Any,
) -> Tensor:
    """Samples what each tap sees, and then convolves with the taps as channels."""
    require_min_rank("X", x, 3)
    require(w.rank == x.rank, f"ranks differ: X is {list(x.shape)}, W is {list(w.shape)}")
    (batch, channels, *image), kernel = x.shape, w.shape[2:]
    require(not kernel_shape or same_shape(kernel, kernel_shape), f"kernel_shape is {kernel_shape}, W {list(w.shape)}")
    require_shape("W", w, (w.shape[0], divided("the count of channels", channels, group), *kernel))
    sharing = maximum(divided("the count of channels", channels, offset_group), 1)
    slides = sliding(image, kernel, **window)
    rank, places, taps = len(image), [slide.count for slide in slides], product(kernel)
    require_shape("offset", offset, (batch, offset_group * taps * rank, *places))
    require_shape("mask", mask, (batch, offset_group * taps, *places))

    shifts = offset.reshape((batch, offset_group, *kernel, rank, *places))

    def coordinate(axis: int) -> Tensor:
        return tabulate(
            (batch, offset_group, *kernel, *places),
            lambda i: shifts[*i[:-rank], axis, *i[-rank:]] + slides[axis].source(i[axis - rank], i[2 + axis]),
        )

    seen = _sampled(x, list(map(coordinate, range(rank))), LINEAR)
    if mask is not None:
        scales = mask.reshape((batch, offset_group, *kernel, *places))
        seen *= scales.reindex(seen.shape, lambda i: (i[0], i[1] // sharing, *i[2:]))
    pointwise = w.reshape((w.shape[0], w.shape[1] * taps, *[1] * rank))
    return conv(seen.reshape((batch, channels * taps, *places)), pointwise, bias, group=group)
