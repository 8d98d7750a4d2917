"""Views that many operators take of their inputs."""

from collections.abc import Sequence
from typing import Any

from engine.dtypes import FLOAT32, FLOAT64
from engine.ir.guards import require, same
from engine.ir.index import Size
from engine.ir.tensor import Table, Tensor
from engine.ops.rules import require_shape


def one_element(name: str, x: Tensor) -> Tensor:
    """A tensor that must hold one element, at rank 0."""
    require(all(same(size, 1) for size in x.shape), f"{name} must hold one value, and is {list(x.shape)}")
    return x.reindex([], lambda _: [0] * x.rank)


def constant_of(x: Tensor) -> Any:
    """The number in a constant of one element, or None for any other tensor."""
    return x.array.item() if isinstance(x, Table) and x.size == 1 else None


def broadcast_to(name: str, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcasting in one direction: `shape` doesn't grow."""
    pairs = zip(reversed(x.shape), reversed(shape))
    fits = x.rank <= len(shape) and all(size == 1 or same(size, goal) or same(size, 1) for size, goal in pairs)
    require(fits, f"{name} is {list(x.shape)}, which doesn't broadcast to {list(shape)}")
    return x.reindex(shape, lambda index: [0 if n == 1 else i for n, i in zip(x.shape, index[len(shape) - x.rank :])])


def per_channel(name: str, values: Tensor, x: Tensor) -> Tensor:
    """A vector with one value for each channel of `x`, shaped to broadcast against it."""
    require_shape(name, values, x.shape[1:2])
    return values.reshape([x.shape[1], *[1] * (x.rank - 2)])


def as_real(x: Tensor) -> Tensor:
    """Integers as the narrowest float type that holds them. Floats are left as they are."""
    return x if x.dtype.is_float else x.cast(FLOAT32 if x.dtype.itemsize <= 2 else FLOAT64)
