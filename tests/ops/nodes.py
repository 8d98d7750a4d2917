"""One-node graphs, run on Fusewire and on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from engine.api import RunOptions
from engine.dtypes import BY_NUMPY
from engine.graph.parse import parse_graph

REFERENCE = RunOptions(device="reference")


def random(*shape, dtype=np.float32, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return (values if np.dtype(dtype).kind == "f" else np.abs(values * 40)).astype(dtype)


def node_graph(op, operands, attributes=None, *, opset=24, outputs=1, symbolic=False):
    """Arrays become the graph's inputs, and other operands stay literals. Returns the graph and its inputs."""
    inputs = {f"x{position}": x for position, x in enumerate(operands) if isinstance(x, np.ndarray)}
    names = [f"y{position}" for position in range(outputs)]
    document = {
        "opset": opset,
        "inputs": {
            name: {"dtype": BY_NUMPY[x.dtype].name, "shape": [None] * x.ndim if symbolic else list(x.shape)}
            for name, x in inputs.items()
        },
        "nodes": [
            {
                "op": op,
                "inputs": [f"x{position}" if isinstance(x, np.ndarray) else x for position, x in enumerate(operands)],
                "outputs": names,
                "attributes": attributes or {},
            }
        ],
        "outputs": names,
    }
    return parse_graph(document), inputs


def run_node(engine, op, operands, attributes=None, *, options=REFERENCE, **settings):
    graph, inputs = node_graph(op, operands, attributes, **settings)
    results = engine.run(graph, inputs, options).outputs
    return [results[name] for name in sorted(results)]


def run_onnx_runtime(nodes, inputs, constants, outputs, opset):
    """Runs JSON nodes whose operands all have names, with the peer's graph rewrites off."""
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node(node["op"], node["inputs"], node["outputs"], **node["attributes"]) for node in nodes],
        "graph",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(list(outputs), inputs)


def peer_node(op, operands, attributes=None, *, opset=24, outputs=1):
    def array(x):
        x = np.asarray(x)
        return x.astype(np.float32) if x.dtype == np.float64 else x

    inputs = {f"x{i}": x if isinstance(x, np.ndarray) else array(x) for i, x in enumerate(operands) if x is not None}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    node = {"op": op, "inputs": names, "outputs": [f"y{i}" for i in range(outputs)], "attributes": attributes or {}}
    return run_onnx_runtime([node], inputs, {}, node["outputs"], opset)
