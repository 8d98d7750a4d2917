"""Reads the `quantization` of an input, a constant or a node."""

from typing import Any

import numpy as np

from engine.dtypes import FLOAT32, DType
from engine.errors import quoted
from engine.graph.fields import read_dtype, read_object, refuse, whole
from engine.graph.model import Quantization
from engine.graph.numbers import to_array


def read_quantization(
    value: Any, pointer: str, dtype: DType | None = None, shape: tuple[int | str | None, ...] | None = None
) -> Quantization | None:
    """A node's quantization names its own dtype, and a tensor's takes `dtype`."""
    if value is None:
        return None
    fields = read_object(value, pointer, ["scale"] if dtype else ["dtype", "scale"], ["zero_point", "axis"])
    dtype = dtype or read_dtype(fields["dtype"], f"{pointer}/dtype")
    if not dtype.is_integer or dtype.itemsize > 4:
        refuse(f"codes are integers of at most 32 bits, not {dtype}", pointer)
    scale = to_array(fields["scale"], FLOAT32, f"{pointer}/scale")
    zero_point = to_array(fields.get("zero_point", 0), dtype, f"{pointer}/zero_point")
    if scale.ndim > 1 or not scale.size or not (np.isfinite(scale) & (scale > 0)).all():
        refuse("a scale is a positive, finite number, or a list of them", f"{pointer}/scale")
    if zero_point.shape not in ((), (scale.size,)):
        refuse(f"there are {scale.size} scales and {zero_point.size} zero points", f"{pointer}/zero_point")
    axis = _axis(whole(fields.get("axis")), scale.size, shape, pointer) if scale.ndim else None
    axis = axis if scale.size > 1 else None
    scales = tuple(float(str(number)) for number in scale.flat)  # the shortest decimal of each float32
    return Quantization(dtype, scales, tuple(np.broadcast_to(zero_point, scale.size).tolist()), axis)


def _axis(axis: Any, count: int, shape: tuple[int | str | None, ...] | None, pointer: str) -> int | None:
    if axis is None:
        return None if count == 1 else refuse("a list of scales needs an axis", pointer)
    if type(axis) is not int or abs(axis) > 64:
        refuse(f"expected an axis, got {quoted(axis)}", f"{pointer}/axis")
    if shape is None:
        return axis
    if not -len(shape) <= axis < len(shape):
        refuse(f"axis {axis} is out of range for rank {len(shape)}", f"{pointer}/axis")
    if shape[axis] != count:
        refuse(f"there are {count} scales, and axis {axis} has the size {quoted(shape[axis])}", f"{pointer}/scale")
    return axis % len(shape)
