"""Workloads written in ONNX's text syntax, whose declarations follow from the data."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads.workload import Data, Workload, draw

OPSET = 21
WEIGHT_SEED = 1


def written(
    name: str,
    nodes: str,
    inputs: Mapping[str, Data],
    weights: Mapping[str, Data] | None = None,
    literals: Mapping[str, Any] | None = None,
    torch: Callable[..., Any] | None = None,
) -> Workload:
    """The last node gives the outputs. `torch` is the same function of the inputs and weights, in that order."""
    weights = weights or {}
    module = partial(_module, torch, weights) if torch else None
    return Workload(name, inputs, partial(_model, nodes, inputs, weights, literals or {}), module)


def _model(nodes: str, inputs: Mapping[str, Data], weights: Mapping[str, Data], literals: Mapping[str, Any]) -> bytes:
    import onnx
    from onnx import helper, numpy_helper

    graph = onnx.parser.parse_graph(f"workload () => () {{ {nodes} }}")
    for name, data in inputs.items():
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(data.dtype))
        graph.input.append(helper.make_tensor_value_info(name, dtype, data.shape))
    constants = draw(weights, WEIGHT_SEED) | {name: _array(value) for name, value in literals.items()}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in graph.node[-1].output)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True).SerializeToString()


def _array(literal: Any) -> np.ndarray:
    array = np.asarray(literal)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _module(function: Callable[..., Any], weights: Mapping[str, Data]) -> Any:
    from benchmarks.workloads.layers import Function

    return Function(function, draw(weights, WEIGHT_SEED))
