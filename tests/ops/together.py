"""Many independent nodes in one graph, so that a device builds one program for them all."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from engine.api import RunOptions
from engine.dtypes import BY_NUMPY
from engine.graph.parse import parse_graph


class Case(NamedTuple):
    op: str
    operands: list
    attributes: dict
    outputs: int

    def __repr__(self):
        operands = [f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else x for x in self.operands]
        return f"{self.op} of {operands} with {self.attributes}"


def case(op, *operands, outputs=1, **attributes):
    """Arrays become inputs, and other operands stay literals."""
    return Case(op, list(operands), attributes, outputs)


def onnx_reference(one):
    """What the onnx package computes, for the operators that are too new for ONNX Runtime."""
    inputs = {f"x{position}": x for position, x in enumerate(one.operands)}
    node = onnx.helper.make_node(one.op, inputs, [f"y{position}" for position in range(one.outputs)], **one.attributes)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(node, opsets={"": 29}).run(None, inputs)


def run_together(engine, cases, *, device=None, symbolic=(), opset=24):
    """Each case's outputs. The `symbolic` axes of each case's first operand have no declared size."""
    declared, inputs, nodes = {}, {}, []
    for number, (op, operands, attributes, outputs) in enumerate(cases):
        names = list(operands)
        for position, x in enumerate(operands):
            if isinstance(x, np.ndarray):
                names[position] = name = f"x{number}_{position}"
                shape = [None if position == 0 and axis in symbolic else size for axis, size in enumerate(x.shape)]
                declared[name], inputs[name] = {"dtype": BY_NUMPY[x.dtype].name, "shape": shape}, x
        results = [f"y{number}_{position}" for position in range(outputs)]
        nodes.append({"op": op, "inputs": names, "outputs": results, "attributes": attributes})
    wanted = [name for node in nodes for name in node["outputs"]]
    graph = parse_graph({"opset": opset, "inputs": declared, "nodes": nodes, "outputs": wanted})
    results = engine.run(graph, inputs, RunOptions(device=device)).outputs
    return [[results[name] for name in node["outputs"]] for node in nodes]


def check_together(engine, cases, expect, *, tolerance=1e-5, **settings):
    """Compares each case with `expect(case)`. Integers must be equal; floats' error is relative to their largest."""
    cases = list(cases)
    for one, results in zip(cases, run_together(engine, cases, **settings), strict=True):
        for result, wanted in zip(results, expect(one), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), one
            if BY_NUMPY[wanted.dtype].is_float:
                result, wanted = result.astype(np.float64), wanted.astype(np.float64)
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * largest, err_msg=repr(one))
            else:
                np.testing.assert_array_equal(result, wanted, err_msg=repr(one))
