"""The bits of the storage types, as scalar expressions. A code is an int32 that holds a stored value's bits."""

import math

import numpy as np

from engine.dtypes import BFLOAT16, FLOAT8E8M0, FLOAT32, INT32, DType
from engine.ir.scalar import Scalar, scalar, where

_MANTISSA = 23
_BIAS = 127
_MAGNITUDE = 0x7FFFFFFF


def _code_of(value: float, dtype: DType) -> int:
    with np.errstate(all="ignore"):
        return int(np.array(value, np.float32).astype(dtype.numpy).view(f"u{dtype.itemsize}"))


def _value_of(code: int, dtype: DType) -> float:
    return float(np.array(code, f"u{dtype.itemsize}").view(dtype.numpy))


def decode(code: Scalar, dtype: DType) -> Scalar:
    """The value that a code stands for, in the type computed in."""
    sign = 1 << dtype.bits - 1
    if dtype.is_integer:
        value = code & 2 * sign - 1
        return (value.call("xor", sign) - sign if dtype.kind == "int" else value).cast(dtype.compute)
    if dtype is BFLOAT16:
        return code.call("shl", 16).bitcast(FLOAT32)
    if dtype is FLOAT8E8M0:
        power = where(code.eq(0), 1 << _MANTISSA - 1, code.call("shl", _MANTISSA)).bitcast(FLOAT32)
        return where(code.eq(255), math.nan, power)
    info = dtype.info
    magnitude = code & sign - 1
    rebias = _BIAS - 1 + info.minexp << _MANTISSA
    normal = (magnitude.call("shl", _MANTISSA - info.nmant) + rebias).bitcast(FLOAT32)
    value = where(magnitude < 1 << info.nmant, magnitude.cast(FLOAT32) * float(info.smallest_subnormal), normal)
    if (beyond := _code_of(float(info.max), dtype) + 1) < sign:
        value = where(magnitude < beyond, value, where(magnitude > beyond, math.nan, _float(_value_of(beyond, dtype))))
    value = where((code & sign).eq(0), value, -value)
    return where(code.eq(sign), math.nan, value) if math.isnan(_value_of(sign, dtype)) else value


def _float(value: float) -> Scalar:
    return scalar(value, FLOAT32)


def encode(value: Scalar, dtype: DType) -> Scalar:
    """The code of the nearest value, ties to even. Integers wrap, and floats overflow as the type has them do."""
    sign = 1 << dtype.bits - 1
    if dtype.is_integer:
        return value.cast(INT32) & 2 * sign - 1
    bits = value.cast(FLOAT32).bitcast(INT32)
    magnitude = bits & _MAGNITUDE
    if dtype is FLOAT8E8M0:
        nearest = (magnitude + (1 << _MANTISSA - 1)).call("shr", _MANTISSA)
        nearest = where(magnitude < 3 << _MANTISSA - 2, 0, nearest)
        return where((value > 0) & (value < math.inf), nearest, 255)
    info = dtype.info
    dropped = _MANTISSA - info.nmant
    rounded = magnitude + ((1 << dropped - 1) - 1) + (magnitude.call("shr", dropped) & 1)
    code = rounded.call("shr", dropped) - (_BIAS - 1 + info.minexp << info.nmant)
    if dtype is not BFLOAT16:
        size = magnitude.bitcast(FLOAT32)
        steps = (size / float(info.smallest_subnormal)).call("rint").cast(INT32)
        code = where(size < float(info.smallest_normal), steps, code)
    code = where(code > _code_of(float(info.max), dtype), _code_of(math.inf, dtype), code)
    signed = bits < 0 if _code_of(-0.0, dtype) else (bits < 0) & code.ne(0)
    nan = where(bits < 0, _code_of(-math.nan, dtype), scalar(_code_of(math.nan, dtype), INT32))
    return where(value.ne(value), nan, where(signed, code | sign, code))
