"""Resize and Upsample, in one pass for each axis that changes."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from engine.ir.guards import holds, require
from engine.ir.index import Size, divide
from engine.ir.scalar import Scalar, where
from engine.ir.tensor import Indices, Tensor, tabulate
from engine.ops.interpolation import LINEAR, NEAREST_MODES, Grid, antialiased, cubic, interpolated, nearest
from engine.ops.operands import as_real
from engine.ops.registry import Floats, Sizes, normal_axes, operator
from engine.ops.rules import require_choice, require_sizes

Ratio = tuple[Size, Size]
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_LARGEST = 2**31
_WHOLE = (Fraction(0), Fraction(1))


@operator("Upsample")
@operator("Resize")
def upsample(x: Tensor, scales: Floats, *, mode: str) -> Tensor:
    require_choice("mode", mode, ("nearest", "linear"))
    y = x if mode == "nearest" else as_real(x)
    for axis, (count, scale) in enumerate(_from_scales(x.shape, scales)):
        grid = _grid("asymmetric", axis, x.shape[axis], count, scale)
        if mode == "nearest":
            y = nearest(y, grid, "floor" if scales[axis] >= 1 else "ceil")
        elif scale != (1, 1):
            y = interpolated(y, grid, LINEAR, exclude_outside=False)
    return _rounded_like(y, x)


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Floats | None,
    scales: Floats | None,
    sizes: Sizes | None,
    *,
    antialias: int = 0,
    axes: list[int] | None,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str,
    nearest_mode: str,
) -> Tensor:
    transform = require_choice("coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS)
    require_choice("nearest_mode", nearest_mode, NEAREST_MODES)
    kernel = cubic(cubic_coeff_a) if require_choice("mode", mode, ("nearest", "linear", "cubic")) == "cubic" else LINEAR
    axes = normal_axes(axes or range(x.rank), x.rank)
    require(bool(scales) != bool(sizes), "needs either scales or sizes")
    old = [x.shape[axis] for axis in axes]
    targets = _from_sizes(old, sizes, keep_aspect_ratio_policy) if sizes else _from_scales(old, scales or [])
    crops = transform == "tf_crop_and_resize"
    regions = _regions(roi or [], len(axes)) if crops else [_WHOLE] * len(axes)

    y = x if mode == "nearest" else as_real(x)
    grids = []
    for axis, size, (count, scale), region in zip(axes, old, targets, regions):
        if scale == (1, 1) and region == _WHOLE:
            continue
        grids.append(grid := _crop(axis, size, count, *region) if crops else _grid(transform, axis, size, count, scale))
        if mode == "nearest" or count == 0:
            y = nearest(y, grid, nearest_mode)
        elif antialias and holds(scale[0] < scale[1]):
            y = antialiased(y, grid, kernel, scale, exclude_outside=bool(exclude_outside))
        else:
            y = interpolated(y, grid, kernel, exclude_outside=bool(exclude_outside))
    return _rounded_like(_extrapolated(as_real(y), x, grids, extrapolation_value) if crops else y, x)


def _rounded_like(y: Tensor, x: Tensor) -> Tensor:
    return y.call("rint").cast(x.dtype) if y.dtype.is_float and not x.dtype.is_float else y


def _simplest(value: float) -> Fraction:
    """The fraction that a float32 stands for, such as 7/10 for 0.699999988."""
    simple = Fraction(value).limit_denominator(2**10)
    return simple if np.float32(simple) == np.float32(value) else Fraction(value).limit_denominator(2**24)


def _ratio(a: Size, b: Size) -> Ratio:
    """`a / b`, without the common factors that are evident."""
    if a == 0 or b == 0:
        return (1, 1) if a == b else (0, 1)
    if isinstance(a, int) and isinstance(b, int):
        return Fraction(a, b).as_integer_ratio()
    (up, up_rest), (down, down_rest) = divide(a, b), divide(b, a)
    return (up, 1) if up_rest == 0 else (1, down) if down_rest == 0 else (a, b)


def _from_scales(old: Sequence[Size], scales: Sequence[float]) -> list[tuple[Size, Ratio]]:
    """Each axis's new size and its scale."""
    require(len(scales) == len(old), f"needs one scale for each of {len(old)} axes, and has {len(scales)}")
    require(all(0 < scale < _LARGEST for scale in scales), f"scales must be above 0 and below 2^31: {scales}")
    ratios = [_simplest(scale).as_integer_ratio() for scale in scales]
    return [(size * up // down, (up, down)) for size, (up, down) in zip(old, ratios)]


def _from_sizes(old: Sequence[Size], sizes: Sequence[Size], policy: str) -> list[tuple[Size, Ratio]]:
    require(len(sizes) == len(old), f"needs one size for each of {len(old)} axes, and has {len(sizes)}")
    require_sizes("sizes", sizes)
    for size, count in zip(old, sizes):
        require(size != 0 or count == 0, f"can't resize an empty axis to {count}")
        require(not isinstance(count, int) or count < _LARGEST, f"sizes must be below 2^31: {sizes}")
    ratios = list(map(_ratio, sizes, old))
    if require_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller")) == "stretch":
        return list(zip(sizes, ratios))
    up, down = ratios[0]
    for a, b in ratios[1:]:
        if not holds(up * b <= a * down if policy == "not_larger" else up * b >= a * down):
            up, down = a, b
    return [((2 * size * up + down) // (2 * down), (up, down)) for size in old]


def _grid(transform: str, axis: int, size: Size, count: Size, scale: Ratio) -> Grid:
    up, down = scale
    if count == 0 or (transform in ("align_corners", "pytorch_half_pixel") and not holds(count > 1)):
        return Grid(axis, count, 0, 0, 1)
    match transform:
        case "align_corners":
            step, unit = _ratio(size - 1, count - 1)
            return Grid(axis, count, step, 0, unit)
        case "asymmetric":
            return Grid(axis, count, down, 0, up)
        case "tf_half_pixel_for_nn":
            return Grid(axis, count, 2 * down, down, 2 * up)
        case "half_pixel_symmetric":
            return Grid(axis, count, 2 * down, (1 - count) * down + (size - 1) * up, 2 * up)
    return Grid(axis, count, 2 * down, down - up, 2 * up)


def _regions(roi: Sequence[float], rank: int) -> list[tuple[Fraction, Fraction]]:
    require(len(roi) == 2 * rank, f"roi needs a start and an end for each of {rank} axes, and has {len(roi)} values")
    require(all(abs(bound) < 2**10 for bound in roi), f"roi must lie between -1024 and 1024: {roi}")
    bounds = [Fraction(bound).limit_denominator(2**12) for bound in roi]
    return list(zip(bounds, bounds[rank:]))


def _crop(axis: int, size: Size, count: Size, start: Fraction, end: Fraction) -> Grid:
    unit = math.lcm(start.denominator, end.denominator)
    first, last = (int(bound * unit) * (size - 1) for bound in (start, end))
    if not holds(count > 1):
        return Grid(axis, count, 0, first + last, 2 * unit)
    return Grid(axis, count, last - first, first * (count - 1), unit * (count - 1))


def _extrapolated(y: Tensor, x: Tensor, grids: Sequence[Grid], fill: float) -> Tensor:
    def element(index: Indices) -> Scalar:
        value = y[index]
        for grid in grids:
            at = grid.numerator(index)
            value = where(at >= 0, where(at <= (x.shape[grid.axis] - 1) * grid.unit, value, fill), fill)
        return value

    return tabulate(y.shape, element)
