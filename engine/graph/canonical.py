"""The canonical form and the id. Ids are promised to last, so what is hashed here never changes."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from engine.dtypes import BY_NUMPY, Array
from engine.graph.model import ARGUMENTS, Constant, Graph, Literal, Node, Quantization, Subgraph, TensorType
from engine.ops.schema import schema_of

_IMPLIED = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
"""Lists whose default ONNX gives only in prose, since its length depends on the rank."""


def constant_of(array: Array, quantization: Quantization | None = None) -> Constant:
    array = np.asarray(array, order="C").view()
    array.flags.writeable = False
    dtype = BY_NUMPY[array.dtype]
    digest = sha256(f"{dtype.name}{list(array.shape)}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    return Constant(dtype, array.shape, digest.hexdigest(), array, quantization)


def _plain(value: Any) -> Any:
    match value:
        case Constant():
            return {"constant": value.digest, "quantization": value.quantization}
        case Literal():
            return {"literal": value.value}
        case Subgraph():
            return {"graph": value.graph.id, "parameters": len(value.parameters)}
        case TensorType():
            return [value.dtype.name, value.shape, value.quantization]
        case Quantization():
            return [value.dtype.name, value.scale, value.zero_point, value.axis]
    raise TypeError(f"{type(value)} has no canonical form")


_encode = json.JSONEncoder(default=_plain, sort_keys=True, separators=(",", ":"), check_circular=False).encode


def _hash(*parts: Any) -> str:
    return sha256(_encode(parts).encode()).hexdigest()


def _node_hash(node: Node, hashes: Mapping[str, str]) -> str:
    version, count, attributes = 1, 0, node.attributes
    if node.op != ARGUMENTS:
        schema = schema_of(node.op, node.opset)
        version = schema.version
        if node.op == "BatchNormalization" or any(formal.variadic for formal in schema.outputs):
            count = len(node.outputs)  # which changes what each output is
    if attributes and not node.op.startswith("fusewire."):
        attributes = {
            name: value for name, value in attributes.items() if name not in _IMPLIED or set(value) != {_IMPLIED[name]}
        }
    operands = [hashes[value] if isinstance(value, str) else value for value in node.inputs]
    return _hash(node.op, version, attributes, operands, count, node.quantization, node.backend)


def binds_names(inputs: Mapping[str, TensorType]) -> bool:
    """Whether two dimensions have one name."""
    uses = Counter(size for declared in inputs.values() for size in declared.shape or () if isinstance(size, str))
    return any(count > 1 for count in uses.values())


def identified(graph: Graph, parameters: Sequence[str] = ()) -> Graph:
    """Gives a graph its id, and merges the nodes that compute the same thing.

    Its nodes are in depth-first order from its outputs. Keeping the first of each hash then gives one order, however
    much of the work was shared as written. `parameters` are a subgraph's inputs, whose names don't count.
    """
    hashes = {name: _hash("input", name) for name in graph.inputs}
    hashes |= {name: _hash("parameter", position) for position, name in enumerate(parameters)}
    by_object = {constant: _hash(constant) for constant in set(graph.constants.values())}
    hashes |= {name: by_object[constant] for name, constant in graph.constants.items()}
    kept: dict[str, Node] = {}
    aliases: dict[str, str] = {}
    for node in graph.nodes:
        digest = _node_hash(node, hashes)
        for position, name in enumerate(node.outputs):
            if name:
                hashes[name] = f"{digest}:{position}"
        kept[digest] = _merged(kept[digest], node, aliases) if digest in kept else _renamed(node, aliases)
    outputs = {name: hashes[value] for name, value in graph.outputs.items()}
    return replace(
        graph,
        id=_hash("fusewire graph 1", graph.inputs, graph.names_bind and binds_names(graph.inputs), outputs),
        nodes=tuple(kept.values()),
        outputs={name: aliases.get(value, value) for name, value in graph.outputs.items()},
        dead=tuple(_renamed(node, aliases) for node in graph.dead),
    )


def _merged(first: Node, twin: Node, aliases: dict[str, str]) -> Node:
    """`first`, with any outputs that only `twin` has. The twin's other outputs become aliases."""
    outputs = [*first.outputs, *[None] * (len(twin.outputs) - len(first.outputs))]
    for position, name in enumerate(twin.outputs):
        if name and (existing := outputs[position]):
            aliases[name] = existing
        elif name:
            outputs[position] = name
    return replace(first, outputs=tuple(outputs))


def _renamed(node: Node, aliases: Mapping[str, str]) -> Node:
    if not aliases or not any(isinstance(value, str) and value in aliases for value in node.inputs):
        return node
    return replace(node, inputs=tuple(aliases.get(x, x) if isinstance(x, str) else x for x in node.inputs))
