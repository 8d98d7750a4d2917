"""Resampling along one axis. Coordinates are exact fractions, so common scales give plain indices and fixed weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from engine.dtypes import DType
from engine.ir.index import Index, Size, ceil_div, clamp, within
from engine.ir.scalar import Const, Scalar, all_of, scalar, where
from engine.ir.tensor import Indices, Tensor, fold, tabulate
from engine.ops.rules import replaced

NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@dataclass(frozen=True)
class Grid:
    """`count` points along an axis, of which point `i` lies at `(i * step + start) / unit`."""

    axis: int
    count: Size
    step: Size
    start: Size
    unit: Size

    def numerator(self, index: Indices) -> Index:
        return index[self.axis] * self.step + self.start

    def read(self, x: Tensor, index: Indices, position: Index) -> Scalar:
        """The element at `position` along the axis, whose ends repeat."""
        return x[replaced(index, self.axis, clamp(position, 0, x.shape[self.axis] - 1))]


@dataclass(frozen=True)
class Filter:
    radius: int
    inner: Callable[[Scalar], Scalar]
    """The weight at a distance of up to 1."""
    outer: Callable[[Scalar], Scalar]
    """The weight from there to the radius."""


LINEAR = Filter(1, lambda d: 1 - d, lambda d: scalar(0, d.dtype))


def cubic(a: float) -> Filter:
    return Filter(2, lambda d: ((a + 2) * d - (a + 3)) * d * d + 1, lambda d: a * (d - 1) * (d - 2) * (d - 2))


def nearest(x: Tensor, grid: Grid, mode: str) -> Tensor:
    nudge = dict(zip(NEAREST_MODES, (grid.unit - 1, grid.unit, 0, 2 * grid.unit - 1)))[mode]

    def element(index: Indices) -> Scalar:
        return grid.read(x, index, (2 * grid.numerator(index) + nudge) // (2 * grid.unit))

    return tabulate(replaced(x.shape, grid.axis, grid.count), element, x.dtype)


def _fraction(numerator: Index, unit: Size, dtype: DType) -> Scalar:
    return scalar(numerator % unit, dtype) / unit


def interpolated(x: Tensor, grid: Grid, kernel: Filter, *, exclude_outside: bool) -> Tensor:
    def element(index: Indices) -> Scalar:
        numerator = grid.numerator(index)
        left, fraction = numerator // grid.unit, _fraction(numerator, grid.unit, x.dtype.compute)
        weights: dict[Index, Scalar] = {}
        for tap in range(1 - kernel.radius, 1 + kernel.radius):
            weight = (kernel.inner if tap in (0, 1) else kernel.outer)(tap - fraction if tap > 0 else fraction - tap)
            if exclude_outside:
                weight = where(all_of(within(left + tap, x.shape[grid.axis])), weight, 0)
            if not (isinstance(weight, Const) and weight.value == 0):
                weights[left + tap] = weight
        weights = weights or {left: scalar(1, fraction.dtype)}
        value = reduce(Scalar.__add__, [grid.read(x, index, at) * weight for at, weight in weights.items()])
        return value / reduce(Scalar.__add__, weights.values()) if exclude_outside else value

    return tabulate(replaced(x.shape, grid.axis, grid.count), element)


def antialiased(x: Tensor, grid: Grid, kernel: Filter, scale: tuple[Size, Size], *, exclude_outside: bool) -> Tensor:
    """Shrinks by a `scale` below 1, with the filter stretched so that every element counts."""
    dtype = x.dtype.compute
    reach = ceil_div(kernel.radius * scale[1], scale[0])

    def position(point: Index, tap: Index) -> Index:
        return (point * grid.step + grid.start) // grid.unit + tap + 1 - reach

    def weight(index: Indices) -> Scalar:
        point, tap = index
        offset = scalar(tap + 1 - reach, dtype) - _fraction(point * grid.step + grid.start, grid.unit, dtype)
        distance = abs(offset) * (scalar(scale[0], dtype) / scale[1])
        value = where(distance <= 1, kernel.inner(distance), where(distance < kernel.radius, kernel.outer(distance), 0))
        return where(all_of(within(position(point, tap), x.shape[grid.axis])), value, 0) if exclude_outside else value

    weights = tabulate([grid.count, 2 * reach], weight)
    weights = weights / weights.reduce("add", [1])

    def term(index: Indices, inner: Indices) -> Scalar:
        point = index[grid.axis]
        return grid.read(x, index, position(point, inner[0])) * weights[point, inner[0]]

    return fold("add", replaced(x.shape, grid.axis, grid.count), [2 * reach], term)
