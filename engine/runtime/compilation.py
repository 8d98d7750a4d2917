"""From a graph to a workload: by way of the disk cache, the compiler and the compile workers."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from engine.compiler import compile_plan
from engine.dtypes import Array
from engine.graph.model import SMALL, Graph
from engine.graph.storage import release_pages
from engine.graph.strip import stripped
from engine.lowering.graph import Example, lower
from engine.plan import Options, Plan
from engine.runtime.budget import Budget
from engine.runtime.contract import generality, sizes_for
from engine.runtime.device import Device, Value, on_host
from engine.runtime.disk import DiskCache, digest
from engine.runtime.launcher import OpenCLWorkload
from engine.runtime.limits import Limits
from engine.runtime.opencl import OpenCLDevice
from engine.runtime.options import Source
from engine.runtime.programs import Programs, build_binary
from engine.runtime.reference import ReferenceWorkload
from engine.runtime.workers import Workers, deeply
from engine.runtime.workload import NotFinite, Workload, weights_of

MAX_STORED_VARIANTS = 64


@dataclass(frozen=True)
class Order:
    """A request for a workload that serves some inputs."""

    graph: Graph
    inputs: Mapping[str, Value]
    device: Device
    options: Options
    exact: bool = False
    """Whether it must be compiled for these sizes alone."""
    by_shape: bool = False
    """Whether the inputs are placeholders, whose values mean nothing."""

    def sizes_in(self, plan: Plan) -> dict[str, int] | None:
        if (self.exact and generality(plan)) or (self.by_shape and (plan.pinned or plan.counts)):
            return None
        return sizes_for(plan, self.inputs)

    def example(self) -> Example:
        small = {name: x for name, x in self.inputs.items() if x.nbytes <= SMALL * x.dtype.itemsize}
        values = {} if self.by_shape else {name: on_host(x).copy() for name, x in small.items()}
        return Example({name: x.shape for name, x in self.inputs.items()}, values, self.exact)


@dataclass(frozen=True)
class Compiled:
    workload: Workload
    source: Source
    builds: int


@cache
def compiler_version() -> str:
    """Changes with the engine's source, and with `onnx`, whose function bodies define some operators."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".cl"))
    return digest(metadata.version("onnx"), *[path.read_bytes() for path in files])


def warm_up(device_id: str) -> None:
    """Pays, in a new worker, what a first compilation would."""
    if device_id != "reference":
        build_binary(device_id, "kernel void warm(global float *x) { x[0] = exp(x[0]); }", [])


def _try_lowering(graph: Graph, example: Example) -> None:
    lower(graph, example)


class Compilation:
    def __init__(self, disk: DiskCache, workers: Workers, limits: Limits) -> None:
        self._disk = disk
        self.workers = workers
        self._limits = limits
        self._programs: dict[str, Programs] = {}
        self._lock = threading.Lock()
        self._version = compiler_version() if disk.folder else ""

    def compile(self, order: Order) -> Compiled:
        graph, device = order.graph, order.device
        budget = Budget(self._limits, device)
        budget.check(sum(value.nbytes for value in order.inputs.values()), 0)
        if not isinstance(device, OpenCLDevice):
            if self.workers.count:  # the IR can't leave its process, but a worker can try it under the time limit
                self.workers.call(_try_lowering, stripped(graph), order.example())
            return Compiled(deeply(ReferenceWorkload, graph, order.example(), order.options, budget), "miss", 0)
        plan, source = self.plan(order, device)
        sizes = order.sizes_in(plan)
        assert sizes is not None, "a plan serves the inputs that it was compiled for"
        budget.schedule(plan, sizes)
        budget.check_setup(plan)
        try:
            workload, builds = self.load(device, plan, weights_of(graph))
        except NotFinite:
            direct = msgspec.structs.replace(order.options, direct=True)
            return self.compile(replace(order, options=direct))
        return Compiled(workload, "miss" if builds else source, builds)

    def plan(self, order: Order, device: OpenCLDevice) -> tuple[Plan, Source]:
        folder = self._folder(order, device)
        keys = self._disk.keys_under(folder)[::-1]  # tuned plans sort last, and win ties
        stored = [plan for key in keys if (plan := self._read(key)) and order.sizes_in(plan) is not None]
        if stored:
            return min(stored, key=generality), "disk"
        plan = self.workers.call(compile_plan, stripped(order.graph), order.example(), order.options, device.target)
        if self._disk.folder and len(keys) < MAX_STORED_VARIANTS:
            encoded = msgspec.json.encode(plan)  # MessagePack has no room for a guard near 2^64
            self._disk.put(f"{folder}/{digest(encoded)}", encoded)
        return plan, "miss"

    def keep_tuned(self, order: Order, device: OpenCLDevice, plan: Plan) -> None:
        signature = msgspec.json.encode(plan.signature, order="deterministic")
        self._disk.put(f"{self._folder(order, device)}/tuned-{digest(signature)}", msgspec.json.encode(plan))

    def _folder(self, order: Order, device: OpenCLDevice) -> str:
        settings = msgspec.json.encode([order.options, device.target], order="deterministic")
        return f"plans/{digest(self._version, order.graph.id, settings)}"

    def _read(self, key: str) -> Plan | None:
        try:
            return msgspec.json.decode(self._disk.get(key) or b"", type=Plan)
        except msgspec.DecodeError:
            return None

    def load(self, device: OpenCLDevice, plan: Plan, weights: Mapping[str, Array]) -> tuple[Workload, int]:
        """Builds a plan's kernels and runs its setup. It also says how many programs were built from source."""
        with self._lock:
            if device.id not in self._programs:
                self._programs[device.id] = Programs(device, self._disk, self.workers)
        programs, builds = self._programs[device.id].get(plan.kernels)
        workload = OpenCLWorkload(device, plan, programs, weights, Budget(self._limits, device))
        release_pages(weights.values())  # most have been packed, or copied to the device
        return workload, builds
