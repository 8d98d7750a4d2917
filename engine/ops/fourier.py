"""Discrete Fourier transforms, in n log n for any length.

A complex tensor has a last axis of two; a real one may have a last axis of one. A transform is a chain of products
with small DFT matrices, so it runs on the matrix kernels.
"""

import math

from engine.dtypes import DType
from engine.ir.guards import holds, require
from engine.ir.index import Index, Size, minimum
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, contract, tabulate
from engine.ops.registry import Ints, Sizes, normal_axis, operator
from engine.ops.rules import (
    require_choice,
    require_rank,
    require_shape,
    single,
)

_RADIX = 32
"""The largest factor taken out of a length at a time, where it has a choice."""
_DIRECT = 128
"""The longest transform that is one matrix product."""


def turn(numerator: Index, denominator: Size, dtype: DType) -> tuple[Scalar, Scalar]:
    """The cosine and sine of a fraction of a circle. Whole quarters are taken out in integers, so they are exact."""
    fraction = numerator % denominator
    quarters = (8 * fraction + denominator) // (2 * denominator)
    angle = scalar(4 * fraction - quarters * denominator, dtype) / denominator * (math.pi / 2)
    cosine, sine = angle.call("cos"), angle.call("sin")
    cosine, sine = where(quarters % 2 > 0, -sine, cosine), where(quarters % 2 > 0, cosine, sine)
    return where(quarters % 4 > 1, -cosine, cosine), where(quarters % 4 > 1, -sine, sine)


def _part(part: Index, real: Scalar, imaginary: Scalar) -> Scalar:
    return where(part < 1, real, imaginary)


def _times(x: Tensor, at: Indices, factors: Tensor, where_in: Indices, part: Index) -> Scalar:
    """One part of the complex product of two elements."""
    a, b, c, d = x[(*at, 0)], x[(*at, 1)], factors[(*where_in, 0)], factors[(*where_in, 1)]
    return _part(part, a * c - b * d, a * d + b * c)


def _direct(x: Tensor, n: Size, sign: int) -> Tensor:
    def entry(index: Indices) -> Scalar:
        j, source, k, part = index
        cosine, sine = turn(sign * j * k, n, x.dtype.compute)
        return _part(source, _part(part, cosine, sine), _part(part, -sine, cosine))

    matrix = tabulate((n, x.shape[-1], n, 2), entry)
    return contract((*x.shape[:-2], n, 2), (n, x.shape[-1]), lambda i, k: (x[i[:-2] + k], matrix[k + i[-2:]]))


