"""Short ways to write graphs in tests."""

import pytest

from engine.errors import FusewireError
from engine.graph.parse import parse_graph
from engine.lowering.graph import infer


def node(op, inputs, outputs, **attributes):
    fields = {key: attributes.pop(key) for key in ("name", "quantization", "backend") if key in attributes}
    outputs = [outputs] if isinstance(outputs, str) else outputs
    return {"op": op, "inputs": inputs, "outputs": outputs, "attributes": attributes, **fields}


def declared(shape, dtype="float32", **quantization):
    return {"dtype": dtype, "shape": shape, **({"quantization": quantization} if quantization else {})}


def document(*nodes, inputs=None, outputs=("y",), **fields):
    inputs = {"x": declared(["batch", 3])} if inputs is None else inputs
    return {"inputs": inputs, "nodes": list(nodes), "outputs": list(outputs), **fields}


def graph(*nodes, resolve=None, **fields):
    return parse_graph(document(*nodes, **fields), resolve)


def refusal(written, resolve=None):
    """The error that parsing and validating a document ends in."""
    with pytest.raises(FusewireError) as caught:
        infer(parse_graph(written, resolve, check=infer))
    return caught.value
