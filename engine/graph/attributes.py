"""Checks a node's attributes against its operator's schema, and gives each value its one spelling."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from engine.dtypes import BY_ONNX, FLOAT32, INT64, Array, DType
from engine.errors import Problem, UnsupportedOperator, quoted, suggestion
from engine.graph.fields import read_dtype, read_name, refuse, whole
from engine.graph.model import Constant, Subgraph
from engine.graph.numbers import to_array
from engine.ops.schema import Attribute

CONSTANT_ATTRIBUTES = {
    "value": Attribute("tensor", False, None),
    "value_float": Attribute("float", False, None),
    "value_floats": Attribute("floats", False, None),
    "value_int": Attribute("int", False, None),
    "value_ints": Attribute("ints", False, None),
    "value_string": Attribute("string", False, None),
    "value_strings": Attribute("strings", False, None),
    "sparse_value": Attribute("sparse_tensor", False, None),
}


def read_attribute(declared: Mapping[str, Attribute], name: str, value: Any, pointer: str) -> Any:
    """The value, or None if it is the default. Floats are rounded to float32, as in an ONNX file."""
    if name not in declared:
        hint = suggestion(str(name), declared) or f"; it has {', '.join(declared) or 'none'}"
        refuse(f"has no attribute {quoted(name)}{hint}", pointer)
    attribute = declared[name]
    normal = None if value is None else _normal(attribute, name, value, pointer)
    if normal is None or attribute.default is None:
        return normal
    return None if repr(normal) == repr(_normal(attribute, name, attribute.default, pointer)) else normal


def _normal(attribute: Attribute, name: str, value: Any, pointer: str) -> Any:
    if attribute.kind == "dtype":
        value = whole(value)
    match attribute.kind, value:
        case "int", int() if -(2**63) <= value < 2**63:
            return int(value)
        case "int", int() | float():
            return to_array(value, INT64, pointer).item()
        case "float", int() | float() | str():
            return to_array(value, FLOAT32, pointer).item()
        case "ints" | "floats", list() | tuple():
            return _numbers(list(value), INT64 if attribute.kind == "ints" else FLOAT32, pointer)
        case "string", str():
            return value and read_name(value, pointer)
        case "strings", list() | tuple():
            return [read_name(item, pointer) for item in value]
        case "dtype", str():
            return read_dtype(value, pointer).onnx
        case "dtype", int() if not isinstance(value, bool):
            if value not in BY_ONNX and (value or attribute.required):
                message = f"'{name}' is ONNX's type {quoted(value)}, which is not supported"
                raise UnsupportedOperator(Problem(message, pointer))
            return value
        case ("tensor", Constant(quantization=None)) | ("graph", Subgraph()):
            return value
    refuse(f"the attribute '{name}' takes {_EXPECTED[attribute.kind]}, not {quoted(value)}", pointer)


_EXPECTED = {
    "int": "an integer",
    "float": "a number",
    "string": "a string",
    "ints": "a list of integers",
    "floats": "a list of numbers",
    "strings": "a list of strings",
    "dtype": "a dtype's name or ONNX's number for it",
    "tensor": "a tensor object with no quantization",
    "graph": "a graph object",
    "sparse_tensor": "a sparse tensor, and those are not supported",
}


def _numbers(values: list[Any], dtype: DType, pointer: str) -> Any:
    array = to_array(values, dtype, pointer)
    return array.tolist() if array.ndim == 1 else refuse("expected a list of numbers, got a list of lists", pointer)


def constant_value(attributes: Mapping[str, Any], pointer: str) -> Constant | Array:
    """What a Constant node holds."""
    if len(attributes) != 1:
        refuse(f"needs exactly one value, and has {len(attributes)}", pointer)
    ((name, value),) = attributes.items()
    if "string" in name:
        raise UnsupportedOperator(Problem("holds strings, which are not supported", pointer))
    return value if isinstance(value, Constant) else np.array(value, np.int64 if "int" in name else np.float32)
