"""Operators that take ranges of a tensor."""

import reprlib
from itertools import accumulate

from engine.ir.guards import holds, require, same
from engine.ir.index import Size, ceil_div, total
from engine.ir.tensor import Tensor
from engine.ops.registry import Ints, Moved, Sizes, normal_axes, normal_axis, operator
from engine.ops.rules import replaced, require_sizes

_FAR = 2**30
"""Exporters write "to the end" as a number beyond this."""


def narrow(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    """`count` elements along an axis. Those out of range are zero."""
    shape = replaced(x.shape, axis, count)
    return x.reindex(shape, lambda index: replaced(index, axis, start + index[axis] * step))


def count_steps(start: Size, end: Size, step: Size) -> Size:
    """The length of `range(start, end, step)`."""
    if not holds(step > 0):
        start, end, step = end, start, -step
    return ceil_div(end - start, step) if holds(end > start) else 0


def _position(bound: Size, size: Size, low: int, high: Size) -> Size:
    """A slice's bound, counted from the start and clamped to `[low, high]`."""
    far = isinstance(bound, int) and abs(bound) >= _FAR
    if holds(bound >= 0):
        inside = not holds(bound >= high) if far else holds(bound <= high)
        return bound if inside else high
    inside = not holds(bound + size <= low) if far else holds(bound + size >= low)
    return bound + size if inside else low


@operator("Slice")
def slice_(x: Moved, starts: Sizes, ends: Sizes, axes: Ints | None, steps: Ints | None) -> Tensor:
    axes = normal_axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = [1] * len(starts) if steps is None else steps
    lengths = [len(starts), len(ends), len(axes), len(steps)]
    require(len(set(lengths)) == 1, f"starts, ends, axes and steps must have one length, and have {lengths}")
    require(0 not in steps, f"a step can't be 0: {steps}")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        size = x.shape[axis]
        if size != 0:
            last = size if step > 0 else size - 1
            start, end = _position(start, size, 0, last), _position(end, size, 0 if step > 0 else -1, last)
            x = narrow(x, axis, start, count_steps(start, end, step), step)
    return x


@operator("Split")
def split(x: Moved, split: Sizes | None, *, axis: int, num_outputs: int | None, outputs: int) -> list[Tensor]:
    axis = normal_axis(axis, x.rank)
    size = x.shape[axis]
    require(num_outputs in (None, outputs), f"num_outputs is {num_outputs}, and the node has {outputs} outputs")
    require(not split or num_outputs is None, "takes split or num_outputs, not both")
    if not split:
        part = size // outputs if num_outputs is None else ceil_div(size, outputs)
        split = [part] * (outputs - 1) + [part if num_outputs is None else size - part * (outputs - 1)]
    require(len(split) == outputs, f"split has {len(split)} sizes, and the node has {outputs} outputs")
    require_sizes("the parts' sizes", split)
    require(same(total(split), size), f"parts of {reprlib.repr(split)} don't add up to axis {axis} of {list(x.shape)}")
    return [narrow(x, axis, start, count) for start, count in zip([0, *accumulate(split)], split)]
