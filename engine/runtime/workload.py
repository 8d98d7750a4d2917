"""A workload is a compiled graph. It serves many shapes, and is bound once to each."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TypeAlias

from engine.dtypes import Array
from engine.ir.formula import Formula, evaluate
from engine.runtime.device import Device, DeviceTensor, Value, on_host

Outputs: TypeAlias = tuple[dict[str, Array], dict[str, DeviceTensor]]
"""Those on the host, and those left on the device."""
Timing: TypeAlias = tuple[str, list[int], float]
"""A step's kernel, the positions of its nodes, and its milliseconds."""


class NotFinite(Exception):
    """A fast algorithm met an infinity or a NaN, so the run has to be redone the direct way."""


class Workload(ABC):
    def __init__(
        self, signature: Mapping[str, list[int | str]], pinned: Mapping[str, bytes], guards: list[Formula]
    ) -> None:
        self.signature = signature
        self.pinned = pinned
        self.guards = guards

    def sizes_for(self, inputs: Mapping[str, Value]) -> dict[str, int] | None:
        """Each symbol's value, or None if the workload doesn't serve these inputs."""
        sizes: dict[str, int] = {}
        for name, shape in self.signature.items():
            actual = inputs[name].shape
            if len(actual) != len(shape):
                return None
            for size, n in zip(shape, actual):
                if n != (size if isinstance(size, int) else sizes.setdefault(size, n or 1)):
                    return None
        return sizes if self.has_values(inputs) and all(evaluate(guard, sizes) >= 0 for guard in self.guards) else None

    def has_values(self, inputs: Mapping[str, Value]) -> bool:
        """Whether the inputs that it was compiled for by value have those values."""
        return all(on_host(inputs[name]).tobytes() == data for name, data in self.pinned.items())

    @abstractmethod
    def bind(self, sizes: Mapping[str, int]) -> Bound:
        """Settles all that depends on sizes. It allocates nothing and waits for nothing."""


class Bound(ABC):
    """A workload for one set of sizes."""

    workload: Workload
    device: Device
    kernels: int
    estimate_s: float
    """How long a run is likely to take."""

    @abstractmethod
    def run(
        self,
        inputs: Mapping[str, Value],
        fetch: Collection[str] | None = None,
        keep: Collection[str] = (),
        timings: list[Timing] | None = None,
    ) -> Outputs:
        """Leaves `keep` on the device, and returns `fetch`, by default the rest. Hold the device's lock."""
