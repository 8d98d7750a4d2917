"""Element types. A type's storage is kept apart from the type that it is computed in."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    kind: Literal["bool", "int", "uint", "float"]
    numpy: np.dtype[Any]
    onnx: int
    widens_to: "DType | None" = None

    @property
    def compute(self) -> "DType":
        """The type that a loaded element has."""
        return self.widens_to or self

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value, which for floats are the infinities."""
        if self.is_integer:
            info = np.iinfo(self.numpy)
            return int(info.min), int(info.max)
        return (-np.inf, np.inf) if self.is_float else (False, True)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()


BOOL = DType("bool", "bool", np.dtype(np.bool_), 9)
INT8 = DType("int8", "int", np.dtype(np.int8), 3)
INT16 = DType("int16", "int", np.dtype(np.int16), 5)
INT32 = DType("int32", "int", np.dtype(np.int32), 6)
INT64 = DType("int64", "int", np.dtype(np.int64), 7)
UINT8 = DType("uint8", "uint", np.dtype(np.uint8), 2)
UINT16 = DType("uint16", "uint", np.dtype(np.uint16), 4)
UINT32 = DType("uint32", "uint", np.dtype(np.uint32), 12)
UINT64 = DType("uint64", "uint", np.dtype(np.uint64), 13)
FLOAT32 = DType("float32", "float", np.dtype(np.float32), 1)
FLOAT64 = DType("float64", "float", np.dtype(np.float64), 11)
FLOAT16 = DType("float16", "float", np.dtype(np.float16), 10, FLOAT32)
BFLOAT16 = DType("bfloat16", "float", np.dtype(ml_dtypes.bfloat16), 16, FLOAT32)

BY_NAME = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}
BY_ONNX = {dtype.onnx: dtype for dtype in BY_NAME.values()}
BY_NUMPY = {dtype.numpy: dtype for dtype in BY_NAME.values()}
