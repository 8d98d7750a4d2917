"""NonZero, Compress, Unique and Range in NumPy."""

import math
from typing import Protocol

import numpy as np

from engine.dtypes import BY_NUMPY, Array
from engine.errors import InvalidTensor


class Charge(Protocol):
    def __call__(self, elements: int, nbytes: int = 0) -> None:
        """Counts work on so many elements, with so much memory, and raises if that is past a limit."""


def _comparable(x: Array) -> Array:
    return x.astype(BY_NUMPY[x.dtype].compute.numpy, copy=False)


def non_zero(charge: Charge, x: Array) -> list[Array]:
    charge(x.size, x.size)
    mask = x if x.dtype == bool else _comparable(x) != 0
    count = int(np.count_nonzero(mask))
    charge(count * x.ndim, 8 * count * (2 * x.ndim + 1))
    if not (x.ndim and count):
        return [np.zeros((x.ndim, count), np.int64)]
    return [np.array(np.unravel_index(np.flatnonzero(mask), x.shape), np.int64)]


def compress(charge: Charge, x: Array, condition: Array, *, axis: int | None = None) -> list[Array]:
    charge(x.size + condition.size, x.nbytes + 8 * condition.size)
    length = x.size if axis is None else x.shape[axis]
    if condition[length:].any():
        raise InvalidTensor(f"the condition is true past the last of the {length} elements that it selects from")
    return [np.take(x, np.flatnonzero(condition), axis)]


def range_(charge: Charge, start: Array, limit: Array, delta: Array) -> list[Array]:
    if sizes := [x.size for x in (start, limit, delta) if x.size != 1]:
        raise InvalidTensor(f"start, limit and delta must be one number each, not {sizes[0]}")
    first, end, step = (_comparable(x).item() for x in (start, limit, delta))
    if not (step and math.isfinite((end - first) / step)):
        raise InvalidTensor(f"from {first} to {end} in steps of {step} is not a finite range")
    count = max(0, -((first - end) // step) if isinstance(step, int) else math.ceil((end - first) / step))
    charge(count, 8 * count)
    return [(first + np.arange(count, dtype=_comparable(start).dtype) * step).astype(start.dtype, copy=False)]


def unique(charge: Charge, x: Array, *, axis: int | None = None, sorted: int = 1) -> list[Array]:
    items = x.size if axis is None else max(x.size, x.shape[axis])
    charge(items * items.bit_length(), 64 * items)
    keys = _comparable(x).ravel() if axis is None else _slice_keys(_comparable(x), axis)
    _, firsts, inverse, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return [np.take(x, firsts, axis), *[array.astype(np.int64, copy=False) for array in (firsts, inverse, counts)]]


def _slice_keys(x: Array, axis: int) -> Array:
    """A byte string for each slice along the axis. They sort as the slices do, since they hold its elements' ranks."""
    slices = np.moveaxis(x, axis, 0)
    width = math.prod(slices.shape[1:])
    if not width:
        return np.zeros(len(slices), np.uint8)
    ranks = np.unique(slices.ravel(), return_inverse=True)[1]
    return ranks.astype(">u8").view(f"V{8 * width}")
