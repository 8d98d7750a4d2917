"""ONNX's quantization operators. Products read their 8-bit operands as they are, and sum exactly in int32."""

from typing import Any

from engine.dtypes import FLOAT32, INT32, UINT8, DType
from engine.ir.guards import require, same
from engine.ir.index import ceil_div
from engine.ir.tensor import Tensor, broadcast_shapes
from engine.ops.casts import cast
from engine.ops.convolution import conv
from engine.ops.matmul import matmul
from engine.ops.operands import one_element
from engine.ops.registry import normal_axis, operator
from engine.ops.rules import (
    replaced,
    require_shape,
)


def _along(name: str, parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole tensor, for each slice or for each block, ready to broadcast against `x`."""
    require(block_size >= 0, f"block_size can't be negative: {block_size}")
    if parameter.size == 1 and parameter.rank <= 1 and not block_size:
        return parameter.reshape(())
    axis = normal_axis(axis, x.rank)
    if block_size:
        require_shape(name, parameter, replaced(x.shape, axis, ceil_div(x.shape[axis], block_size)))
        return parameter.reindex(x.shape, lambda index: replaced(index, axis, index[axis] // block_size))
    require_shape(name, parameter, [x.shape[axis]])
    return parameter.reshape([x.shape[axis]] + [1] * (x.rank - 1 - axis))


def _codes(steps: Tensor, zero_point: Tensor | None, to: DType) -> Tensor:
    """Rounds half to even, and saturates."""
    rounded = steps.call("rint")
    return (rounded if zero_point is None else rounded + zero_point.cast(steps.dtype.compute)).cast(to)


def _centred(codes: Tensor, zero_point: Tensor | None) -> Tensor:
    return codes.cast(INT32) if zero_point is None else codes.cast(INT32) - zero_point.cast(INT32)


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None,
    precision: DType | None,
    saturate: int = 1,
) -> Tensor:
    to = output_dtype or (zero_point.dtype if zero_point else UINT8)
    precision = precision or (x.dtype if x.dtype is scale.dtype and x.dtype.is_float else FLOAT32)
    require(precision.is_float, f"precision is {precision}, and must be a float type")
    steps = (x.cast(precision) / _along("y_scale", scale, x, axis, block_size).cast(precision)).cast(precision)
    if zero_point is not None:
        require(zero_point.dtype is to, f"output_dtype is {to}, and y_zero_point is {zero_point.dtype}")
        zero_point = _along("y_zero_point", zero_point, x, axis, block_size)
    if not to.is_float:
        return _codes(steps, zero_point, to)
    if zero_point is not None:
        steps = zero_point.eq(0).where(steps, steps + zero_point.cast(precision))  # adding 0 would lose the sign of -0
    return cast(steps, to=to, saturate=saturate)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None,
) -> Tensor:
    steps = x.cast(FLOAT32)
    if zero_point is not None:
        steps -= _along("x_zero_point", zero_point, x, axis, block_size).cast(FLOAT32)
    to = output_dtype or scale.dtype
    return (steps * _along("x_scale", scale, x, axis, block_size).cast(FLOAT32)).cast(to.compute).stored_as(to)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (x.reduce(op, range(x.rank), keepdims=False).call(op, 0) for op in ("min", "max"))
    scale = low.eq(high).where(1, (high - low) / 255)
    zero_point = _codes(-low / scale, None, UINT8)
    return _codes(x / scale, zero_point, UINT8), scale, zero_point


def _by_line(name: str, parameter: Tensor, matrix: Tensor, summed: int) -> Tensor:
    """A parameter of a whole matrix, or of each row or column, which is constant along the `summed` axis."""
    if parameter.size == 1 or matrix.rank < 2:
        return one_element(name, parameter)
    lines = replaced(matrix.shape, matrix.rank + summed, 1)
    shaped = parameter.reshape((*parameter.shape, 1)) if parameter.rank == 1 and summed == -1 else parameter
    whole = broadcast_shapes(shaped.shape, lines)
    fits = len(whole) == len(lines) and all(map(same, whole, lines))
    require(fits, f"{name} is {list(parameter.shape)}, which doesn't broadcast to {list(lines)}")
    return shaped


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero_point: Tensor | None, b_zero_point: Tensor | None) -> Tensor:
    left = _centred(a, a_zero_point and _by_line("a_zero_point", a_zero_point, a, -1))
    return matmul(left, _centred(b, b_zero_point and _by_line("b_zero_point", b_zero_point, b, -2)))


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    factor = _by_line("a_scale", a_scale, a, -1) * _by_line("b_scale", b_scale, b, -2) / one_element("y_scale", y_scale)
    if factor.rank and min(a.rank, b.rank) == 1:  # the product has lost the vector's axis
        factor = factor.reshape(factor.shape[:-1] if b.rank == 1 else (*factor.shape[:-2], factor.shape[-1]))
    return _codes(sums.cast(FLOAT32) * factor, one_element("y_zero_point", y_zero_point), y_zero_point.dtype)


@operator("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero_point: Tensor | None, w_zero_point: Tensor | None, **window: Any
) -> Tensor:
    """Padding is the zero point, which is 0 once centred."""
    image = _centred(x, x_zero_point and one_element("x_zero_point", x_zero_point))
    return conv(image, _centred(w, w_zero_point and _along("w_zero_point", w_zero_point, w, 0)), None, **window)


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None,
    **window: Any,
) -> Tensor:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, **window)
    require_shape("B", bias, w.shape[:1])
    if bias is not None:
        sums += _along("B", bias, sums, 1)
    factor = one_element("x_scale", x_scale) * _along("w_scale", w_scale, sums, 1) / one_element("y_scale", y_scale)
    return _codes(sums.cast(FLOAT32) * factor, one_element("y_zero_point", y_zero_point), y_zero_point.dtype)
