"""No attribute, literal or shape makes lowering raise anything but the error for an invalid graph.

Each node starts as one of ONNX's node tests, and has one or two things changed. FUSEWIRE_ABSURD_NODES sets how many
are tried for each operator.
"""

import math
import os
from collections import defaultdict
from contextlib import suppress
from functools import cache
from random import Random

import onnx
import pytest

from engine.dtypes import BY_NUMPY, COMMON
from engine.errors import InvalidGraph, InvalidTensor, LimitExceeded
from engine.graph.parse import parse_graph
from engine.lowering.graph import Example, infer, lower
from engine.ops.registry import OPERATORS
from engine.ops.schema import NEWEST_OPSET, first_opset, schema_of
from tests.conformance.cases import cases_in_scope, inputs_of

TRIALS = int(os.environ.get("FUSEWIRE_ABSURD_NODES", "20"))
INTEGERS = [0, 0, 1, 1, -1, -1, 2, -2, 3, 5, -7, 1000, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1.0, 2.0, 1e-45, 1e-9, 1e9, 3e38, math.inf, -math.inf, math.nan]
SIZES = [0, 0, 1, 1, 2, 3, 7, 2**20]


@cache
def starting_points():
    """For each operator, the node tests that consist of it alone and have no subgraph or tensor attribute."""
    points = defaultdict(list)
    for case in cases_in_scope():
        node, *others = case.model.graph.node
        if not others and not any(attribute.HasField("g") or attribute.HasField("t") for attribute in node.attribute):
            points[node.op_type].append(case)
    return points


def absurd(rng, kind, like=None):
    if kind in ("ints", "floats", "strings"):
        values = list(like) if isinstance(like, list) and like and rng.random() < 0.7 else None
        if values is None:
            return [absurd(rng, kind[:-1]) for _ in range(rng.choice([0, 1, 2, 3, 4, 8, 70]))]
        values[rng.randrange(len(values))] = absurd(rng, kind[:-1])
        return values
    return rng.choice({"int": INTEGERS, "float": FLOATS, "dtype": range(30)}.get(kind, ["", "?", "SAME_UPPER", "->"]))


def plain(value):
    return (
        [plain(x) for x in value] if isinstance(value, list) else value.decode() if isinstance(value, bytes) else value
    )


def changed(rng, case):
    """A JSON graph, and shapes for its inputs. Small operands are constants, since they may be axes or sizes."""
    (node,) = case.model.graph.node
    arrays = inputs_of(case, case.data_sets[0][0])
    opset = case.model.opset_import[0].version
    opset = opset if rng.random() < 0.8 else rng.randint(first_opset(node.op_type), NEWEST_OPSET)
    declared = schema_of(node.op_type, opset).attributes
    attributes = {a.name: plain(onnx.helper.get_attribute_value(a)) for a in node.attribute if a.name in declared}
    tensors = {name: {"dtype": BY_NUMPY[x.dtype].name, "shape": list(x.shape)} for name, x in arrays.items()}
    for name, x in arrays.items():
        if x.size <= 8 and x.ndim <= 1 and BY_NUMPY[x.dtype] in COMMON:
            tensors[name]["data"] = x.ravel().tolist()
    inputs, outputs = list(node.input), list(node.output)
    for _ in range(rng.randint(1, 2)):
        change = rng.random()
        if change < 0.35 and declared:
            name = rng.choice(list(declared))
            attributes[name] = absurd(rng, declared[name].kind, attributes.get(name))
        elif change < 0.92 and tensors:
            change_tensor(rng, rng.choice(list(tensors.values())))
        elif change < 0.96 and inputs:
            inputs[rng.randrange(len(inputs))] = rng.choice([None, [], 0, [[1.5]], True])
        else:
            outputs.append(f"extra{len(outputs)}")
    shapes = {name: tuple(tensor["shape"]) for name, tensor in tensors.items() if "data" not in tensor}
    symbolic = rng.random() < 0.4
    return shapes, {
        "opset": opset,
        "inputs": {n: {**tensors[n], "shape": [None if symbolic else size for size in s]} for n, s in shapes.items()},
        "constants": {name: tensor for name, tensor in tensors.items() if "data" in tensor},
        "nodes": [{"op": node.op_type, "inputs": inputs, "outputs": outputs, "attributes": attributes}],
        "outputs": list(filter(None, outputs)),
    }


def change_tensor(rng, tensor):
    shape = tensor["shape"]
    if "data" in tensor and rng.random() < 0.8:
        tensor["data"] = absurd(rng, "floats" if "float" in tensor["dtype"] else "ints", tensor["data"])
        tensor["shape"] = [len(tensor["data"])] if shape or len(tensor["data"]) != 1 else []
        return
    tensor.pop("data", None)
    if rng.random() < 0.15:
        tensor["dtype"] = rng.choice(COMMON).name
    elif shape and rng.random() < 0.7:
        shape[rng.randrange(len(shape))] = rng.choice(SIZES)
    else:
        tensor["shape"] = rng.choices(SIZES[:-1], k=rng.randint(0, 5))


@pytest.mark.parametrize("op", sorted(op for op in OPERATORS if "." not in op))
def test_lowering_succeeds_or_refuses(op):
    rng = Random(op)
    for case in rng.choices(starting_points()[op], k=TRIALS) if starting_points()[op] else ():
        shapes, document = changed(rng, case)
        try:
            with suppress(InvalidGraph, InvalidTensor, LimitExceeded):
                graph = parse_graph(document)
                with suppress(InvalidGraph):
                    infer(graph)
                lower(graph, Example(shapes))
        except Exception as error:
            raise AssertionError(f"{error!r} from {document} at {shapes}") from error
