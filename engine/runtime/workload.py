"""A workload is a compiled graph. It serves many shapes, and is bound once to each."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TypeAlias

from engine.dtypes import Array
from engine.errors import InvalidTensor
from engine.graph.model import Graph
from engine.plan import Plan
from engine.runtime.contract import sizes_for
from engine.runtime.device import Device, DeviceTensor, Value, on_host

Outputs: TypeAlias = tuple[dict[str, Array], dict[str, DeviceTensor]]
"""Those on the host, and those left on the device."""
Timing: TypeAlias = tuple[str, list[int], float]
"""A step's kernel, the positions of its nodes, and its milliseconds."""


class NotFinite(Exception):
    """A fast algorithm met an infinity or a NaN, so the run has to be redone the direct way."""


class Workload(ABC):
    plan: Plan
    nbytes: int
    """Roughly what it takes of the host's memory, apart from its weights."""

    @abstractmethod
    def bind(self, sizes: Mapping[str, int]) -> Bound:
        """Settles what depends on sizes, and refuses them if they pass a limit. It never waits for the device."""

    def run(self, inputs: Mapping[str, Value], timings: list[Timing] | None = None) -> dict[str, Array]:
        """Binds and runs once. To run again and again, keep what `bind` returns."""
        sizes = sizes_for(self.plan, inputs)
        if sizes is None:
            raise InvalidTensor(f"the plan doesn't serve these inputs: its signature is {self.plan.signature}")
        bound = self.bind(sizes)
        with bound.device.lock:
            return bound.run(inputs, timings=timings)[0]


class Bound:
    """A workload for one set of sizes. It is no `ABC`, which would slow the `isinstance` in every run."""

    def __init__(self, plan: Plan, device: Device, kernels: int, operations: int) -> None:
        self.plan = plan
        self.device = device
        self.kernels = kernels
        self.operations = operations
        self.values: dict[str, bytes] = {}
        """The contents that it was bound for, of the inputs whose contents matter."""
        self.estimate_s = math.inf
        """How long a run takes, going by the earlier ones."""
        self.slowest_s = math.inf
        """What its work could take at worst. A run that takes longer has waited for something else, such as the GIL."""

    def has_values(self, inputs: Mapping[str, Value]) -> bool:
        return all(on_host(inputs[name]).tobytes() == data for name, data in self.values.items())

    @abstractmethod
    def run(
        self,
        inputs: Mapping[str, Value],
        fetch: Collection[str] | None = None,
        keep: Collection[str] = (),
        timings: list[Timing] | None = None,
    ) -> Outputs:
        """Leaves `keep` on the device, and returns `fetch`, by default the rest. Hold the device's lock."""


def weights_of(graph: Graph) -> dict[str, Array]:
    return {digest: constant.array for digest, constant in graph.weights.items() if constant.array is not None}
