"""Pooling over regions of an image. Both operators work channels-last, so that all channels share their coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product as combinations

from engine.dtypes import INT64
from engine.ir.guards import require
from engine.ir.index import Index, Size, product
from engine.ir.nested import ragged_fold
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, tabulate
from engine.ops.registry import operator
from engine.ops.rules import (
    require_choice,
    require_rank,
    require_shape,
)

_SHIFTS = {"half_pixel": 0.5, "output_half_pixel": 0}


def _channels_last(x: Tensor, rois: Tensor, columns: int, bins: list[int]) -> Tensor:
    require_rank("X", x, 4)
    require_rank("rois", rois, 2)
    require_shape("rois", rois, (rois.shape[0], columns))
    require(len(bins) == 2 and min(bins) > 0, f"the output's height and width must be positive, and are {bins}")
    require(rois.size == 0 or 0 not in (x.shape[0], *x.shape[2:]), f"has regions of an empty X, {list(x.shape)}")
    return x.transpose([0, 2, 3, 1])


@dataclass(frozen=True)
class _Samples:
    """The evenly spaced samples of one bin along one axis of an image."""

    origin: Scalar
    length: Scalar
    wanted: Scalar
    """How many there are, as a float. It is 0 or less for an empty bin."""
    size: Size

    def _number_at(self, coordinate: Size) -> Scalar:
        return (coordinate - self.origin) * self.wanted / self.length

    def visited(self) -> tuple[Scalar, Scalar]:
        """The first sample and the count of those that can matter: far outside the image they are all 0."""
        dense = self.length > 0
        first = where(dense, self._number_at(-1).call("floor") - 1, 0).call("min", self.wanted - 1).call("max", 0)
        stop = where(dense, self._number_at(self.size).call("ceil") + 1, self.wanted).call("min", self.wanted)
        return first, (stop - first).cast(INT64).call("max", 1)

    def taps(self, sample: Index) -> tuple[Scalar, list[tuple[Index, Scalar]]]:
        """Whether a visited sample is on the image, and its two pixels with their weights."""
        at = self.origin + (self.visited()[0] + sample + 0.5) * self.length / self.wanted
        clamped = at.call("max", 0).call("min", self.size - 1)
        below = clamped.call("floor")
        pixels = [pixel.as_index(self.size, checked=False) for pixel in (below, below + 1)]
        inside = (self.wanted > 0) & (at >= -1) & (at <= self.size)
        return inside, list(zip(pixels, (1 - (clamped - below), clamped - below)))


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    bins = [output_height, output_width]
    image = _channels_last(x, rois, 4, bins)
    require_shape("batch_indices", batch_indices, rois.shape[:1])
    require_choice("mode", mode, ("avg", "max"))
    require(sampling_ratio >= 0, f"sampling_ratio can't be negative: {sampling_ratio}")
    shift = _SHIFTS[require_choice("coordinate_transformation_mode", coordinate_transformation_mode, _SHIFTS)]
    op = "add" if mode == "avg" else "max"

    def samples(index: Indices, axis: int) -> _Samples:
        start, end = (rois[index[0], corner - axis] * spatial_scale - shift for corner in (1, 3))
        length = (end - start if shift else (end - start).call("max", 1)) / bins[axis]
        wanted = scalar(sampling_ratio, length.dtype) if sampling_ratio else length.call("ceil")
        return _Samples(start + length * index[1 + axis], length, wanted, x.shape[2 + axis])

    def count(axis: int) -> Callable[[Indices], Scalar]:
        most = sampling_ratio or 2 * x.shape[2 + axis] + 6  # adaptive samples are at least half a pixel apart
        return lambda index: samples(index, axis).visited()[1].call("min", most)

    def sample(index: Indices, inner: Indices) -> Scalar:
        batch = batch_indices[index[0]].as_index(x.shape[0], checked=True)
        down, across = samples(index, 0), samples(index, 1)
        (row_inside, rows), (column_inside, columns) = down.taps(inner[0]), across.taps(inner[1])
        share = 1 / (down.wanted * across.wanted) if mode == "avg" else 1
        corners = [image[batch, i, j, index[3]] * (u * v * share) for (i, u), (j, v) in combinations(rows, columns)]
        return where(row_inside & column_inside, reduce(lambda a, b: a.call(op, b), corners), 0)

    per_region = product(sampling_ratio * n or 2 * size + 6 * n for n, size in zip(bins, x.shape[2:]))
    shape = (rois.shape[0], *bins, x.shape[1])
    return ragged_fold(op, shape, [count(0), count(1)], sample, shape[0] * shape[3] * per_region).transpose(
        [0, 3, 1, 2]
    )


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float) -> Tensor:
    image = _channels_last(x, rois, 5, pooled_shape)

    def pixel(coordinate: Scalar) -> Scalar:
        scaled = coordinate * spatial_scale
        return where(scaled < 0, (scaled - 0.5).call("ceil"), (scaled + 0.5).call("floor"))

    def span(index: Indices, axis: int) -> tuple[Scalar, Scalar]:
        """A bin's first pixel along an axis, and its count of pixels."""
        start, end = (pixel(rois[index[0], corner - axis]) for corner in (2, 4))
        length, number = (end - start + 1).call("max", 1) / pooled_shape[axis], index[1 + axis]
        edges = (length * number).call("floor"), (length * (number + 1)).call("ceil")
        first, stop = ((start + edge).cast(INT64).call("max", 0).call("min", x.shape[2 + axis]) for edge in edges)
        return first, stop - first

    def element(index: Indices, inner: Indices) -> Scalar:
        i, j = ((span(index, a)[0] + inner[a]).as_index(x.shape[2 + a], checked=False) for a in (0, 1))
        return image[rois[index[0], 0].as_index(x.shape[0], checked=True), i, j, index[3]]

    shape = (rois.shape[0], *pooled_shape, x.shape[1])
    most_terms = shape[0] * shape[3] * product(size + 2 * n for n, size in zip(pooled_shape, x.shape[2:]))
    peaks = ragged_fold("max", shape, [lambda i: span(i, 0)[1], lambda i: span(i, 1)[1]], element, most_terms)
    pooled = tabulate(shape, lambda i: where((span(i, 0)[1] > 0) & (span(i, 1)[1] > 0), peaks[i], 0))
    return pooled.transpose([0, 3, 1, 2])
