"""Arrays to and from the wire: safetensors for a run, and base64 inside JSON."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fusewire.errors import InvalidTensor

Array: TypeAlias = NDArray[Any]
Json: TypeAlias = dict[str, Any]

SAFETENSORS = "application/x-safetensors"
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Ref:
    """As a run's input, the context's tensor of this name."""

    name: str


class Outputs(dict[str, Array]):
    """A run's outputs by name, with what else the reply said."""

    def __init__(self, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self.graph_id = metadata.get("graph_id", "")
        self.stats: Json = json.loads(metadata.get("stats", "{}"))
        self.quantization: dict[str, Json] = json.loads(metadata.get("quantization", "{}"))
        self.context_version: int | None = json.loads(metadata.get("context_version", "null"))


def is_array(value: object) -> bool:
    """Whether it has a type of its own. Lists and Python's numbers take the type that the graph declares."""
    return hasattr(value, "__array__")


def _row_major(value: object) -> Array:
    array = np.asarray(value)
    if array.dtype.newbyteorder("=") not in DTYPES.values():
        raise InvalidTensor(f"an array of {array.dtype} can't be sent: only booleans, integers and floats can")
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def to_safetensors(arrays: Mapping[str, object]) -> bytes:
    return safetensors.numpy.save({name: _row_major(array) for name, array in arrays.items()})


def from_safetensors(body: bytes) -> Outputs:
    """The arrays are writable, and share one copy of the body."""
    start = 8 + int.from_bytes(body[:8], "little")
    header, data = json.loads(body[8:start]), np.frombuffer(body, np.uint8, offset=start).copy()
    metadata = header.pop("__metadata__", {})
    arrays = {
        name: data[slice(*entry["data_offsets"])].view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }
    return Outputs(arrays, metadata)


def tensor_object(value: object) -> Json:
    array = _row_major(value)
    return {"dtype": array.dtype.name, "shape": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}


def to_json(document: object) -> bytes:
    """Arrays in it become tensor objects, and NumPy's scalars become numbers."""
    return json.dumps(document, default=_plain, separators=(",", ":")).encode()


def _plain(value: object) -> object:
    if isinstance(value, Ref):
        return {"ref": value.name}
    if isinstance(value, np.generic):
        return value.item()
    if is_array(value):
        return tensor_object(value)
    raise TypeError(f"a {type(value).__name__} can't be sent as JSON")
