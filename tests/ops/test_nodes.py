"""Schemas, literals and the messages for invalid nodes."""

import json

import numpy as np
import pytest

from engine.dtypes import FLOAT32, INT64, UINT8, UINT64
from engine.errors import InvalidGraph, UnsupportedOperator
from engine.graph.model import Literal, Node
from engine.ir.guards import Assumptions
from engine.ir.interpreter import interpret
from engine.ir.known import KnownValues
from engine.ir.tensor import table
from engine.lowering.graph import infer
from engine.lowering.node import lower_node
from engine.ops.schema import listing, schema_of
from tests.ops.nodes import node_graph, random


def evaluated(op, *operands):
    operands = [table(x) if isinstance(x, np.ndarray) else Literal(x) for x in operands]
    with Assumptions({}).active():
        (result,) = interpret(lower_node(Node(op, 24, (), ("y",)), operands, KnownValues()))
    return result


def test_a_schema_follows_the_opset():
    old, new = schema_of("Softmax", 12), schema_of("Softmax", 24)
    assert (old.version, old.attributes["axis"].default) == (11, 1)
    assert (new.version, new.attributes["axis"].default) == (13, -1)
    assert schema_of("Cast", 24).attributes["to"].kind == "dtype"
    assert [x.moved for x in schema_of("Pad", 24).inputs] == [True, False, True, False]


def test_a_fusewire_operator_has_its_signature_as_its_schema():
    schema = schema_of("fusewire.ChannelShuffle", 24)
    assert schema.inputs[0].moved
    assert (schema.attributes["groups"].kind, schema.attributes["groups"].required) == ("int", True)


@pytest.mark.parametrize(
    ("op", "opset", "message"),
    [
        ("Gelu", 19, "needs opset 20"),
        ("Add", 6, "needs opset 7"),
        ("Add", 1000, "opsets 7 to"),
        ("Sofmax", 24, "did you mean 'Softmax'"),
        ("RandomNormal", 24, "is not supported"),
    ],
)
def test_a_missing_operator_is_explained(op, opset, message):
    with pytest.raises(UnsupportedOperator, match=message):
        schema_of(op, opset)


def test_the_listing_is_json_and_leaves_out_newer_operators():
    assert "Gelu" in {operator["name"] for operator in json.loads(json.dumps(listing(), allow_nan=False))}
    assert "Gelu" not in {operator["name"] for operator in listing(19)}


@pytest.mark.parametrize(("dtype", "literal"), [(INT64, [2**53 + 1, 1.0, -(2**63)]), (UINT64, [2**64 - 1, 2**63, 1])])
def test_integer_literals_are_exact(dtype, literal):
    assert evaluated("Add", np.zeros(3, dtype.numpy), literal).tolist() == literal


@pytest.mark.parametrize(
    ("dtype", "literal"),
    [(UINT8, 300), (UINT8, -1), (INT64, 1.5), (INT64, 2**63), (INT64, float("nan")), (FLOAT32, [[1], [1, 2]])],
)
def test_a_literal_is_never_coerced(dtype, literal):
    with pytest.raises(InvalidGraph, match="literal"):
        evaluated("Add", np.zeros(1, dtype.numpy), literal)


def test_literals_alone_take_the_type_that_holds_them_all():
    np.testing.assert_array_equal(evaluated("Add", 1, 0.5), np.float32(1.5), strict=True)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Add", [random(2), random(2, dtype=np.float64)], {}, "types differ: B is float64"),
        ("Sqrt", [random(2, dtype=np.int32)], {}, "X is int32, and must be one of"),
        ("Add", [random(2, 3), random(4)], {}, r"don't broadcast: \[2, 3\] and \[4\]"),
        ("Reshape", [random(2, 3), [4, -1]], {}, r"elements differ: x is \[2, 3\], shape is \[4, -1\]"),
        ("Conv", [random(1, 3, 5, 5), random(2, 4, 3, 3)], {}, "X must have 4 channels"),
        ("MaxPool", [random(1, 1, 2)], {"kernel_shape": [5]}, "spans 5 doesn't fit a size of 2"),
        ("Concat", [random(2, 3), random(3, 3)], {"axis": 1}, r"only on axis 1: \[2, 3\] and \[3, 3\]"),
        ("Softmax", [random(2)], {"axis": 1}, "axis 1 is out of range for rank 1"),
        ("Pad", [random(2), [1, 1]], {"mode": "mirror"}, "mode is 'mirror'"),
        ("Einsum", [random(2, 3), random(4)], {"equation": "ij,j"}, "'j' has sizes 3 and 4"),
        ("Tile", [random(4), [2**62]], {}, r"over 2\^62 elements"),
    ],
)
def test_a_message_gives_the_rule_and_the_values(op, operands, attributes, message):
    with pytest.raises(InvalidGraph, match=message):
        infer(node_graph(op, operands, attributes)[0])
