"""Reads the tensors and the types of an ONNX file."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from engine.dtypes import BOOL, BY_ONNX, DType
from engine.errors import Problem, UnsupportedOperator, quoted
from engine.graph.canonical import constant_of
from engine.graph.fields import read_name, read_shape, refuse
from engine.graph.limits import GraphLimits
from engine.graph.model import Constant, TensorType


def read_constant(tensor: TensorProto, folder: Path | None, limits: GraphLimits, pointer: str) -> Constant:
    """`folder` holds the model's file, and is the only place where external data may lie."""
    dtype = _dtype(tensor.data_type, pointer)
    limits.check("max_rank", len(tensor.dims), pointer)
    shape = read_shape(list(tensor.dims), pointer)
    if tensor.data_location == TensorProto.EXTERNAL and folder is None:
        refuse(
            "its data is in another file, which an upload can't carry: serve the model's folder with --models", pointer
        )
    try:
        array = onnx.numpy_helper.to_array(tensor, str(folder or ""))
    except (ValueError, TypeError, OSError, RuntimeError, OverflowError, onnx.checker.ValidationError) as error:
        refuse(f"its data can't be read as {dtype}{list(shape)}: {quoted(str(error))}", pointer)
    if array.size != math.prod(shape) or array.dtype != dtype.numpy:
        refuse(f"its data is not that of a {dtype}{list(shape)}", pointer)
    return constant_of(np.asarray(array.view(np.uint8) != 0) if dtype is BOOL else array)


def read_type(value: onnx.ValueInfoProto, limits: GraphLimits, pointer: str) -> TensorType:
    kind = value.type.WhichOneof("value")
    if kind is None:
        refuse("has no type", pointer)
    if kind != "tensor_type":
        raise UnsupportedOperator(
            Problem(f"is a {kind.removesuffix('_type')}, and only tensors are supported", pointer)
        )
    declared = value.type.tensor_type
    dtype = _dtype(declared.elem_type, pointer)
    if not declared.HasField("shape"):
        return TensorType(dtype, None)
    limits.check("max_rank", len(declared.shape.dim), pointer)
    return TensorType(dtype, read_shape([_size(dim, pointer) for dim in declared.shape.dim], pointer, symbolic=True))


def _size(dim: onnx.TensorShapeProto.Dimension, pointer: str) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return read_name(dim.dim_param, pointer) if dim.dim_param else None


def _dtype(number: int, pointer: str) -> DType:
    if number not in BY_ONNX:
        name = TensorProto.DataType.Name(number).lower() if number in TensorProto.DataType.values() else number
        raise UnsupportedOperator(Problem(f"has the type {name}, which is not supported", pointer))
    return BY_ONNX[number]
