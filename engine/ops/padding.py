"""Padding and cropping."""

from engine.ir.guards import holds, require, same
from engine.ir.index import Index, Size, clamp, maximum, minimum, within
from engine.ir.scalar import Scalar, all_of, where
from engine.ir.tensor import Indices, Table, Tensor, tabulate
from engine.ops.operands import one_element
from engine.ops.registry import Ints, Moved, Sizes, normal_axes, operator
from engine.ops.rules import replaced, require_choice, require_sizes
from engine.ops.slicing import narrow


def padded_load(x: Tensor, index: Indices, fill: Scalar | float) -> Scalar:
    """An element, or `fill` where the index is out of range."""
    return where(all_of(truth for i, size in zip(index, x.shape) for truth in within(i, size)), x[index], fill)


@operator("Pad")
def pad_by_attributes(x: Moved, pads: Sizes, *, mode: str, value: float) -> Tensor:
    return pad(x, pads, tabulate([], lambda _: value, x.dtype) if value else None, None, mode=mode)


@operator("Pad", since=11)
def pad(x: Moved, pads: Sizes, constant_value: Moved | None, axes: Ints | None, *, mode: str) -> Tensor:
    axes = normal_axes(range(x.rank) if axes is None else axes, x.rank)
    require(len(pads) == 2 * len(axes), f"needs two pads for each of {len(axes)} axes, and has {len(pads)}")
    widths = {axis: (before, after) for axis, before, after in zip(axes, pads, pads[len(axes) :]) if before or after}
    shape = [size + sum(widths.get(axis, ())) for axis, size in enumerate(x.shape)]
    require_sizes("the padded sizes", shape)
    if require_choice("mode", mode, ("constant", "edge", "reflect", "wrap")) != "constant":
        for axis, (before, after) in widths.items():
            x = _extended(x, axis, before, after, mode)
        return x

    def source(index: Indices) -> Indices:
        return tuple(i - widths[axis][0] if axis in widths else i for axis, i in enumerate(index))

    fill = None if constant_value is None or constant_value.size == 0 else one_element("constant_value", constant_value)
    if fill is None or (isinstance(constant_value, Table) and not any(constant_value.data)):
        return x.reindex(shape, source)
    return tabulate(shape, lambda index: padded_load(x, source(index), fill[()]), x.dtype)


def _extended(x: Tensor, axis: int, before: Size, after: Size, mode: str) -> Tensor:
    """Pads one axis with its own elements. A negative pad crops first."""
    if not holds(before >= 0):
        x, before = narrow(x, axis, -before, x.shape[axis] + before), 0
    if not holds(after >= 0):
        x, after = narrow(x, axis, 0, x.shape[axis] + after), 0
    size = x.shape[axis]
    if before == after == 0:
        return x
    require(size > 0, f"mode '{mode}' needs elements to pad with, and axis {axis} has none")

    def source(i: Index) -> Index:
        if mode == "edge":
            return clamp(i, 0, size - 1)
        if mode == "wrap":
            return i % size
        period = 2 * (size - 1)
        if holds(before < size) and holds(after < size):
            return minimum(maximum(i, -i), period - i)
        return 0 if same(size, 1) else minimum(i % period, period - i % period)

    shape = replaced(x.shape, axis, before + size + after)
    return x.reindex(shape, lambda index: replaced(index, axis, source(index[axis] - before)))


@operator("CenterCropPad")
def center_crop_pad(x: Moved, shape: Sizes, *, axes: list[int] | None) -> Tensor:
    axes = normal_axes(range(x.rank) if axes is None else axes, x.rank)
    require(len(shape) == len(axes), f"needs one size for each of {len(axes)} axes, and has {len(shape)}")
    require_sizes("shape", shape)
    for axis, size in zip(axes, shape):
        excess = x.shape[axis] - size
        x = narrow(x, axis, excess // 2 if holds(excess >= 0) else -(-excess // 2), size)
    return x
