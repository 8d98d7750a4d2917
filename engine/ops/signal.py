"""Window functions and the mel filter bank."""

import math
from collections.abc import Sequence

import numpy as np

from engine.dtypes import FLOAT32, INT64, DType
from engine.ir.guards import require
from engine.ir.index import maximum
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, table, tabulate
from engine.ops.fourier import turn
from engine.ops.registry import Floats, Ints, Sizes, operator
from engine.ops.rules import (
    single,
)

_MAX_MEL_BINS = 2**16


def _cosine_sum(coefficients: Sequence[float], size: Sizes, periodic: int, to: DType | None) -> Tensor:
    length, to = single("size", size), to or FLOAT32
    require(length >= 0, f"size can't be negative: {length}")
    period = maximum(length if periodic else length - 1, 1)
    dtype = to.compute if to.is_float else FLOAT32

    def element(index: Indices) -> Scalar:
        waves = [turn(harmonic * index[0], period, dtype)[0] * c for harmonic, c in enumerate(coefficients)]
        return sum(waves[1:], waves[0])

    return tabulate([length], element).cast(to)


@operator("HannWindow")
def hann_window(size: Sizes, *, periodic: int, output_datatype: DType | None) -> Tensor:
    return _cosine_sum([0.5, -0.5], size, periodic, output_datatype)


@operator("HammingWindow")
def hamming_window(
    size: Sizes, *, periodic: int, output_datatype: DType | None, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Tensor:
    return _cosine_sum([alpha, -beta], size, periodic, output_datatype)


@operator("BlackmanWindow")
def blackman_window(size: Sizes, *, periodic: int, output_datatype: DType | None) -> Tensor:
    return _cosine_sum([0.42, -0.5, 0.08], size, periodic, output_datatype)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    num_mel_bins: Ints, dft_length: Ints, sample_rate: Ints, lower: Floats, upper: Floats, *, output_datatype: DType
) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins of the spectrum."""
    bands, length = single("num_mel_bins", num_mel_bins), single("dft_length", dft_length)
    rate = single("sample_rate", sample_rate)
    low, high = single("lower_edge_hertz", lower), single("upper_edge_hertz", upper)
    require(0 <= bands <= _MAX_MEL_BINS, f"num_mel_bins is {bands}, and must be from 0 to {_MAX_MEL_BINS}")
    require(length > 0 and rate > 0, f"dft_length and sample_rate must be positive, and are {length} and {rate}")
    require(0 <= low <= high <= rate, f"the edges, {low} and {high} Hz, must rise and lie from 0 to {rate}")
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False)
    corners = table((700 * np.expm1(mels) * (length + 1.0) // rate).astype(np.float32))

    def weight(index: Indices) -> Scalar:
        row, (left, centre, right) = scalar(index[0], INT64).cast(FLOAT32), [corners[index[1] + k] for k in range(3)]
        slope = where(row < centre, (row - left) / (centre - left), (right - row) / (right - centre))
        return where(row.eq(centre), 1, slope.call("max", 0))

    return tabulate((length // 2 + 1, bands), weight).cast(output_datatype or FLOAT32)
