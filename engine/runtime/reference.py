"""The reference device, which runs graphs in the NumPy interpreter."""

import math
import time
from collections.abc import Collection, Mapping

import numpy as np

from engine.dtypes import Array
from engine.graph.model import Graph
from engine.ir.formula import formula
from engine.ir.interpreter import interpret
from engine.lowering.graph import Example, lower
from engine.runtime.device import Device, DeviceTensor, Value, on_host
from engine.runtime.workload import Bound, Outputs, Timing, Workload


class ReferenceDevice(Device):
    def __init__(self) -> None:
        super().__init__("reference", "NumPy interpreter", "reference", f"NumPy {np.__version__}")

    def upload(self, array: Array) -> DeviceTensor:
        copy = np.array(array, order="C")
        copy.flags.writeable = False
        return DeviceTensor(self, copy.shape, copy.dtype, copy.nbytes, copy)

    def download(self, tensor: DeviceTensor) -> Array:
        return np.asarray(tensor.memory)


class ReferenceWorkload(Workload):
    def __init__(self, device: Device, graph: Graph, example: Example, *, fuse: bool) -> None:
        lowered = lower(graph, example, fuse=fuse)
        super().__init__(
            {name: [n if isinstance(n, int) else str(n) for n in shape] for name, shape in lowered.signature.items()},
            {name: array.tobytes() for name, array in lowered.pinned.items()},
            [formula(guard.slack) for guard in lowered.assumptions.guards],
        )
        self.device = device
        self.program = lowered.program
        self.nodes = list(range(len(graph.nodes)))
        self.weights = {c.digest: c.array for c in graph.constants.values() if c.array is not None}

    def bind(self, sizes: Mapping[str, int]) -> Bound:
        return _Interpretation(self, sizes)


class _Interpretation(Bound):
    workload: ReferenceWorkload
    kernels = 0
    estimate_s = math.inf

    def __init__(self, workload: ReferenceWorkload, sizes: Mapping[str, int]) -> None:
        self.workload = workload
        self.device = workload.device
        self._sizes = sizes

    def run(
        self,
        inputs: Mapping[str, Value],
        fetch: Collection[str] | None = None,
        keep: Collection[str] = (),
        timings: list[Timing] | None = None,
    ) -> Outputs:
        started = time.perf_counter()
        outputs = self.workload.program.outputs
        arrays = {name: on_host(value) for name, value in inputs.items()}
        results = dict(zip(outputs, interpret(list(outputs.values()), arrays, self.workload.weights, self._sizes)))
        if timings is not None:
            timings.append(("interpreter", self.workload.nodes, (time.perf_counter() - started) * 1e3))
        fetched = {name: np.array(results[name]) for name in (outputs if fetch is None else fetch) if name not in keep}
        return fetched, {name: self.device.upload(results[name]) for name in keep}
