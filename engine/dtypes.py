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
    def info(self) -> Any:
        """NumPy's `finfo` or `iinfo`."""
        describe: Any = ml_dtypes.finfo if self.is_float else ml_dtypes.iinfo
        return describe(self.numpy)

    @property
    def bits(self) -> int:
        """How many bits hold a value. A type with fewer than 8 takes a byte, and uses its low bits."""
        return 8 if self.kind == "bool" else int(self.info.bits)

    @property
    def is_narrow(self) -> bool:
        """Whether it is one of the small types for weights, which can be moved and converted but not computed on."""
        return self.widens_to is not None and self.itemsize == 1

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
            return int(self.info.min), int(self.info.max)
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

INT4 = DType("int4", "int", np.dtype(ml_dtypes.int4), 22, INT8)
UINT4 = DType("uint4", "uint", np.dtype(ml_dtypes.uint4), 21, UINT8)
INT2 = DType("int2", "int", np.dtype(ml_dtypes.int2), 26, INT8)
UINT2 = DType("uint2", "uint", np.dtype(ml_dtypes.uint2), 25, UINT8)
FLOAT8E4M3FN = DType("float8e4m3fn", "float", np.dtype(ml_dtypes.float8_e4m3fn), 17, FLOAT32)
FLOAT8E4M3FNUZ = DType("float8e4m3fnuz", "float", np.dtype(ml_dtypes.float8_e4m3fnuz), 18, FLOAT32)
FLOAT8E5M2 = DType("float8e5m2", "float", np.dtype(ml_dtypes.float8_e5m2), 19, FLOAT32)
FLOAT8E5M2FNUZ = DType("float8e5m2fnuz", "float", np.dtype(ml_dtypes.float8_e5m2fnuz), 20, FLOAT32)
FLOAT8E8M0 = DType("float8e8m0", "float", np.dtype(ml_dtypes.float8_e8m0fnu), 24, FLOAT32)
FLOAT6E2M3 = DType("float6e2m3", "float", np.dtype(ml_dtypes.float6_e2m3fn), 27, FLOAT32)
FLOAT6E3M2 = DType("float6e3m2", "float", np.dtype(ml_dtypes.float6_e3m2fn), 28, FLOAT32)
FLOAT4E2M1 = DType("float4e2m1", "float", np.dtype(ml_dtypes.float4_e2m1fn), 23, FLOAT32)

BY_NAME = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}
BY_ONNX = {dtype.onnx: dtype for dtype in BY_NAME.values()}
BY_NUMPY = {dtype.numpy: dtype for dtype in BY_NAME.values()}
COMMON = tuple(dtype for dtype in BY_NAME.values() if not dtype.is_narrow)
