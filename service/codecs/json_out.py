"""Writes tensors as strict JSON that reads back exactly."""

from itertools import chain
from math import prod
from typing import Any

import numpy as np
import orjson
import pybase64

from engine.dtypes import BY_NUMPY, Array
from service.codecs.binary import raw_bytes

SLICE = 1 << 16
"""How many values are written at once. Other threads run between slices."""

_INFINITIES = {np.inf: b'"Infinity"', -np.inf: b'"-Infinity"'}


def tensor_json(array: Array, encoding: str) -> dict[str, Any]:
    """A tensor object for `orjson.dumps`."""
    tensor: dict[str, Any] = {"dtype": BY_NUMPY[array.dtype].name, "shape": array.shape}
    if encoding == "base64":
        tensor["base64"] = orjson.Fragment(b'"%b"' % pybase64.b64encode(raw_bytes(array)))
    else:
        tensor["data"] = orjson.Fragment(values_json(array))
    return tensor


def json_size(array: Array) -> int:
    """The count of values and lists, since an empty tensor can be a great many lists."""
    return array.size or sum(prod(array.shape[:axis]) for axis in range(array.ndim))


def values_json(array: Array) -> bytes:
    if array.ndim == 0:
        return values_json(array.reshape(1))[1:-1]
    if array.size == 0:
        return _empty_json(array.shape)
    if array.size > SLICE:
        return _in_slices(array)
    array = np.ascontiguousarray(array, BY_NUMPY[array.dtype].compute.numpy)
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" not in text:
        return text
    words = [_INFINITIES.get(x, b'"NaN"') for x in array[~np.isfinite(array)].tolist()]
    return b"".join(chain.from_iterable(zip(text.split(b"null"), [*words, b""])))


def _in_slices(array: Array) -> bytes:
    parts: list[bytes | memoryview] = []
    rows = SLICE * len(array) // array.size
    for start in range(0, len(array), rows or 1):
        if rows:
            parts += [b",", memoryview(values_json(array[start : start + rows]))[1:-1]]
        else:
            parts += [b",", values_json(array[start])]
    return b"".join([b"[", *parts[1:], b"]"])


def _empty_json(shape: tuple[int, ...]) -> bytes:
    row = _empty_json(shape[1:]) + b"," if shape[0] else b""
    return b"[" + (row * shape[0])[:-1] + b"]"
