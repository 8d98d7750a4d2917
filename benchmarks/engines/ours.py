"""Fusewire's engine, in this process and with no disk cache."""

from functools import cache, partial

from benchmarks.engines.runner import Runner, Setup
from benchmarks.workloads.workload import Workload, draw
from engine.api import Engine, RunOptions
from engine.graph.onnx_import import import_onnx


@cache
def _engine(device: str | None) -> Engine:
    return Engine(device=device)


def describe(device: str | None) -> tuple[str, bool]:
    """The device's name, and whether it is a GPU."""
    chosen = _engine(device).default_device
    return f"{chosen.id}: {chosen.name} ({chosen.platform})", chosen.kind == "gpu"


def load(workload: Workload, setup: Setup, profile: bool = False) -> Runner:
    engine, graph, inputs = _engine(setup.device), import_onnx(workload.onnx()), draw(workload.inputs)
    options = RunOptions(precision=workload.precision, profile=profile)
    if setup.specialise or setup.tune:
        engine.compile(graph, {name: array.shape for name, array in inputs.items()}, options, tune=setup.tune)
    order = _output_order(workload)
    if not setup.on_gpu:
        return Runner(partial(engine.run, graph, inputs, options), lambda result: map(result.outputs.get, order))
    resident = {name: engine.default_device.upload(array) for name, array in inputs.items()}
    run = partial(engine.run, graph, resident, options, keep=order)
    return Runner(run, lambda result: (result.kept[name].numpy() for name in order))


def _output_order(workload: Workload) -> list[str]:
    import onnx

    return [output.name for output in onnx.load_from_string(workload.onnx()).graph.output]
