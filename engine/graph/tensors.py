"""Decodes the API's tensors from plain Python data."""

import math
from typing import Any

import numpy as np
import pybase64

from engine.dtypes import BOOL, Array, DType
from engine.errors import quoted
from engine.graph.fields import read_dtype, read_object, read_shape, refuse
from engine.graph.model import TensorType
from engine.graph.numbers import to_array
from engine.graph.quantization import read_quantization


def decode_tensor(value: Any, declared: TensorType | None = None, pointer: str = "") -> Array:
    """A tensor object, or, where a type is declared, a bare list or number. A run checks the declared shape."""
    if not isinstance(value, dict):
        if declared is None:
            refuse(f"expected an object with a dtype and data, got {quoted(value)}", pointer)
        return _completed(to_array(value, declared.dtype, pointer), declared)
    optional = ["dtype", "shape", "data", "base64", "quantization"]
    fields = read_object(value, pointer, [] if declared else ["dtype"], optional)
    dtype = declared.dtype if declared and "dtype" not in fields else read_dtype(fields["dtype"], f"{pointer}/dtype")
    if declared and dtype is not declared.dtype:
        refuse(f"the tensor is {dtype}, and the graph declares {declared.dtype}", f"{pointer}/dtype")
    array = _contents(fields, dtype, pointer)
    quantization = read_quantization(fields.get("quantization"), f"{pointer}/quantization", dtype, array.shape)
    if declared is None:
        return array
    if quantization and quantization != declared.quantization:
        refuse("the tensor's quantization is not the one that the graph declares", f"{pointer}/quantization")
    return array if "shape" in fields else _completed(array, declared)


def _contents(fields: dict[str, Any], dtype: DType, pointer: str) -> Array:
    if ("data" in fields) == ("base64" in fields):
        refuse("a tensor has either 'data' or 'base64'", pointer)
    shape = None if fields.get("shape") is None else read_shape(fields["shape"], f"{pointer}/shape")
    if "base64" in fields:
        if shape is None:
            refuse("a tensor with 'base64' needs a 'shape'", pointer)
        return _from_base64(fields["base64"], dtype, shape, f"{pointer}/base64")
    array = to_array(fields["data"], dtype, f"{pointer}/data")
    if shape is None:
        return array
    nested = array.shape == shape[: array.ndim]
    if array.size != math.prod(shape) or not (nested or array.ndim == 1):
        refuse(f"the data has the shape {list(array.shape)}, which doesn't fit {list(shape)}", f"{pointer}/data")
    return array.reshape(shape)


def _from_base64(text: Any, dtype: DType, shape: tuple[int, ...], pointer: str) -> Array:
    if not isinstance(text, str):
        refuse(f"expected a string, got {quoted(text)}", pointer)
    try:
        data = pybase64.b64decode(text, validate=True)
    except ValueError:
        refuse("the string is not base64, in the standard alphabet and padded", pointer)
    expected = math.prod(shape) * dtype.itemsize
    if len(data) != expected:
        refuse(f"{dtype}{list(shape)} takes {expected} bytes, and there are {len(data)}", pointer)
    bits = 1 if dtype is BOOL else dtype.bits
    if bits < 8 and np.frombuffer(data, np.uint8).max(initial=0) >> bits:
        refuse(f"each {dtype} takes one byte, whose value is below {2**bits}", pointer)
    return np.frombuffer(data, dtype.numpy).reshape(shape)


def _completed(array: Array, declared: TensorType) -> Array:
    """Lists can't show the sizes that follow a zero, so those come from the declaration."""
    if array.size or declared.shape is None:
        return array
    rest = [size if isinstance(size, int) else 0 for size in declared.shape[array.ndim :]]
    return array.reshape(read_shape([*array.shape, *rest], ""))
