"""Small graphs for the tests of the client, the docs and the deployments."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fusewire import Graph


def doubler(offset=0):
    graph = Graph()
    graph.output(y=graph.input("x", "float32", ["batch", 3]) * 2 + offset)
    return graph


def accumulator():
    graph = Graph()
    total, x = graph.input("total", "float32", [3]), graph.input("x", "float32", [3])
    graph.output(more=total + x, before=-total)
    return graph


def onnx_model(columns=2, depth=1):
    """Each output is its row's sum, with `depth` Relus after it."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["v0"])]
    nodes += [helper.make_node("Relu", [f"v{n}"], [f"v{n + 1}"]) for n in range(depth)]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3])
    y = helper.make_tensor_value_info(f"v{depth}", TensorProto.FLOAT, ["batch", columns])
    weights = numpy_helper.from_array(np.ones((3, columns), np.float32), "w")
    graph = helper.make_graph(nodes, "model", [x], [y], [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()
