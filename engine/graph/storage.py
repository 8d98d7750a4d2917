"""A graph as one file: a header, the structure in MessagePack, then each weight's bytes at a multiple of 128."""

import json
import math
import mmap
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import MsgspecError, msgpack

from engine.dtypes import BY_NAME, Array, DType
from engine.errors import CorruptGraph
from engine.graph.model import Constant, Graph, Literal, Node, Quantization, Subgraph, TensorType

FORMAT_VERSION = 1
ALIGNMENT = 128

_MAGIC = b"FUSEWIRE"
_HEADER = struct.Struct("<8sIQQ32s")
"""The magic, the format's version, the lengths of the structure and of the weights, and the structure's SHA-256."""


class _Mapping(mmap.mmap):
    """Of a stored graph. It is read-only, so its pages can be dropped at any time."""


def save(graph: Graph, path: Path) -> None:
    """Dead nodes are left out. The caller makes the write atomic and durable, if it needs that."""
    writer = _Writer()
    structure = msgpack.encode(writer.graph(graph))
    with path.open("wb") as file:
        file.write(_HEADER.pack(_MAGIC, FORMAT_VERSION, len(structure), writer.length, sha256(structure).digest()))
        file.write(structure)
        for _, constant in writer.weights.values():
            assert constant.array is not None, "a stripped graph can't be stored"
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(constant.array.reshape(-1).view(np.uint8).data)
        file.write(bytes(-file.tell() % ALIGNMENT))


def load(path: Path) -> Graph:
    """The weights are read-only views of the mapped file, which stay valid if it is deleted or renamed over."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            raise CorruptGraph("the stored file is not a Fusewire graph")
        mapped = memoryview(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ))
    _, version, structure_length, weights_length, checksum = _HEADER.unpack(header)
    if version != FORMAT_VERSION:
        raise CorruptGraph(f"the stored graph has format {version}, and this release reads format {FORMAT_VERSION}")
    start = _aligned(_HEADER.size + structure_length)
    structure = mapped[_HEADER.size : _HEADER.size + structure_length]
    if len(mapped) != start + weights_length or sha256(structure).digest() != checksum:
        raise CorruptGraph("the stored graph is damaged or cut short")
    try:
        return _Reader(mapped[start:]).graph(msgpack.decode(structure))
    except (MsgspecError, KeyError, TypeError, ValueError) as error:
        raise CorruptGraph("the stored graph holds something that this release doesn't know") from error


def release_pages(arrays: Iterable[Array]) -> None:
    """Takes the files that these weights are mapped from out of memory. What is read again comes back by itself."""
    for mapping in {owner for owner in map(_owner, arrays) if isinstance(owner, _Mapping)}:
        mapping.madvise(mmap.MADV_DONTNEED)


def _owner(view: object) -> object:
    if isinstance(view, np.ndarray):
        return _owner(view.base)
    return _owner(view.obj) if isinstance(view, memoryview) else view


def _aligned(length: int) -> int:
    return length + -length % ALIGNMENT


@dataclass
class _Writer:
    """Writes a graph as plain data, in which each object of the model is a map from a tag to its fields."""

    weights: dict[str, tuple[int, Constant]] = field(default_factory=dict)
    length: int = 0

    def graph(self, graph: Graph) -> list[Any]:
        used = {value for node in graph.nodes for value in node.inputs if isinstance(value, str)}
        used.update(graph.outputs.values())
        inputs = {name: self.value(declared) for name, declared in graph.inputs.items()}
        constants = {name: self.value(constant) for name, constant in graph.constants.items() if name in used}
        return [graph.id, inputs, constants, [self.node(node) for node in graph.nodes], graph.outputs, graph.names_bind]

    def node(self, node: Node) -> list[Any]:
        attributes = {name: self.value(value) for name, value in node.attributes.items()}
        details = [node.name, node.pointer, self.value(node.quantization), node.backend]
        return [node.op, node.opset, self.value(node.inputs), node.outputs, attributes, *details]

    def value(self, value: Any) -> Any:
        match value:
            case list() | tuple():
                return [self.value(item) for item in value]
            case Constant(dtype, shape, digest, _, quantization):
                return {"constant": [dtype.name, shape, digest, self._offset(value), self.value(quantization)]}
            case Literal(written):
                return {"literal": [json.dumps(written)]}
            case Quantization(dtype, scale, zero_point, axis):
                return {"quantization": [dtype.name, scale, zero_point, axis]}
            case TensorType(dtype, shape, quantization):
                return {"type": [dtype.name, shape, self.value(quantization)]}
            case Subgraph(graph, parameters, captures):
                return {"subgraph": [self.graph(graph), parameters, captures]}
        return value

    def _offset(self, constant: Constant) -> int:
        if constant.digest not in self.weights:
            self.weights[constant.digest] = (self.length, constant)
            self.length += _aligned(math.prod(constant.shape) * constant.dtype.itemsize)
        return self.weights[constant.digest][0]


@dataclass
class _Reader:
    weights: memoryview

    def graph(self, fields: list[Any]) -> Graph:
        graph_id, inputs, constants, nodes, outputs, names_bind = fields
        return Graph(
            graph_id, self.map(inputs), self.map(constants), tuple(map(self.node, nodes)), outputs, (), names_bind
        )

    def node(self, fields: list[Any]) -> Node:
        op, opset, inputs, outputs, attributes, name, pointer, quantization, backend = fields
        details = (name, pointer, self.value(quantization), backend)
        return Node(op, opset, tuple(self.value(inputs)), tuple(outputs), self.map(attributes), *details)

    def map(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in values.items()}

    def value(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return [self.value(item) for item in value] if isinstance(value, list) else value
        match value:
            case {"constant": [dtype, shape, digest, offset, quantization]}:
                return self._constant(BY_NAME[dtype], tuple(shape), digest, offset, self.value(quantization))
            case {"literal": [written]}:
                return Literal(json.loads(written))
            case {"quantization": [dtype, scale, zero_point, axis]}:
                return Quantization(BY_NAME[dtype], tuple(scale), tuple(zero_point), axis)
            case {"type": [dtype, shape, quantization]}:
                return TensorType(BY_NAME[dtype], None if shape is None else tuple(shape), self.value(quantization))
            case {"subgraph": [graph, parameters, captures]}:
                return Subgraph(self.graph(graph), tuple(parameters), tuple(captures))
        raise ValueError(f"unknown object {list(value)}")

    def _constant(
        self, dtype: DType, shape: tuple[int, ...], digest: str, offset: int, quantization: Quantization | None
    ) -> Constant:
        array = np.frombuffer(self.weights, dtype.numpy, math.prod(shape), offset).reshape(shape)
        return Constant(dtype, shape, digest, array, quantization)
