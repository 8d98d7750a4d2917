"""Concatenation."""

from collections.abc import Sequence
from itertools import accumulate

from engine.ir.guards import require
from engine.ir.scalar import Scalar, where
from engine.ir.tensor import Indices, Tensor, tabulate
from engine.ops.registry import Moved, normal_axis, operator
from engine.ops.rules import replaced, same_shape

_FAN_IN = 8
"""More inputs than this are joined in stages, so that no element has many to choose from."""


@operator("Concat")
def concat(*inputs: Moved, axis: int) -> Tensor:
    first = inputs[0]
    axis = normal_axis(axis, first.rank)
    for x in inputs:
        fits = x.rank == first.rank and same_shape(replaced(x.shape, axis), replaced(first.shape, axis))
        require(fits, f"shapes may differ only on axis {axis}: {list(first.shape)} and {list(x.shape)}")
    parts = [x for x in inputs if x.shape[axis] != 0] or [first]
    while len(parts) > 1:
        parts = [_joined(parts[start : start + _FAN_IN], axis) for start in range(0, len(parts), _FAN_IN)]
    return parts[0]


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    starts = [0, *accumulate(part.shape[axis] for part in parts)]

    def element(index: Indices) -> Scalar:
        *values, value = [part[replaced(index, axis, index[axis] - start)] for part, start in zip(parts, starts)]
        for earlier, end in reversed(list(zip(values, starts[1:]))):
            value = where(index[axis] < end, earlier, value)
        return value

    return tabulate(replaced(parts[0].shape, axis, starts[-1]), element, parts[0].dtype)
