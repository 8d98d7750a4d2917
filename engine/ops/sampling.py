"""Operators that read an image at coordinates that come from data."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product as combinations
from typing import Any

from engine.ir.guards import holds, require
from engine.ir.index import Index, Size, flatten, maximum, product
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
from engine.ops.windows import sliding, sources

_UNROLLED_TAPS = 16
_FILTERS = {"nearest": None, "linear": LINEAR, "cubic": cubic(-0.75)}


def _sampled(
    x: Tensor,
    shape: Sequence[Size],
    kernel: Filter | None,
    locate: Callable[[Indices], tuple[Indices, Sequence[Scalar]]],
    extend: Callable[[Scalar, Size], Scalar] = lambda pixel, _: pixel,
) -> Tensor:
    """Interpolates `x` at the plane and coordinates that `locate` gives. Pixels that `extend` leaves outside are 0."""
    require(0 in shape or x.size != 0, f"X is {list(x.shape)}, which has no pixel to read")
    image = x.shape[2:]

    def read(plane: Indices, pixels: Sequence[Scalar]) -> Scalar:
        pixels = list(map(extend, pixels, image))
        value = x[plane + tuple(pixel.as_index(size, checked=False) for pixel, size in zip(pixels, image))]
        return where(all_of((pixel >= 0) & (pixel < size) for pixel, size in zip(pixels, image)), value, 0)

    def nearest(index: Indices) -> Scalar:
        plane, point = locate(index)
        return read(plane, [coordinate.call("rint") for coordinate in point])

    if kernel is None:
        return tabulate(shape, nearest)

    def term(index: Indices, taps: Sequence[Index]) -> Scalar:
        plane, point = locate(index)
        offsets = [tap + 1 - kernel.radius for tap in taps]
        value = read(plane, [coordinate.call("floor") + offset for coordinate, offset in zip(point, offsets)])
        for coordinate, offset in zip(point, offsets):
            distance = abs(coordinate - coordinate.call("floor") - offset).cast(value.dtype)
            value *= where(all_of([offset >= 0, offset <= 1]), kernel.inner(distance), kernel.outer(distance))
        return value

    window = [2 * kernel.radius] * len(image)
    if holds(product(window) > _UNROLLED_TAPS):
        return fold("add", shape, window, term)
    every_tap = list(combinations(*map(range, window)))
    return tabulate(shape, lambda index: reduce(Scalar.__add__, [term(index, taps) for taps in every_tap]))


@operator("GridSample", since=20)
def grid_sample(x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    require_min_rank("X", x, 3)
    rank = x.rank - 2
    require(grid.rank == x.rank, f"ranks differ: X is {list(x.shape)}, grid is {list(grid.shape)}")
    require_shape("grid", grid, (x.shape[0], *grid.shape[1:-1], rank))
    kernel = _FILTERS[require_choice("mode", mode, _FILTERS)]
    require_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))

    def locate(index: Indices) -> tuple[Indices, list[Scalar]]:
        ratios = [(grid[index[0], *index[2:], rank - 1 - axis] + 1) / 2 for axis in range(rank)]
        return index[:2], [r * (size - 1) if align_corners else r * size - 0.5 for r, size in zip(ratios, x.shape[2:])]

    def extend(pixel: Scalar, size: Size) -> Scalar:
        if padding_mode == "reflection":
            period = maximum(2 * size - 2, 1) if align_corners else 2 * size
            pixel -= (pixel / period).call("floor") * period
            pixel = pixel.call("min", (period if align_corners else period - 1) - pixel)
        return pixel if padding_mode == "zeros" else pixel.call("max", 0).call("min", size - 1)

    y = _sampled(as_real(x) if kernel else x, x.shape[:2] + grid.shape[1:-1], kernel, locate, extend)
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

    def field(index: Indices) -> Index:
        return index[1] // sharing * taps + flatten(index[2 : 2 + rank], kernel)

    def locate(index: Indices) -> tuple[Indices, list[Scalar]]:
        regular = sources(slides, index[-rank:], index[2 : 2 + rank])
        return index[:2], [offset[index[0], field(index) * rank + a, *index[-rank:]] + regular[a] for a in range(rank)]

    seen = _sampled(x, (batch, channels, *kernel, *places), LINEAR, locate)
    if mask is not None:
        seen *= mask.reindex(seen.shape, lambda index: (index[0], field(index), *index[-rank:]))
    pointwise = w.reshape((w.shape[0], w.shape[1] * taps, *[1] * rank))
    return conv(seen.reshape((batch, channels * taps, *places)), pointwise, bias, group=group)
