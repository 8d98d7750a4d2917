import pytest

from engine.api import RunOptions
from tests.runtime.conftest import new_engine  # noqa: F401


@pytest.fixture(params=["native", "gpu-family", "reference"])
def run(request):
    """Runs a graph on each kind of device, and gives its outputs in order."""
    engine = request.getfixturevalue("gpu_family_engine" if request.param == "gpu-family" else "engine")
    options = RunOptions(device="reference" if request.param == "reference" else None)

    def run(graph, **inputs):
        engine.validate(graph)
        outputs = engine.run(graph, inputs, options).outputs
        return [outputs[name] for name in graph.outputs] if len(outputs) > 1 else outputs[next(iter(outputs))]

    return run
