"""Conversions between element types."""

import math

from engine.dtypes import BOOL, BY_NAME, FLOAT8E8M0, FLOAT32, INT32, UINT8, DType
from engine.ir.codes import decode, encode
from engine.ir.guards import require
from engine.ir.scalar import Scalar, where
from engine.ir.tensor import Tensor, tabulate
from engine.ops.registry import operator
from engine.ops.rules import require_choice

_ROUNDING = {"down": 0, "nearest": 2**22, "up": 2**23 - 1}
"""What to add to a float32's bits before dropping its mantissa."""


def converted(value: Scalar, to: DType, *, saturate: bool = True, round_mode: str = "up") -> Scalar:
    """A value as ONNX casts it. The options concern the 8-bit floats."""
    if not to.is_narrow:
        return value.cast(to)
    if to.is_integer:
        if value.dtype.is_float:  # ONNX leaves a float out of range open, and its tests expect 0
            value = where((value > to.limits[0] - 1) & (value < to.limits[1] + 1), value, 0)
        return value.cast(INT32).cast(to)
    value = value.cast(FLOAT32)
    if to is FLOAT8E8M0:
        return _power_of_two(abs(value), saturate, round_mode)
    largest = float(to.info.max)
    return (value.call("max", -largest).call("min", largest) if saturate else value).cast(to)


def _power_of_two(value: Scalar, saturate: bool, round_mode: str) -> Scalar:
    nudge = _ROUNDING[require_choice("round_mode", round_mode, _ROUNDING)]
    # Doubling makes the type's least value a normal float32.
    small = value < 1
    bits = where(small, value * 2, value).bitcast(INT32).call("max", 2**23)
    code = (bits + nudge).call("shr", 23) - small.cast(INT32)
    return decode(where(value < math.inf, code.call("min", 254) if saturate else code, 255), FLOAT8E8M0)


@operator("Cast")
def cast(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if to is x.dtype:
        return x
    return tabulate(x.shape, lambda i: converted(x[i], to, saturate=bool(saturate), round_mode=round_mode), to)


@operator("CastLike")
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=target.dtype, saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: DType) -> Tensor:
    require(x.dtype.bits == to.bits, f"{x.dtype} has {x.dtype.bits} bits, and {to} has {to.bits}")
    unsigned = BY_NAME[f"uint{8 * to.itemsize}"]

    def bits_of(value: Scalar) -> Scalar:
        if x.dtype.widens_to:
            return encode(value, x.dtype).cast(unsigned)
        return value.cast(UINT8) if x.dtype is BOOL else value.bitcast(unsigned)

    def value_of(bits: Scalar) -> Scalar:
        if to.widens_to:
            return decode(bits.cast(INT32), to)
        return bits.cast(BOOL) if to is BOOL else bits.bitcast(to)

    return tabulate(x.shape, lambda index: value_of(bits_of(x[index])), to)
