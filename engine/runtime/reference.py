"""The reference device, which runs graphs in the NumPy interpreter."""

import math
import time
from collections.abc import Collection, Mapping

import numpy as np

from engine.compiler import contract_of
from engine.dtypes import Array
from engine.graph.model import Graph
from engine.ir.formula import evaluate, formula
from engine.ir.index import Size
from engine.ir.interpreter import interpret
from engine.ir.scalar import Reduction, walk
from engine.ir.tensor import Computed, Contract, Tensor
from engine.lowering.graph import Example, lower
from engine.plan import Options
from engine.runtime.budget import Budget
from engine.runtime.device import Device, DeviceTensor, Value, on_host
from engine.runtime.ledger import Ledger
from engine.runtime.workload import Bound, Outputs, Timing, Workload, weights_of

SLOWNESS = 100
"""How many of a kernel's operations one of the interpreter's counts as, outside matrix products."""
_TENSOR_BYTES = 2048


class ReferenceDevice(Device):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__("reference", "NumPy interpreter", "reference", f"NumPy {np.__version__}", ledger, ledger)

    def upload(self, array: Array) -> DeviceTensor:
        charge = self.ledger.charge(array.nbytes)
        copy = np.array(array, order="C")
        copy.flags.writeable = False
        return DeviceTensor(self, copy.shape, copy.dtype, copy.nbytes, (copy, charge))

    def download(self, tensor: DeviceTensor) -> Array:
        return np.asarray(tensor.memory[0])


class ReferenceWorkload(Workload):
    def __init__(self, graph: Graph, example: Example, options: Options, budget: Budget) -> None:
        lowered = lower(graph, example, fuse=options.fuse)
        self.plan = contract_of(lowered)
        self.program = lowered.program
        self.nbytes = _TENSOR_BYTES * len(self.program.tensors)
        self.nodes = list(range(len(graph.nodes)))
        self.weights = weights_of(graph)
        self._budget = budget
        self._charge = budget.device.ledger.charge(sum(array.nbytes for array in self.weights.values()))

    def bind(self, sizes: Mapping[str, int]) -> Bound:
        def number(size: Size) -> int:
            return evaluate(formula(size), sizes)

        def nbytes(tensor: Tensor) -> int:
            return number(tensor.size) * tensor.dtype.itemsize

        operations = temporaries = 0
        for tensor in self.program.tensors:
            values = points = number(tensor.size)
            if isinstance(tensor, Computed):
                values *= sum(1 for _ in walk(tensor.body))
                extents = [axis.extent for axis in tensor.body.axes] if isinstance(tensor.body, Reduction) else []
                trips = math.prod(map(number, extents))
                operations += trips * (2 * points if isinstance(tensor, Contract) else SLOWNESS * values)
            temporaries = max(temporaries, 8 * values)
        peak = temporaries + sum(map(nbytes, self.program.tensors))
        self._budget.check(peak, operations, "on the reference device, the run")
        return _Interpretation(self, self._budget.device, sizes, peak, operations)


class _Interpretation(Bound):
    def __init__(
        self, workload: ReferenceWorkload, device: Device, sizes: Mapping[str, int], peak_bytes: int, operations: int
    ) -> None:
        super().__init__(workload.plan, device, 0, operations)
        self._workload = workload
        self._sizes = sizes
        self._peak_bytes = peak_bytes

    def run(
        self,
        inputs: Mapping[str, Value],
        fetch: Collection[str] | None = None,
        keep: Collection[str] = (),
        timings: list[Timing] | None = None,
    ) -> Outputs:
        started = time.perf_counter()
        outputs = self._workload.program.outputs
        arrays = {name: on_host(value) for name, value in inputs.items()}
        charge = self.device.ledger.charge(self._peak_bytes)
        results = dict(zip(outputs, interpret(list(outputs.values()), arrays, self._workload.weights, self._sizes)))
        del charge
        if timings is not None:
            timings.append(("interpreter", self._workload.nodes, (time.perf_counter() - started) * 1e3))
        wanted = [name for name in outputs if name not in keep and (fetch is None or name in fetch)]
        fetched = {name: np.array(results[name], order="C") for name in wanted}
        return fetched, {name: self.device.upload(results[name]) for name in keep}
