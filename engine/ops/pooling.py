"""Pooling over a sliding window, or over the whole image."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from engine.ir.guards import estimate, holds
from engine.ir.index import Index, Size, ceil_div, flatten, maximum, minimum, product, within
from engine.ir.scalar import Scalar, all_of, scalar, where
from engine.ir.tensor import Indices, Tensor, fold, tabulate
from engine.ops.padding import padded_load
from engine.ops.reductions import greatest, is_extreme, mean, summed
from engine.ops.registry import operator
from engine.ops.rules import replaced, require_choice, require_min_rank, require_sizes
from engine.ops.windows import Slide, sliding, sources

_MUCH_OVERLAP = 25


def pool_window(x: Tensor, attributes: Mapping[str, Any]) -> list[Slide]:
    require_min_rank("X", x, 3)
    names = attributes.keys() & {"strides", "dilations", "pads", "auto_pad", "ceil_mode"}
    return sliding(x.shape[2:], attributes["kernel_shape"], **{name: attributes[name] for name in names})


def pooled(op: str, x: Tensor, slides: Sequence[Slide], element: Callable[[Indices, Indices], Scalar]) -> Tensor:
    """Folds `element(index, at)` over the indices `at` into `x` that each window covers."""
    shape = [*x.shape[:2], *[slide.count for slide in slides]]
    taps = list(map(_useful_taps, slides, x.shape[2:]))
    return fold(op, shape, taps, lambda index, inner: element(index, index[:2] + sources(slides, index[2:], inner)))


def _useful_taps(slide: Slide, size: Size) -> Size:
    """Some exporters write a global pool as a window far wider than the image."""
    reach = ceil_div(slide.before + size, slide.dilation)
    return slide.taps if holds(slide.taps <= reach) else reach


def _folded(op: str, x: Tensor, slides: Sequence[Slide], padding: float) -> Tensor:
    """Windows that overlap much are folded one axis at a time, which takes the sum of their sides, not the product."""
    if math.prod(estimate(slide.taps) / slide.stride for slide in slides if slide.count != 1) < _MUCH_OVERLAP:
        return pooled(op, x, slides, lambda _, at: padded_load(x, at, padding))
    for axis, slide in enumerate(slides, 2):
        x = _folded_along(op, x, axis, slide, padding)
    return x


def _folded_along(op: str, x: Tensor, axis: int, slide: Slide, padding: float) -> Tensor:
    def element(index: Indices, tap: Indices) -> Scalar:
        return padded_load(x, replaced(index, axis, slide.source(index[axis], tap[0])), padding)

    return fold(op, replaced(x.shape, axis, slide.count), [_useful_taps(slide, x.shape[axis])], element)


@operator("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, outputs: int, **window: Any) -> list[Tensor]:
    slides = pool_window(x, window)
    y = _folded("max", x, slides, x.dtype.limits[0])
    if outputs == 1:
        return [y]

    def candidate(index: Indices, at: Indices) -> Scalar:
        inside = all_of(truth for i, size in zip(at, x.shape) for truth in within(i, size))
        return where(inside & is_extreme(x[at], y[index]), scalar(flatten(at, x.shape)), x.size)

    positions = pooled("min", x, slides, candidate)
    require_choice("storage_order", storage_order, (0, 1))
    return [y, _column_major(positions, x.shape[2:]) if storage_order else positions]


def _column_major(positions: Tensor, image: Sequence[Size]) -> Tensor:
    """Renumbers row-major positions so that within each image the first axis moves fastest."""
    rest, inside = positions, positions * 0
    for size in reversed(image):
        rest, inside = rest / size, inside * size + rest.call("rem", size)
    return rest * product(image) + inside


def _taps_between(slide: Slide, place: Index, low: Size, high: Size) -> Index:
    start = slide.source(place, 0)
    first, end = (ceil_div(limit - start, slide.dilation) for limit in (low, high))
    return maximum(minimum(end, slide.taps) - maximum(first, 0), 0)


def window_mean(x: Tensor, slides: Sequence[Slide], *, count_padding: bool) -> Tensor:
    sums = _folded("add", x, slides, 0)

    def count(places: Indices) -> Scalar:
        result = scalar(1, sums.dtype)
        for slide, place, size in zip(slides, places, x.shape[2:]):
            low, high = (-slide.before, size + slide.after) if count_padding else (0, size)
            result = result * _taps_between(slide, place, low, high)
        return result

    return sums / tabulate(sums.shape[2:], count)


@operator("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int, **window: Any) -> Tensor:
    return window_mean(x, pool_window(x, window), count_padding=bool(count_include_pad))


def _p_norm(x: Tensor, p: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    require_sizes("p", [p], 1)
    sums = add_up(abs(x).call("pow", p))
    return sums.call("sqrt") if p == 2 else sums.call("pow", 1 / p)


@operator("LpPool")
def lp_pool(x: Tensor, *, p: int, **window: Any) -> Tensor:
    return _p_norm(x, p, lambda powers: _folded("add", powers, pool_window(x, window), 0))


def _image_axes(x: Tensor) -> range:
    require_min_rank("X", x, 2)
    return range(2, x.rank)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, _image_axes(x))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return greatest(x, _image_axes(x))


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return _p_norm(x, p, lambda powers: summed(powers, _image_axes(x)))
