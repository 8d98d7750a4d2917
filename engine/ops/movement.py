"""Operators that only rearrange elements."""

from engine.ir.guards import require
from engine.ir.tensor import Tensor
from engine.ops.registry import Moved, Sizes, operator


@operator("Tile")
def tile(x: Moved, repeats: Sizes) -> Tensor:
    require(len(repeats) == x.rank, f"needs one repeat for each axis: x is {list(x.shape)}, repeats is {repeats}")
    for count in repeats:
        require(count >= 0, f"repeats can't be negative: {repeats}")
    shape = [size * count for size, count in zip(x.shape, repeats)]
    return x.reindex(shape, lambda index: [i % size for i, size in zip(index, x.shape)])
