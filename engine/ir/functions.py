"""The scalar functions: what each one means, stated in NumPy, and about what it costs.

Operands of one function have one type. Integers wrap, and NaN and infinity behave as in NumPy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from engine.dtypes import Array, DType


@dataclass(frozen=True)
class Function:
    numpy: Callable[..., Array]
    cost: int = 1
    """In additions."""
    compares: bool = False


def _divide(a: Array, b: Array) -> Array:
    """Integers round toward zero, and give 0 for a divisor of 0."""
    quotient: Array = a / b if a.dtype.kind == "f" else (a - _remainder(a, b)) // b
    return quotient


def _remainder(a: Array, b: Array) -> Array:
    """Has the sign of the dividend."""
    remainder: Array = np.fmod(a, b)
    return remainder


def _power(a: Array, b: Array) -> Array:
    """An integer's negative power rounds toward zero."""
    if a.dtype.kind != "i":
        return np.asarray(np.power(a, b))
    return np.where((b < 0) & (a != 1) & (a != -1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _multiply_add(a: Array, b: Array, c: Array) -> Array:
    """For floats. Kernels round it once."""
    return np.asarray(a.astype(np.float64) * b + c)


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def convert(x: Array, to: DType) -> Array:
    """A cast. From floats to integers it rounds toward zero and saturates, and NaN gives 0."""
    if x.dtype.kind == "f" and to.is_integer:
        low, high = (np.array(limit, to.numpy) for limit in to.limits)
        exact = np.where(np.isnan(x), 0, x).astype(to.numpy)
        x = np.where(x >= float(high), high, np.where(x <= float(low), low, exact))
    return x.astype(to.numpy, copy=False).astype(to.compute.numpy, copy=False)


FUNCTIONS = {
    "add": Function(np.add),
    "sub": Function(np.subtract),
    "mul": Function(np.multiply),
    "fma": Function(_multiply_add),
    "div": Function(_divide, 4),
    "rem": Function(_remainder, 24),
    "pow": Function(_power, 48),
    "min": Function(np.minimum),
    "max": Function(np.maximum),
    "neg": Function(np.negative),
    "abs": Function(np.abs),
    "and": Function(np.bitwise_and),
    "or": Function(np.bitwise_or),
    "xor": Function(np.bitwise_xor),
    "not": Function(np.invert),
    "shl": Function(np.left_shift),
    "shr": Function(np.right_shift),
    "lt": Function(np.less, compares=True),
    "le": Function(np.less_equal, compares=True),
    "eq": Function(np.equal, compares=True),
    "ne": Function(np.not_equal, compares=True),
    "where": Function(np.where),
    "floor": Function(np.floor),
    "ceil": Function(np.ceil),
    "rint": Function(np.rint),
    "sqrt": Function(np.sqrt, 6),
    "erf": Function(_erf, 20),
    **{name: Function(getattr(np, name), 16) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    **{
        name: Function(getattr(np, name), 32)
        for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
    },
}


def call(op: str, dtype: DType, operands: list[Array]) -> Array:
    """Applies a function, or one of the two casts, whose result has type `dtype`."""
    with np.errstate(all="ignore"):
        if op == "cast":
            return convert(operands[0], dtype)
        if op == "bitcast":
            return operands[0].view(dtype.numpy)
        return np.asarray(FUNCTIONS[op].numpy(*operands), dtype.numpy)


def identity(op: str, dtype: DType) -> float:
    """What a reduction over nothing gives."""
    return {"add": 0, "dot": 0, "mul": 1, "max": dtype.limits[0], "min": dtype.limits[1]}[op]