def _split(x: Tensor, first: int, second: int, sign: int) -> Tensor:
    """Cooley and Tukey's: transforms of the first length, twiddles, and transforms of the second."""
    batch, parts = x.shape[:-2], x.shape[-1]
    columns = x.reindex((*batch, second, first, parts), lambda i: (*i[:-3], i[-2] * second + i[-3], i[-1]))
    partial = transform(columns, first, sign)
    twiddles = tabulate(
        (second, first, 2), lambda i: _part(i[2], *turn(sign * i[0] * i[1], first * second, x.dtype.compute))
    )
    rows = tabulate(
        (*batch, first, second, 2),
        lambda i: _times(partial, (*i[:-3], i[-2], i[-3]), twiddles, (i[-2], i[-3]), i[-1]),
    )
    whole = transform(rows, second, sign)
    return whole.reindex((*batch, first * second, 2), lambda i: (*i[:-2], i[-2] % first, i[-2] // first, i[-1]))


def _chirped(x: Tensor, n: Size, sign: int) -> Tensor:
    """Bluestein's: a convolution with a chirp, padded to a power of two. One power serves a range of lengths."""
    batch, dtype = x.shape[:-2], x.dtype.compute
    padded = 2 * _DIRECT
    while not holds(2 * n - 1 <= padded):
        padded *= 2

    def wrapped(index: Indices) -> Scalar:
        distance = minimum(index[0], padded - index[0])
        return where(distance < n, _part(index[1], *turn(-sign * distance * distance, 2 * n, dtype)) / padded, 0)

    def scaled(values: Tensor, factors: Tensor, length: Size) -> Tensor:
        return tabulate((*batch, length, 2), lambda i: _times(values, i[:-1], factors, i[-2:-1], i[-1]))

    chirp = tabulate((n, 2), lambda i: _part(i[1], *turn(sign * i[0] * i[0], 2 * n, dtype)))
    signal = transform(scaled(x, chirp, n), padded, -1)
    kernel = transform(tabulate((padded, 2), wrapped), padded, -1)
    return scaled(transform(scaled(signal, kernel, padded), padded, 1), chirp, n)


def transform(x: Tensor, n: Size, sign: int) -> Tensor:
    """The unscaled transform along the last axis but one, cut or padded with zeros to `n`. Forward is `sign` -1."""
    if holds(n <= _DIRECT):
        return _direct(x, n, sign)
    if isinstance(n, int):
        for first in (*range(min(_RADIX, math.isqrt(n)), 1, -1), *range(_RADIX, _DIRECT)):
            if n % first == 0:
                return _split(x, first, n // first, sign)
    return _chirped(x, n, sign)


def _one_side(spectrum: Tensor) -> Tensor:
    return spectrum.reindex((*spectrum.shape[:-2], spectrum.shape[-2] // 2 + 1, 2), lambda index: index)


def _both_sides(half: Tensor, n: Size) -> Tensor:
    """A real signal's whole spectrum, from its first half."""

    def element(index: Indices) -> Scalar:
        k, part = index[-2:]
        value = half[(*index[:-2], minimum(k, n - k), part)]
        return where(2 * k > n, _part(part, value, -value), value)

    return tabulate((*half.shape[:-2], n, 2), element)


def _require_signal(x: Tensor) -> None:
    message = f"the input must have rank 2 or more and a last size of 1 (real) or 2 (complex), and is {list(x.shape)}"
    require(x.rank >= 2, message)
    require(x.shape[-1] >= 1, message)
    require(x.shape[-1] <= 2, message)


def _require_length(name: str, n: Size) -> None:
    require(n >= 1, f"{name} is {n}, and must be positive")
    require(n < 2**30, f"{name} is {n}, and must be below 2^30")


@operator("DFT")
def dft(x: Tensor, dft_length: Sizes | None, axis: Ints | None, *, inverse: int, onesided: int) -> Tensor:
    _require_signal(x)
    along = normal_axis(-2 if axis is None else axis if isinstance(axis, int) else single("axis", axis), x.rank)
    require(along < x.rank - 1, f"axis {along} holds the real and imaginary parts")
    size = x.shape[along]
    n = single("dft_length", dft_length) if dft_length is not None else 2 * (size - 1) if inverse and onesided else size
    _require_length("dft_length", n)
    order = [a for a in range(x.rank - 1) if a != along] + [along, x.rank - 1]
    lines = x.transpose(order)
    if not inverse:
        result = _one_side(transform(lines, n, -1)) if onesided else transform(lines, n, -1)
    else:
        whole = transform(_both_sides(lines, n) if onesided else lines, n, 1)
        result = tabulate((*whole.shape[:-1], 1 if onesided else 2), lambda index: whole[index] / n)
    return result.transpose([order.index(a) for a in range(x.rank)])


@operator("STFT")
def stft(x: Tensor, frame_step: Sizes, window: Tensor | None, frame_length: Sizes | None, *, onesided: int) -> Tensor:
    require_rank("signal", x, 3)
    _require_signal(x)
    require_choice("onesided", onesided, (0, 1))
    batch, samples, parts = x.shape
    step = single("frame_step", frame_step)
    n = single("frame_length", frame_length) if frame_length is not None else window.size if window else samples
    _require_length("frame_step", step)
    _require_length("frame_length", n)
    require(n <= samples, f"a frame has {n} samples, and the signal only {samples}")
    require_shape("window", window, [n])
    frames = x.reindex((batch, (samples - n) // step + 1, n, parts), lambda i: (i[0], i[1] * step + i[2], i[3]))
    spectrum = transform(frames * window.reshape((n, 1)) if window else frames, n, -1)
    return _one_side(spectrum) if onesided else spectrum
