"""ONNX Runtime on the CPU."""

import os
from functools import partial

import onnx
import onnxruntime

from benchmarks.engines.runner import Runner, Setup
from benchmarks.workloads.workload import Workload, draw


def session(model: bytes, sizes: dict[str, int] | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(workload: Workload, setup: Setup) -> Runner:
    model = workload.onnx()
    sizes = {
        dimension.dim_param: size
        for declared in onnx.load_from_string(model).graph.input
        for dimension, size in zip(declared.type.tensor_type.shape.dim, workload.inputs[declared.name].shape)
        if dimension.dim_param
    }
    return Runner(partial(session(model, sizes).run, None, draw(workload.inputs)))


def load_for_any_shape(workload: Workload, setup: Setup) -> Runner:
    """Starts sooner, since the model isn't read for its dimensions' names first."""
    return Runner(partial(session(workload.onnx()).run, None, draw(workload.inputs)))
