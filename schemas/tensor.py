"""Tensors and their types."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from schemas.base import Reply, Sent, Size

_CommonType = Literal[
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
_NarrowType = Annotated[str, Field(pattern=r"^(u?int[24]|float[468]e[0-9]m[0-9][a-z]*)$")]
DTypeName = _CommonType | _NarrowType
Dimension = Size | str | None
Values = Annotated[
    Any,
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "array", "items": {}},
                {"type": "number"},
                {"type": "boolean"},
                {"type": "string", "enum": ["NaN", "Infinity", "-Infinity"]},
            ]
        }
    ),
]


class Quantization(Sent):
    """A code `q` stands for `(q - zero_point) * scale`. With `axis`, both are lists along that axis."""

    scale: float | list[float]
    zero_point: int | list[int] = 0
    axis: int | None = None


class Tensor(Sent):
    """A tensor, with either `data` or `base64`."""

    dtype: DTypeName
    shape: list[Size] | None = None
    """It may be left out with `data`."""
    data: Values = None
    """A nested or flat list, or a bare value for rank 0."""
    base64: str | None = None
    """Row-major little-endian bytes."""
    quantization: Quantization | None = None


class TensorType(Reply):
    dtype: str | None
    """Null where it depends on a run's values."""
    shape: list[Dimension] | None
    """Each size is a number, a name or null. The whole is null where even the rank depends on a run's values."""
    quantization: Quantization | None = None
