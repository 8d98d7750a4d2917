"""Tensors as raw bytes and as safetensors, viewed in place."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Annotated

import msgspec
import numpy as np
import orjson

from engine.dtypes import BOOL, BY_NAME, BY_NUMPY, Array, DType
from engine.errors import InvalidTensor, Problem, pointer_to
from service.codecs.json_in import parse_plain
from service.errors import MalformedBody

SAFETENSORS = "application/x-safetensors"
RAW = "application/octet-stream"

HEADER_BYTES = 1 << 20
_USUAL_HEADER = 2048
_TYPE_NAMES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8e4m3fn": "F8_E4M3",
    "float8e5m2": "F8_E5M2",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
}
_TYPES = {theirs: BY_NAME[ours] for ours, theirs in _TYPE_NAMES.items()}


class _Entry(msgspec.Struct):
    dtype: str
    shape: list[Annotated[int, msgspec.Meta(ge=0)]]
    data_offsets: tuple[int, int]


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def view_bytes(data: memoryview, dtype: DType, shape: Sequence[int], name: str) -> Array:
    def refusal(reason: str) -> InvalidTensor:
        return InvalidTensor(Problem(f"tensor '{name}' {reason}", pointer_to("inputs", name)))

    if len(shape) > 64 or max(shape, default=0) >= 2**63:
        raise refusal("has a shape that no array can have")
    if (needed := prod(shape) * dtype.itemsize) != len(data):
        raise refusal(f"is {dtype} {list(shape)}, which takes {needed:,} bytes, and has {len(data):,}")
    try:
        array = np.frombuffer(data, dtype.numpy).reshape(shape)
    except ValueError:
        raise refusal(f"can't have the shape {list(shape)}") from None
    if dtype is BOOL and array.view(np.uint8).max(initial=0) > 1:
        raise refusal("is bool, and has a byte other than 0 and 1")
    return array


def safetensors_start(head: bytes | memoryview) -> int:
    """Where the tensors' bytes start."""
    return 8 + int.from_bytes(head[:8], "little")


def _entries(text: bytes) -> list[tuple[str, _Entry]]:
    """In the order of their bytes."""
    header = parse_plain(text)
    if isinstance(header, dict):
        header.pop("__metadata__", None)
    try:
        entries = msgspec.convert(header, dict[str, _Entry])
    except msgspec.ValidationError as error:
        raise MalformedBody(f"the safetensors header is wrong: {error}") from None
    return sorted(entries.items(), key=lambda item: item[1].data_offsets)


_recent_entries = lru_cache(512)(_entries)


def read_safetensors(body: memoryview) -> dict[str, Array]:
    start = safetensors_start(body)
    if start > min(len(body), HEADER_BYTES):
        raise MalformedBody("the body is not safetensors: its header is cut short, or is over 1 MiB")
    header = bytes(body[8:start])
    tensors = {}
    done = 0
    for name, entry in (_recent_entries if len(header) <= _USUAL_HEADER else _entries)(header):
        first, last = entry.data_offsets
        if not done == first <= last <= len(body) - start:
            raise MalformedBody(f"the bytes of tensor '{name}' overlap, leave a gap or are cut short")
        if entry.dtype not in _TYPES:
            raise InvalidTensor(Problem(f"tensor '{name}' has the type {entry.dtype}", pointer_to("inputs", name)))
        tensors[name] = view_bytes(body[start + first : start + last], _TYPES[entry.dtype], entry.shape, name)
        done = last
    if start + done != len(body):
        raise MalformedBody("the safetensors body has bytes after its last tensor")
    return tensors


def write_safetensors(arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> list[bytes | memoryview]:
    """The parts of a body. Wide types come first, so that every tensor is aligned."""
    if "__metadata__" in arrays:
        raise InvalidTensor("safetensors can't hold a tensor named '__metadata__'")
    header: dict[str, object] = {"__metadata__": metadata}
    parts = []
    done = 0
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):
        if (dtype := _TYPE_NAMES.get(BY_NUMPY[array.dtype].name)) is None:
            raise InvalidTensor(f"'{name}' is {BY_NUMPY[array.dtype]}, which safetensors lacks; ask for JSON")
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (done, done + array.nbytes)}
        parts.append(raw_bytes(array))
        done += array.nbytes
    text = orjson.dumps(header)
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little") + text, *parts]
