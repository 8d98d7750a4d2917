"""Operators that only rearrange elements."""

import reprlib

from engine.ir.guards import require, same
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, tabulate
from engine.ops.operands import constant_of, one_element
from engine.ops.registry import Moved, Sizes, operator
from engine.ops.rules import replaced, require_choice, require_min_rank, require_shape, require_sizes


@operator("Tile")
def tile(x: Moved, repeats: Sizes) -> Tensor:
    operands = f"x is {list(x.shape)}, repeats is {reprlib.repr(repeats)}"
    require(len(repeats) == x.rank, f"needs one repeat for each axis: {operands}")
    require_sizes("repeats", repeats)
    shape = [size * count for size, count in zip(x.shape, repeats)]
    return x.reindex(shape, lambda index: [i % size if size else 0 for i, size in zip(index, x.shape)])


@operator("Transpose")
def transpose(x: Moved, *, perm: list[int] | None) -> Tensor:
    order = list(reversed(range(x.rank))) if perm is None else perm
    operands = f"x is {list(x.shape)}, perm is {reprlib.repr(perm)}"
    require(sorted(order) == list(range(x.rank)), f"perm must name each axis once: {operands}")
    return x.transpose(order)


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require(x.rank == 4, f"x is {list(x.shape)}, and must have rank 4")
    require_sizes("blocksize", [blocksize], 1)
    require_choice("mode", mode, ("DCR", "CRD"))


@operator("DepthToSpace")
def depth_to_space(x: Moved, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    area = blocksize * blocksize
    require(same(channels % area, 0), f"{channels} channels don't divide into blocks of {blocksize} by {blocksize}")
    depth = channels // area

    def source(index: Indices) -> Indices:
        n, channel, row, column = index
        place = row % blocksize * blocksize + column % blocksize
        channel = place * depth + channel if mode == "DCR" else channel * area + place
        return n, channel, row // blocksize, column // blocksize

    return x.reindex([batch, depth, height * blocksize, width * blocksize], source)


@operator("SpaceToDepth")
def space_to_depth(x: Moved, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    divides = same(height % blocksize, 0) and same(width % blocksize, 0)
    require(divides, f"an image of {height} by {width} doesn't divide into blocks of {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    blocks = blocks.transpose([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return blocks.reshape([batch, channels * blocksize * blocksize, rows, columns])


@operator("ReverseSequence")
def reverse_sequence(x: Moved, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    require_min_rank("input", x, 2)
    axes = [batch_axis, time_axis]
    require(sorted(axes) == [0, 1], f"batch_axis and time_axis must be 0 and 1 in either order, and are {axes}")
    require_shape("sequence_lens", lengths, [x.shape[batch_axis]])
    steps = x.shape[time_axis]

    def source(index: Indices) -> Indices:
        length = scalar(lengths[index[batch_axis]].as_index(steps + 1, checked=True))
        step = scalar(index[time_axis])
        return replaced(index, time_axis, where(step < length, length - 1 - step, step).as_index(steps, checked=False))

    return x.reindex(x.shape, source)


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    require_min_rank("input", x, 2)
    known = 0 if k is None else constant_of(k)

    def element(index: Indices) -> Scalar:
        diagonal = index[-1] - index[-2]
        if k is None or (known is not None and abs(known) < 2**31):
            return where(diagonal >= known if upper else diagonal <= known, x[index], 0)
        limit = one_element("k", k)[()]
        return where(limit <= diagonal if upper else limit >= diagonal, x[index], 0)

    return tabulate(x.shape, element, x.dtype)
