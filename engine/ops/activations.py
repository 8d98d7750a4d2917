"""Activation functions. Those that take a `Value` apply to a scalar or to a whole tensor."""

import math
from typing import TypeVar

from engine.dtypes import FLOAT64
from engine.ir.scalar import Scalar, const, where
from engine.ir.tensor import Tensor, elementwise
from engine.ops.operands import as_real, broadcast_to, one_element
from engine.ops.registry import operator
from engine.ops.rules import require_choice, require_shape

Value = TypeVar("Value", Scalar, Tensor)

_LOG_TAIL = (
    -8.90790204e-7,
    1.46436041e-5,
    -7.12242254e-5,
    -2.25770884e-4,
    0.00505104056,
    -0.036480967,
    -0.318273574,
    -0.797887504,
)
"""A minimax fit of `log(erfc(a / sqrt(2))) / a`, highest degree first."""


@operator("Relu")
def relu(x: Value) -> Value:
    return x.call("max", 0)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return (x < 0).where(x * alpha, x)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * broadcast_to("slope", slope, x.shape), x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float) -> Value:
    return (x > alpha).where(x, 0)


@operator("Elu")
def elu(x: Value, *, alpha: float) -> Value:
    return (x < 0).where(alpha * x.call("expm1"), x)


@operator("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return (x < 0).where(alpha * (x / alpha).call("expm1"), x)


@operator("Sigmoid")
def sigmoid(x: Value) -> Value:
    return 1 / (1 + (0 - x).call("exp"))


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return (x * alpha + beta).call("max", 0).call("min", 1)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@operator("Swish")
def swish(x: Value, *, alpha: float) -> Value:
    return x * sigmoid(x * alpha)


@operator("Softplus")
def softplus(x: Value) -> Value:
    return relu(x) + (-abs(x)).call("exp").call("log1p")


@operator("Softsign")
def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return x * softplus(x).call("tanh")


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if require_choice("approximate", approximate, ("none", "tanh")) == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and doesn't cancel for negative u.
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    if x.dtype is FLOAT64:
        return 0.5 * x * (1 + (x * math.sqrt(0.5)).call("erf"))
    return x * elementwise(_normal_distribution, x)


def _normal_distribution(x: Scalar) -> Scalar:
    """The cumulative one, from its tail: in float32, `1 + erf` has lost half its digits by -4."""
    slope = const(_LOG_TAIL[0], x.dtype)
    for coefficient in _LOG_TAIL[1:]:
        slope = slope.call("fma", abs(x), coefficient)
    tail = 0.5 * (slope * abs(x)).call("exp")
    return where(x < 0, tail, 1 - tail)


@operator("GeGLU")
def geglu(gate: Tensor, x: Tensor, *, approximate: str) -> Tensor:
    require_shape("B", x, gate.shape)
    return gelu(gate, approximate=approximate) * x


@operator("SwiGLU")
def swiglu(gate: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    require_shape("B", x, gate.shape)
    return swish(gate, alpha=alpha) * x


@operator("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    shrunk = elementwise(lambda v: where(v < -lambd, v + bias, where(v > lambd, v - bias, 0)), as_real(x))
    return shrunk.cast(x.dtype.compute)


@operator("Clip")
def clip_by_attributes(x: Tensor, *, min: float, max: float) -> Tensor:
    return x.call("max", min).call("min", max)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    x = x if low is None else x.call("max", one_element("min", low))
    return x if high is None else x.call("min", one_element("max", high))
