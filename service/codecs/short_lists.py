"""Packs a short list of plain numbers in one call. NumPy's general route takes longer than a small run."""

import struct
from itertools import chain
from typing import Any

import numpy as np

from engine.dtypes import BY_NAME, FLOAT32, FLOAT64, Array, DType

SHORT = 1024

_CODES = {BY_NAME[name]: code for name, code in zip(("int8", "int16", "int32", "int64"), "bhiq")}
_CODES |= {BY_NAME[f"u{dtype}"]: code.upper() for dtype, code in _CODES.items()} | {FLOAT32: "f", FLOAT64: "d"}
_PLAIN = {int, float}


def short_array(values: Any, dtype: DType) -> Array | None:
    """A list, or a list of rows, as `decode_tensor` would read it. None leaves the decision to that."""
    if type(values) is not list or not 0 < len(values) <= SHORT or dtype not in _CODES:
        return None
    shape: tuple[int, ...] = (len(values),)
    if type(values[0]) is list:
        shape = (len(values), len(values[0]))
        if not 0 < shape[0] * shape[1] <= SHORT or any(type(row) is not list or len(row) != shape[1] for row in values):
            return None
        values = list(chain.from_iterable(values))
    if not _PLAIN.issuperset(map(type, values)):
        return None
    try:
        return np.ndarray(shape, dtype.numpy, struct.pack(f"<{len(values)}{_CODES[dtype]}", *values))
    except (struct.error, OverflowError):
        return None
