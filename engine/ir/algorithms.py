"""Nodes with algorithms of their own: running totals, scatters and sorting."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from engine.dtypes import Array
from engine.ir.formula import evaluate, formula
from engine.ir.index import Size
from engine.ir.tensor import Opaque

_UFUNCS: Mapping[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "logaddexp": np.logaddexp,
}


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Opaque):
    """Each element of the operand folded with all those before it on `axis`, or with `reverse` all those after it."""

    op: str
    """add, mul or logaddexp."""
    axis: int
    reverse: bool

    def evaluate(self, sizes: Mapping[str, int], *operands: Array) -> Array:
        flipped = (self.axis,) if self.reverse else ()
        wide = np.float64 if self.dtype.is_float else self.dtype.numpy
        with np.errstate(all="ignore"):
            totals = _UFUNCS[self.op].accumulate(np.flip(operands[0], flipped), self.axis, wide)
            return np.flip(totals, flipped).astype(self.dtype.numpy)


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Opaque):
    """The operands are data, targets and updates. Data and updates are read as rows of `width` elements.

    The result is the data with each row of the updates, in order, combined into the row that its target numbers.
    Targets are in range.
    """

    op: str
    """set, add, mul, max or min."""
    width: Size
    parts: Size
    """With data and updates each cut into this many equal parts, no update leaves its own part."""

    def evaluate(self, sizes: Mapping[str, int], *operands: Array) -> Array:
        data, targets, updates = operands
        targets, updates = targets.ravel(), updates.reshape(targets.size, -1)
        rows = data.reshape(-1, updates.shape[1]).copy()
        if self.op == "set":
            written, last = np.unique(targets[::-1], return_index=True)
            rows[written] = updates[::-1][last]
        else:
            with np.errstate(all="ignore"):
                _UFUNCS[self.op].at(rows, targets, updates)
        return rows.reshape(data.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Opaque):
    """The positions along `axis` of the operand's elements in sorted order, as many as the result's shape has room for.

    Equal elements keep their order, and NaN is greater than every number.
    """

    axis: int
    descending: bool

    def evaluate(self, sizes: Mapping[str, int], *operands: Array) -> Array:
        lines = np.moveaxis(operands[0].astype(self.operands[0].dtype.compute.numpy), self.axis, -1)
        if self.descending:
            order = lines.shape[-1] - 1 - np.argsort(lines[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(lines, kind="stable")
        count = evaluate(formula(self.shape[self.axis]), sizes)
        return np.asarray(np.moveaxis(order[..., :count], -1, self.axis))
