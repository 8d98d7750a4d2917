"""Layers of Arm NN and Arm Compute Library that ONNX has no spelling for. Images are channels-first."""

from engine.dtypes import BOOL, DType
from engine.ir.guards import require
from engine.ir.index import Index, flatten, maximum, minimum, product, unflatten
from engine.ir.scalar import Scalar
from engine.ir.tensor import Indices, Tensor, fold
from engine.ops.padding import pad
from engine.ops.pooling import window_mean
from engine.ops.registry import Ints, Moved, Real, Same, Sizes, normal_axes, normal_axis, operator
from engine.ops.rules import (
    divided,
    replaced,
    require_min_rank,
    require_sizes,
)
from engine.ops.windows import pad_pairs, per_axis, sliding


@operator("fusewire.SaturatingCast")
def saturating_cast(x: Tensor, *, to: DType) -> Tensor:
    """A Cast that gives the nearest finite value of the type, where Cast would wrap or overflow."""
    source = x.dtype.compute
    if BOOL in (source, to) or (source.is_float and to.is_integer):
        return x.cast(to)
    (low, high), (least, most) = _finite_range(to), _finite_range(source)
    if source.is_float or high < most:
        x = x.call("min", min(high, most))
    if source.is_float or low > least:
        x = x.call("max", max(low, least))
    return x.cast(to)


def _finite_range(dtype: DType) -> tuple[float, float]:
    return (float(dtype.info.min), float(dtype.info.max)) if dtype.is_float else dtype.limits


@operator("fusewire.FloorDiv")
def floor_divide(a: Same, b: Same) -> Same:
    """The quotient, rounded down. An integer divided by zero gives 0."""
    require(a.dtype is not BOOL, "can't divide booleans")
    quotient = a / b
    if a.dtype.is_float:
        return quotient.call("floor")
    rest = a.call("rem", b)
    return (b.ne(0) & rest.ne(0) & (rest < 0).ne(b < 0)).where(quotient - 1, quotient)


@operator("fusewire.L2Pool")
def l2_pool(
    x: Real,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Real:
    """The root of the mean square over each window."""
    require_min_rank("x", x, 3)
    slides = sliding(x.shape[2:], kernel_shape, strides=strides, pads=pads, auto_pad=auto_pad, ceil_mode=ceil_mode)
    return window_mean(x * x, slides, count_padding=count_include_pad).call("sqrt")


@operator("fusewire.SpatialLRN")
def spatial_lrn(x: Real, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Real:
    """`x / (bias + alpha * sum) ^ beta`, where `sum` adds the squares in a centred window within the channel."""
    require_min_rank("x", x, 3)
    require(size > 0 and size % 2 == 1, f"size must be positive and odd, and is {size}")
    squares = x * x

    def neighbour(index: Indices, inner: Indices) -> Scalar:
        return squares[*index[:2], *[i + k - size // 2 for i, k in zip(index[2:], inner)]]

    return x * (bias + alpha * fold("add", x.shape, [size] * (x.rank - 2), neighbour)).call("pow", -beta)


@operator("fusewire.SymmetricPad")
def symmetric_pad(x: Moved, pads: Sizes, axes: Ints | None = None) -> Same:
    """Pads with a mirror image that repeats the edge, as NumPy's mode `symmetric` does."""
    axes = normal_axes(range(x.rank) if axes is None else axes, x.rank)
    require(len(pads) == 2 * len(axes), f"needs two pads for each of {len(axes)} axes, and has {len(pads)}")
    require_sizes("pads", pads)
    before, after = dict(zip(axes, pads)), dict(zip(axes, pads[len(axes) :]))
    for axis in axes:
        message = f"can't pad axis {axis} of {list(x.shape)} by more than its size: {[before[axis], after[axis]]}"
        require(maximum(before[axis], after[axis]) <= x.shape[axis], message)

    def source(axis: int, position: Index) -> Index:
        i = position - before.get(axis, 0)
        return minimum(maximum(i, -1 - i), 2 * x.shape[axis] - 1 - i)

    shape = [before.get(axis, 0) + size + after.get(axis, 0) for axis, size in enumerate(x.shape)]
    return x.reindex(shape, lambda index: [source(axis, i) for axis, i in enumerate(index)])


@operator("fusewire.SpaceToBatch")
def space_to_batch(
    x: Moved, constant_value: Moved | None = None, *, block_shape: list[int], pads: list[int] | None = None
) -> Same:
    """Pads the image, and makes a batch of each position within a block."""
    require_min_rank("x", x, 3)
    block = per_axis("block_shape", block_shape, x.rank - 2, 1)
    widths = per_axis("pads", pads, 2 * len(block), 0)
    padded = pad(x, list(widths), constant_value, list(range(2, x.rank)), mode="constant")
    image = [divided("a padded size", size, step) for size, step in zip(padded.shape[2:], block)]

    def source(index: Indices) -> Indices:
        *phases, n = unflatten(index[0], [*block, x.shape[0]])
        return n, index[1], *[i * step + phase for i, step, phase in zip(index[2:], block, phases)]

    return padded.reindex([x.shape[0] * product(block), x.shape[1], *image], source)


@operator("fusewire.BatchToSpace")
def batch_to_space(x: Moved, *, block_shape: list[int], crops: list[int] | None = None) -> Same:
    """Undoes SpaceToBatch."""
    require_min_rank("x", x, 3)
    block = per_axis("block_shape", block_shape, x.rank - 2, 1)
    margins = pad_pairs(per_axis("crops", crops, 2 * len(block), 0), "NOTSET", len(block))
    batch = divided("the batch", x.shape[0], product(block))
    image = [size * step - before - after for size, step, (before, after) in zip(x.shape[2:], block, margins)]
    require_sizes("the cropped sizes", image)

    def source(index: Indices) -> Indices:
        uncropped = [(i + before, step) for i, (before, _), step in zip(index[2:], margins, block)]
        n = flatten([*[i % step for i, step in uncropped], index[0]], [*block, batch])
        return n, index[1], *[i // step for i, step in uncropped]

    return x.reindex([batch, x.shape[1], *image], source)


@operator("fusewire.ChannelShuffle")
def channel_shuffle(x: Moved, *, groups: int, axis: int = 1) -> Same:
    """Deals out the channels: the first of each group, then the second of each, and so on."""
    axis = normal_axis(axis, x.rank)
    members = divided(f"the size of axis {axis}", x.shape[axis], groups)
    return x.reindex(x.shape, lambda i: replaced(i, axis, i[axis] % groups * members + i[axis] // groups))
