"""Convolutions, each of which is one contraction."""

from collections.abc import Sequence

from engine.ir.guards import require, same
from engine.ir.index import Size, ceil_div, maximum
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, contract, tabulate
from engine.ops.operands import per_channel
from engine.ops.registry import operator
from engine.ops.rules import replaced, require_min_rank, require_sizes, same_shape
from engine.ops.windows import pad_pairs, per_axis, shared, sliding, sources


def _check(x: Tensor, w: Tensor, group: int, kernel_shape: list[int] | None) -> str:
    """Checks what both directions ask of their operands, and describes them for other messages."""
    require_min_rank("X", x, 3)
    operands = f"X is {list(x.shape)}, W is {list(w.shape)}, group is {group}"
    require(w.rank == x.rank, f"ranks differ: {operands}")
    require(group >= 1 and same(w.shape[0] % group, 0), f"W's first axis must divide into groups: {operands}")
    require(not kernel_shape or same_shape(w.shape[2:], kernel_shape), f"kernel_shape is {kernel_shape}: {operands}")
    return operands


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    operands = _check(x, w, group, kernel_shape)
    filters, depth = w.shape[:2]
    require(same(x.shape[1], depth * group), f"X must have {depth * group} channels: {operands}")
    slides = sliding(x.shape[2:], w.shape[2:], strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)

    def factors(index: Indices, inner: Indices) -> tuple[Scalar, Scalar]:
        (n, output, *places), (channel, *taps) = index, inner
        first = output // (filters // group) * depth if group > 1 and filters != 0 else 0
        return x[n, first + channel, *sources(slides, places, taps)], w[output, *inner]

    y = contract([x.shape[0], filters, *[slide.count for slide in slides]], w.shape[1:], factors)
    return y if bias is None else y + per_channel("B", bias, y)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: str,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,
    output_padding: list[int] | None,
    output_shape: list[int] | None,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Tensor:
    operands = _check(x, w, group, kernel_shape)
    require(same(x.shape[1], w.shape[0]), f"X must have {w.shape[0]} channels: {operands}")
    require_sizes("the spatial sizes", x.shape[2:] + w.shape[2:], 1)
    rank = x.rank - 2
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    extras = per_axis("output_padding", output_padding, rank, 0)
    if output_shape:
        spatial = output_shape[2:] if len(output_shape) == x.rank else output_shape
        output_shape = per_axis("output_shape", spatial, rank, 1)
    starts, sizes = [], []
    for axis, (before, after) in enumerate(pad_pairs(pads, auto_pad, rank)):
        size, taps = x.shape[2 + axis], w.shape[2 + axis]
        full = (size - 1) * strides[axis] + (taps - 1) * dilations[axis] + 1 + extras[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis] if output_shape else size * strides[axis]
            before = shared(maximum(full - wanted, 0), auto_pad)[0]
            after = full - wanted - before
        require(full < 2**62, f"the output would have a size of {full}, which is over 2^62")
        starts.append(before)
        sizes.append(full - before - after)
    require_sizes("the output's sizes", sizes, 1)
    y = _transposed(x, w, group, strides, dilations, starts, sizes)
    return y if bias is None else y + per_channel("B", bias, y)


def _transposed(
    x: Tensor, w: Tensor, group: int, strides: list[int], dilations: list[int], starts: list[Size], sizes: list[Size]
) -> Tensor:
    """Output position `place * stride + phase` is reached only by the taps `phase`, `phase + stride` and so on.

    So each phase is an ordinary convolution with those taps, and the phases are then interleaved.
    """
    for axis, (stride, dilation) in enumerate(zip(strides, dilations)):
        if stride > 1 and dilation > 1:
            x, strides = _spread(x, 2 + axis, stride), list(replaced(strides, axis, 1))
    rank, depth, filters = len(sizes), w.shape[0] // group, w.shape[1]

    def factors(index: Indices, inner: Indices) -> tuple[Scalar, Scalar]:
        (n, output, *rest), (channel, *taps) = index, inner
        phases, places = rest[:rank], rest[rank:]
        part = output // filters if group > 1 and filters != 0 else 0
        at = [places[a] + starts[a] // strides[a] - taps[a] * dilations[a] for a in range(rank)]
        tap = [phases[a] + taps[a] * strides[a] for a in range(rank)]
        return x[n, part * depth + channel, *at], w[part * depth + channel, output - part * filters, *tap]

    def interleaved(index: Indices) -> Sequence[Size]:
        shifted = [(i + start % stride, stride) for i, start, stride in zip(index[2:], starts, strides)]
        return [*index[:2], *[i % stride for i, stride in shifted], *[i // stride for i, stride in shifted]]

    outer = [x.shape[0], filters * group]
    places = [ceil_div(start % stride + size, stride) for start, size, stride in zip(starts, sizes, strides)]
    y = contract([*outer, *strides, *places], [depth, *map(ceil_div, w.shape[2:], strides)], factors)
    return y.reindex([*outer, *sizes], interleaved)


def _spread(x: Tensor, axis: int, stride: int) -> Tensor:
    """Puts `stride - 1` zeros after each element of an axis."""

    def element(index: Indices) -> Scalar:
        return where(scalar(index[axis] % stride).eq(0), x[replaced(index, axis, index[axis] // stride)], 0)

    return tabulate(replaced(x.shape, axis, x.shape[axis] * stride), element)
