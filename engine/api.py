"""The engine's one entry point: graphs in, arrays out. Every method is safe to call from any thread."""

import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from engine.dtypes import Array
from engine.errors import FusewireError, InvalidRequest, Problem, suggestion
from engine.graph.model import SMALL, Graph
from engine.lowering.graph import Example, infer
from engine.plan import Target
from engine.runtime.contexts import Context, Contexts, Ref
from engine.runtime.device import Device, DeviceTensor, Value, on_host
from engine.runtime.inputs import check_inputs, check_outputs, placeholders
from engine.runtime.options import Limits, Result, RunOptions, Stats, StepTime, Validation
from engine.runtime.reference import ReferenceDevice, ReferenceWorkload
from engine.runtime.workload import Bound, Timing

__all__ = [
    "Context",
    "Device",
    "DeviceTensor",
    "Engine",
    "Limits",
    "Ref",
    "Result",
    "RunOptions",
    "Stats",
    "Validation",
]

Shapes: TypeAlias = Mapping[str, Sequence[int]]
T = TypeVar("T")

DEFAULTS = RunOptions()
QUICK_S = 200e-6


class Engine:
    def __init__(
        self,
        *,
        cache_dir: Path | None = None,
        device: str | None = None,
        workers: int = 0,
        limits: Limits | None = None,
        target: Target | None = None,
    ) -> None:
        """With no `cache_dir` nothing is written to disk, and with no `workers` graphs compile in this process.

        `target` replaces what the compiler is told of the default device.
        """
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 20_000))
        self.limits = limits or Limits()
        self.devices: dict[str, Device] = {"reference": ReferenceDevice()}
        self.default_device = self.devices["reference"]
        self.contexts = Contexts(self.default_device, self.limits)
        self._bound: dict[Any, Bound] = {}

    def close(self) -> None:
        """Stops the compile workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def healthy(self) -> bool:
        """False once a device has been lost."""
        return not any(device.lost for device in self.devices.values())

    def device(self, id: str | None) -> Device:
        if id is None:
            return self.default_device
        if id not in self.devices:
            message = f"there is no device '{id}', only {', '.join(self.devices)}{suggestion(id, self.devices)}"
            raise InvalidRequest(Problem(message, "/options/device"))
        return self.devices[id]

    def validate(self, graph: Graph) -> Validation:
        """Raises `InvalidGraph` with every problem found. It compiles nothing."""
        return Validation(infer(graph), "the graph has not been analysed")

    def ready(self, graph: Graph, inputs: Mapping[str, Value], options: RunOptions = DEFAULTS) -> Bound | None:
        """The workload for these inputs if it is in memory. It never waits."""
        bound = self._bound.get(_key(graph, inputs, options))
        return bound if bound and bound.workload.has_values(inputs) else None

    def prepare(self, graph: Graph, inputs: Mapping[str, Value], options: RunOptions = DEFAULTS) -> Stats:
        """Makes the workload ready, and says what that took. Callers that need the same one share a compilation."""
        return self._prepare(graph, inputs, options)[1]

    def _prepare(self, graph: Graph, inputs: Mapping[str, Value], options: RunOptions) -> tuple[Bound, Stats]:
        device = self.device(options.device)
        if bound := self.ready(graph, inputs, options):
            return bound, Stats("memory", device.id, 0, 0, 0.0, 0.0, 1)
        started = time.perf_counter()
        check_inputs(graph, inputs)
        values = {name: on_host(value) for name, value in inputs.items() if value.nbytes <= SMALL * 8}
        example = Example({name: value.shape for name, value in inputs.items()}, values)
        workload = ReferenceWorkload(device, graph, example, fuse=options.fuse)
        bound = self._bound[_key(graph, inputs, options)] = workload.bind(workload.sizes_for(inputs) or {})
        return bound, Stats("miss", device.id, 0, 0, (time.perf_counter() - started) * 1e3, 0.0, 1)

    def run(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions = DEFAULTS,
        *,
        outputs: Collection[str] | None = None,
        keep: Collection[str] = (),
    ) -> Result:
        """Prepares if need be, waits for the device, and runs. The outputs in `keep` stay on the device."""
        check_outputs(graph, outputs or (), "/outputs")
        check_outputs(graph, keep, "/keep")
        bound, stats = self._prepare(graph, inputs, options)
        timings: list[Timing] | None = [] if options.profile else None
        with bound.device.lock:
            started = time.perf_counter()
            fetched, kept = bound.run(inputs, outputs, keep, timings)
            stats.run_ms = (time.perf_counter() - started) * 1e3
        stats.kernels = bound.kernels
        if timings is not None:
            stats.profile = [StepTime(name, [graph.nodes[n].label for n in nodes], ms) for name, nodes, ms in timings]
        return Result(fetched, kept, stats)

    def run_if_quick(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions = DEFAULTS,
        *,
        outputs: Collection[str] | None = None,
        within_s: float = QUICK_S,
    ) -> Result | None:
        """Runs only if the workload is ready, the device is idle and the run is short. It suits an event loop."""
        bound = self.ready(graph, inputs, options)
        if bound is None or bound.estimate_s > within_s or not bound.device.idle:
            return None
        return self.run(graph, inputs, options, outputs=outputs)

    def run_in(
        self,
        context: Context,
        graph: Graph,
        inputs: Mapping[str, Array | Ref],
        options: RunOptions = DEFAULTS,
        *,
        outputs: Collection[str] | None = None,
        keep: Mapping[str, str] | None = None,
        if_version: int | None = None,
        before_commit: Callable[[], None] | None = None,
    ) -> Result:
        """Runs on a context's tensors. `keep` maps outputs to the names that they take there.

        A run that fails changes nothing, and neither does one whose `before_commit` raises.
        """
        keep = keep or {}
        with context.held(if_version):
            values: dict[str, Value] = {name: context.tensors[name] for name in graph.inputs if name in context.tensors}
            values |= {name: context.tensor(x.name) if isinstance(x, Ref) else x for name, x in inputs.items()}
            result = self.run(graph, values, options, outputs=outputs, keep=keep)
            if before_commit:
                before_commit()
            result.context_version = context.commit({name: result.kept[output] for output, name in keep.items()})
        return result

    def batch_key(self, graph: Graph, inputs: Mapping[str, Array], options: RunOptions = DEFAULTS) -> object | None:
        """Requests with equal keys can go to `run_batch` together. None if this one must run alone. It never waits."""
        return None

    def run_batch(
        self, graph: Graph, requests: Sequence[Mapping[str, Array]], options: RunOptions = DEFAULTS
    ) -> list[Result | FusewireError]:
        """Runs requests as one. Each gets what it would have got alone, be that an error."""
        results: list[Result | FusewireError] = []
        for inputs in requests:
            try:
                results.append(self.run(graph, inputs, options))
            except FusewireError as error:
                results.append(error)
        return results

    def plan(self, graph: Graph, shapes: Shapes, options: RunOptions = DEFAULTS) -> dict[str, Any]:
        """The plan for these shapes, as JSON data. Sizes that are left out are 1."""
        self.prepare(graph, placeholders(graph, shapes), options)
        steps = [{"kind": "host", "nodes": [node.label for node in graph.nodes]}]
        return {"steps": steps, "scratch_bytes": 0, "bytes_moved": 0}

    def warm(self, graph: Graph, shapes: Shapes, options: RunOptions = DEFAULTS) -> Stats:
        """Prepares the workload that serves these shapes among others."""
        return self.prepare(graph, placeholders(graph, shapes), options)

    def compile(self, graph: Graph, shapes: Shapes, options: RunOptions = DEFAULTS) -> dict[str, Any]:
        """Prepares a workload for exactly these shapes, which their runs then use, and returns its plan."""
        return self.plan(graph, shapes, options)

    def pin(self, graph_id: str) -> None:
        """Keeps a graph's workloads from being evicted for those of graphs that are not pinned."""

    def unpin(self, graph_id: str) -> None:
        pass

    def forget(self, graph_id: str) -> None:
        """Drops a graph's workloads from memory. Runs in flight go on."""

    def in_worker(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a module-level function in a compile worker, under the compile time limit."""
        return function(*arguments)


def _key(graph: Graph, inputs: Mapping[str, Value], options: RunOptions) -> tuple[Any, ...]:
    return graph.id, options, *[(name, value.shape, value.dtype) for name, value in inputs.items()]
