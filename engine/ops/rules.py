"""Rules on operands and attributes that many operators state."""

import reprlib
from collections.abc import Collection, Sequence
from typing import TypeVar

from engine.ir.guards import require, same
from engine.ir.index import Size
from engine.ir.tensor import Tensor

T = TypeVar("T")


def require_rank(name: str, x: Tensor, *ranks: int) -> None:
    require(x.rank in ranks, f"{name} must have rank {' or '.join(map(str, ranks))}, and is {list(x.shape)}")


def require_min_rank(name: str, x: Tensor, least: int) -> None:
    require(x.rank >= least, f"{name} must have rank {least} or more, and is {list(x.shape)}")


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def has_shape(x: Tensor, shape: Sequence[Size]) -> bool:
    return same_shape(x.shape, shape)


def require_shape(name: str, x: Tensor | None, shape: Sequence[Size]) -> None:
    """An optional input that was left out passes."""
    if x is not None:
        require(has_shape(x, shape), f"{name} must be {list(shape)}, and is {list(x.shape)}")


def require_sizes(name: str, sizes: Sequence[Size], least: int = 0) -> None:
    message = f"{name} must be {least} or more: {reprlib.repr(list(sizes))}"
    for size in sizes:
        require(size >= least, message)


def require_choice(name: str, value: T, choices: Collection[object]) -> T:
    require(value in choices, f"{name} is {reprlib.repr(value)}, and must be one of {list(choices)}")
    return value


def single(name: str, values: Sequence[T]) -> T:
    require(len(values) == 1, f"{name} must be one number, and is {reprlib.repr(list(values))}")
    return values[0]


def divided(name: str, size: Size, parts: Size) -> Size:
    """One of the equal parts of a size."""
    message = f"{name} is {size}, which can't be cut into {parts} equal parts"
    require(parts > 0, message)
    require(same(size % parts, 0), message)
    return size // parts


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """A shape or an index with any number of entries in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])
