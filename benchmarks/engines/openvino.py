"""OpenVINO on the CPU, at float32, sharing its inputs and outputs with NumPy."""

import sys
from functools import partial

from benchmarks.engines.runner import Runner, Setup
from benchmarks.workloads.workload import Workload, draw

SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}


def load(workload: Workload, setup: Setup) -> Runner:
    sys.modules["openvino_telemetry"] = None  # Importing OpenVINO would otherwise report usage over the network.
    import openvino

    core = openvino.Core()
    model = core.read_model(workload.onnx())
    model.reshape({name: list(data.shape) for name, data in workload.inputs.items()})
    request = core.compile_model(model, "CPU", SETTINGS).create_infer_request()
    run = partial(request.infer, draw(workload.inputs), share_inputs=True, share_outputs=True)
    return Runner(run, lambda result: result.to_tuple())
