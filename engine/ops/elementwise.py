"""Arithmetic, comparisons, logic and bitwise operators."""

import math
from collections.abc import Callable, Mapping, Sequence

from engine.dtypes import INT64
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Tensor, elementwise
from engine.ops.operands import as_real, constant_of
from engine.ops.registry import Moved, operator
from engine.ops.rules import require_choice

_UNARY = {
    **{name: name.lower() for name in ("Abs", "Neg", "Floor", "Ceil", "Sqrt", "Exp", "Expm1", "Log1p")},
    **{name: name.lower() for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")},
    **{name: name.lower() for name in ("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")},
    "Round": "rint",
    "Not": "not",
    "BitwiseNot": "not",
}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor")},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
}
_CHEAP_POWERS: Mapping[float, Callable[[Scalar], Scalar]] = {
    -1: lambda x: 1 / x,
    0.5: lambda x: x.call("sqrt"),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}


def _register(name: str, function: str) -> None:
    @operator(name)
    def applied(*operands: Tensor) -> Tensor:
        return operands[0].call(function, *operands[1:])


for _name, _function in (_UNARY | _BINARY).items():
    _register(_name, _function)


@operator("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@operator("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@operator("Where")
def select(condition: Tensor, x: Moved, y: Moved) -> Tensor:
    return condition.where(x, y)


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return as_real(x).call("erf").cast(x.dtype.compute)


@operator("Sign")
def sign(x: Tensor) -> Tensor:
    return elementwise(lambda v: where(v.ne(v), v, (v > 0).cast(v.dtype) - (v < 0).cast(v.dtype)), x)


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return x.ne(x)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return elementwise(lambda v: v.eq(-math.inf) & bool(detect_negative) | v.eq(math.inf) & bool(detect_positive), x)


@operator("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    dtype = x.dtype.compute
    if dtype.is_float:
        if cheap := _CHEAP_POWERS.get(constant_of(exponent)):
            return elementwise(lambda v, _: cheap(v), x, exponent)
        return x.call("pow", exponent.cast(dtype))
    base = as_real(x) if exponent.dtype.is_float else x.cast(INT64)
    return base.call("pow", exponent.cast(base.dtype)).cast(dtype)


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    def floored(dividend: Scalar, divisor: Scalar) -> Scalar:
        rest = dividend.call("rem", divisor)
        zero = where(divisor < 0, scalar(-0.0, rest.dtype), 0)
        return where(rest.eq(0), zero, where((rest < 0).ne(divisor < 0), rest + divisor, rest))

    require_choice("fmod", fmod, (0, 1))
    return a.call("rem", b) if fmod or a.dtype.kind == "uint" else elementwise(floored, a, b)


@operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    return x.call("shl" if require_choice("direction", direction, ("LEFT", "RIGHT")) == "LEFT" else "shr", amount)


def _combined(function: str, inputs: Sequence[Tensor]) -> Tensor:
    """Folds in halves, so that many inputs make a shallow tree."""
    if len(inputs) == 1:
        return inputs[0]
    half = (len(inputs) + 1) // 2
    return _combined(function, inputs[:half]).call(function, _combined(function, inputs[half:]))


@operator("Sum")
def sum_of(*inputs: Tensor) -> Tensor:
    return _combined("add", inputs)


@operator("Mean")
def mean_of(*inputs: Tensor) -> Tensor:
    return _combined("add", inputs) / len(inputs)


@operator("Max")
def max_of(*inputs: Tensor) -> Tensor:
    return _combined("max", inputs)


@operator("Min")
def min_of(*inputs: Tensor) -> Tensor:
    return _combined("min", inputs)
