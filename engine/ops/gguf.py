"""DequantizePacked: the block formats of GGUF files, decoded element by element so that decoding fuses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from engine.dtypes import FLOAT32, INT8, INT32, Array, DType
from engine.errors import UnsupportedOperator
from engine.ir.guards import require
from engine.ir.index import Index, product
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Tensor, table, tabulate
from engine.ops.registry import operator
from engine.ops.rules import (
    require_shape,
)

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
_TWICE_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)
_POWERS_OF_THREE = np.array([1, 3, 9, 27, 81], np.int32)


@dataclass(frozen=True)
class _Block:
    data: Tensor
    start: Index

    def byte(self, offset: Index) -> Scalar:
        return self.data[self.start + offset].cast(INT32)

    def signed(self, offset: Index) -> Scalar:
        return self.data[self.start + offset].bitcast(INT8).cast(FLOAT32)

    def word(self, offset: int, size: int) -> Scalar:
        return sum((self.byte(offset + k).call("shl", 8 * k) for k in range(1, size)), self.byte(offset))

    def half(self, offset: int) -> Scalar:
        bits = self.word(offset, 2)
        magnitude = _small_float(bits & 0x7FFF, 10, 15)
        magnitude = where(
            (bits & 0x7C00).eq(0x7C00), ((bits & 0x7FFF).call("shl", 13) | 0x7F800000).bitcast(FLOAT32), magnitude
        )
        return where(bits > 0x7FFF, -magnitude, magnitude)

    def field(self, offset: int, bits: int, run: int, i: Index) -> Scalar:
        """Field `i`, where each run of bytes holds its first fields in the lowest bits, and the next ones above."""
        planes = 8 // bits
        byte = self.byte(offset + i // (run * planes) * run + i % run)
        return byte.call("shr", i // run % planes * bits) & ((1 << bits) - 1)


def _small_float(bits: Scalar, mantissa: int, bias: int) -> Scalar:
    normal = (bits + ((127 - bias) << mantissa)).call("shl", 23 - mantissa).bitcast(FLOAT32)
    return where(bits < 2**mantissa, _real(bits) * 2.0 ** (1 - bias - mantissa), normal)


def _real(code: Scalar) -> Scalar:
    return code.cast(FLOAT32)


def _looked_up(values: Array, code: Scalar) -> Scalar:
    return table(values)[code.as_index(len(values), checked=False)]


def _five_bits(b: _Block, offset: int, i: Index) -> Scalar:
    return b.field(offset + 4, 4, 16, i) + 16 * b.field(offset, 1, 1, i)


def _q2_k(b: _Block, i: Index) -> Scalar:
    scales = b.byte(i // 16)
    return b.half(80) * _real(scales & 15) * _real(b.field(16, 2, 32, i)) - b.half(82) * _real(scales.call("shr", 4))


def _q3_k(b: _Block, i: Index) -> Scalar:
    scale = b.field(96, 4, 8, i // 16) + 16 * b.field(104, 2, 4, i // 16) - 32
    return b.half(108) * _real(scale) * _real(b.field(32, 2, 32, i) + 4 * b.field(0, 1, 32, i) - 4)


def _with_six_bit_scales(b: _Block, i: Index, code: Scalar) -> Scalar:
    def six_bits(which: int) -> Scalar:
        own = b.byte(4 + 4 * which + i // 32 % 4)
        return _real(where(i < 128, own & 63, b.field(12, 4, 4, 4 * which + i // 32 % 4) + 16 * own.call("shr", 6)))

    return b.half(0) * six_bits(0) * _real(code) - b.half(2) * six_bits(1)


def _q6_k(b: _Block, i: Index) -> Scalar:
    return b.half(208) * b.signed(192 + i // 16) * _real(b.field(0, 4, 64, i) + 16 * b.field(128, 2, 32, i) - 32)


def _iq4_xs(b: _Block, i: Index) -> Scalar:
    scale = b.field(4, 4, 1, i // 32) + 16 * b.field(2, 2, 1, i // 32) - 32
    return b.half(0) * _real(scale) * _looked_up(_NONLINEAR, b.field(8, 4, 16, i))


def _tq1_0(b: _Block, i: Index) -> Scalar:
    def shifted(offset: int, run: int, j: Index) -> Scalar:
        return b.byte(offset + j % run) * table(_POWERS_OF_THREE)[j // run]

    fraction = where(i < 160, shifted(0, 32, i), where(i < 240, shifted(32, 16, i - 160), shifted(48, 4, i - 240)))
    return b.half(52) * _real(((fraction & 255) * 3).call("shr", 8) - 1)


def _mxfp4(b: _Block, i: Index) -> Scalar:
    exponent = b.byte(0)
    scale = where(exponent < 2, scalar(2**21, INT32).call("shl", exponent), (exponent - 1).call("shl", 23))
    return scale.bitcast(FLOAT32) * _looked_up(_TWICE_FLOAT4, b.field(1, 4, 16, i))


def _nvfp4(b: _Block, i: Index) -> Scalar:
    scale = where(b.byte(i // 16).eq(127), 0, _small_float(b.byte(i // 16) & 127, 3, 8))
    return scale * _looked_up(_TWICE_FLOAT4, b.field(4, 4, 8, i))


_Format: TypeAlias = tuple[int, int, Callable[[_Block, Index], Scalar]]
"""A block's elements, its bytes, and the value of one element."""

FORMATS: Mapping[str, _Format] = {
    "gguf:q1_0": (128, 18, lambda b, i: b.half(0) * _real(2 * b.field(2, 1, 1, i) - 1)),
    "gguf:q2_0": (64, 18, lambda b, i: b.half(0) * _real(b.field(2, 2, 1, i) - 1)),
    "gguf:q4_0": (32, 18, lambda b, i: b.half(0) * _real(b.field(2, 4, 16, i) - 8)),
    "gguf:q4_1": (32, 20, lambda b, i: b.half(0) * _real(b.field(4, 4, 16, i)) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b, i: b.half(0) * _real(_five_bits(b, 2, i) - 16)),
    "gguf:q5_1": (32, 24, lambda b, i: b.half(0) * _real(_five_bits(b, 4, i)) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b, i: b.half(0) * b.signed(2 + i)),
    "gguf:q8_1": (32, 36, lambda b, i: b.half(0) * b.signed(4 + i)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b, i: _with_six_bit_scales(b, i, b.field(16, 4, 32, i))),
    "gguf:q5_k": (
        256,
        176,
        lambda b, i: _with_six_bit_scales(b, i, b.field(48, 4, 32, i) + 16 * b.field(16, 1, 32, i)),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b, i: b.word(0, 4).bitcast(FLOAT32) * b.signed(4 + i)),
    "gguf:iq4_nl": (32, 18, lambda b, i: b.half(0) * _looked_up(_NONLINEAR, b.field(2, 4, 16, i))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b, i: b.half(64) * _real(b.field(0, 2, 32, i) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: DType | None) -> Tensor:
    if format not in FORMATS:
        raise UnsupportedOperator(f"the format {format!r} is not supported, only {', '.join(FORMATS)}")
    elements, size, decode = FORMATS[format]
    require(min(shape, default=-1) >= 0, f"shape must have one or more sizes, none negative, and is {shape}")
    require(shape[-1] % elements == 0, f"shape is {shape}, and must end in a multiple of a block's {elements} elements")
    blocks = product(shape) // elements
    require_shape("x", x, [blocks * size])
    decoded = tabulate((blocks, elements), lambda index: decode(_Block(x, index[0] * size), index[1]))
    return decoded.reshape(shape).cast(output_dtype or FLOAT32)
