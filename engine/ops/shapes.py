"""Operators that read a shape, or give the same elements another."""

from engine.dtypes import BOOL, INT64
from engine.errors import UnsupportedOperator
from engine.ir.guards import holds, pin, require, same
from engine.ir.index import Size, product
from engine.ir.tensor import Tensor, broadcast_shapes, tabulate
from engine.ops.joining import concat
from engine.ops.operands import broadcast_to
from engine.ops.registry import Floats, Ints, Moved, Sizes, normal_axes, operator, require_supported_rank
from engine.ops.rules import require_sizes


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    def vector(length: int, size: Size) -> Tensor:
        return tabulate([length], lambda _: size, INT64)

    return concat(vector(0, 0), *[vector(1, size) for size in x.shape[start:end]], axis=0)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return tabulate([], lambda _: x.size, INT64)


@operator("Identity")
def identity(x: Moved) -> Tensor:
    return x


@operator("Dropout")
def dropout_with_float_mask(x: Tensor) -> tuple[Tensor, Tensor]:
    return x, tabulate(x.shape, lambda _: 1, x.dtype)


@operator("Dropout", since=10)
def dropout(x: Tensor, rate: Floats | None, training_mode: Ints | None) -> tuple[Tensor, Tensor]:
    if any(training_mode or []) and rate != [0]:
        raise UnsupportedOperator("draws random numbers in training mode, which is not supported")
    return x, tabulate(x.shape, lambda _: True, BOOL)


@operator("Reshape")
def reshape(x: Moved, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    require_supported_rank(len(shape))
    operands = f"x is {list(x.shape)}, shape is {shape}"
    sizes = [size if holds(size >= 1) else pin(size) for size in shape]
    if not allowzero:
        require(0 not in sizes[x.rank :], f"a 0 copies a size that x doesn't have: {operands}")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    given = [size for size in sizes if size != -1]
    require(len(given) >= len(sizes) - 1, f"only one size can be -1: {operands}")
    require_sizes("sizes other than -1", given)
    if len(given) < len(sizes):
        require(0 not in given, f"-1 can't be worked out beside a size of 0: {operands}")
        sizes[sizes.index(-1)] = x.size // product(given)
    require(same(product(sizes), x.size), f"the numbers of elements differ: {operands}")
    return x.reshape(sizes)


@operator("Flatten")
def flatten(x: Moved, *, axis: int) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Moved, axes: Ints | None) -> Tensor:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if not holds(size > 1) and same(size, 1)]
    dropped = normal_axes(axes, x.rank)
    require(all(same(x.shape[axis], 1) for axis in dropped), f"axes {axes} must have size 1: x is {list(x.shape)}")
    kept = [axis for axis in range(x.rank) if axis not in dropped]
    shape = [x.shape[axis] for axis in kept]
    return x.reindex(shape, lambda index: [index[kept.index(axis)] if axis in kept else 0 for axis in range(x.rank)])


@operator("Unsqueeze")
def unsqueeze(x: Moved, axes: Ints) -> Tensor:
    rank = x.rank + len(axes)
    require_supported_rank(rank)
    added = normal_axes(axes, rank)
    kept = [axis for axis in range(rank) if axis not in added]
    shape = [x.shape[kept.index(axis)] if axis in kept else 1 for axis in range(rank)]
    return x.reindex(shape, lambda index: [index[axis] for axis in kept])


@operator("Expand")
def expand(x: Moved, shape: Sizes) -> Tensor:
    require_supported_rank(len(shape))
    require_sizes("shape", shape)
    return broadcast_to("x", x, broadcast_shapes(x.shape, tuple(shape)))
