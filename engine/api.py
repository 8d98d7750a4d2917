"""The engine's one entry point: graphs in, arrays out. Every method is safe to call from any thread."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from engine.dtypes import Array
from engine.errors import FusewireError, IndexOutOfRange, InvalidRequest, Problem
from engine.flow.runner import FlowRunner
from engine.graph.model import Graph
from engine.graph.strip import stripped
from engine.lowering.contents import NeedsContents
from engine.plan import Plan, Target
from engine.runtime.batches import Batcher
from engine.runtime.compilation import Compilation, warm_up
from engine.runtime.contexts import Context, Contexts, Ref
from engine.runtime.device import Device, DeviceTensor, Value
from engine.runtime.devices import Devices
from engine.runtime.disk import DiskCache
from engine.runtime.examination import examine
from engine.runtime.inputs import placeholders
from engine.runtime.limits import Limits
from engine.runtime.opencl import OpenCLDevice
from engine.runtime.options import Result, RunOptions, Stats, Validation
from engine.runtime.trees import Interrupt, Tree
from engine.runtime.workers import Workers
from engine.runtime.workload import Bound, Workload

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
"""About what it costs to hand a run to another thread and get its result back."""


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
        self.limits = limits or Limits()
        self.devices = Devices(device, target, self.limits.memory_bytes)
        self.default_device = self.devices.default
        self.contexts = Contexts(self.default_device, self.limits)
        self.workers = Workers(workers, self.limits, partial(warm_up, self.default_device.id))
        disk = DiskCache(Path(cache_dir) if cache_dir else None, self.limits.cache_disk_bytes)
        self._compilation = Compilation(disk, self.workers, self.limits)
        self._runner = FlowRunner(self.devices, self._compilation, self.limits)
        self._batcher = Batcher(self._runner, self.workers)
        if isinstance(self.default_device, OpenCLDevice):
            self.default_device.open()

    def close(self) -> None:
        self._batcher.close()
        self.workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def healthy(self) -> bool:
        """False once a device has been lost."""
        return not any(device.lost for device in self.devices.values())

    def device(self, id: str | None) -> Device:
        """The device with this id, the best `cpu` or `gpu`, or for None the default."""
        return self.devices.choose(id)

    def validate(self, graph: Graph) -> Validation:
        """Raises `InvalidGraph` with every problem found. It compiles nothing."""
        outputs, verdict = self.workers.call(examine, stripped(graph))
        self._batcher.note(graph, verdict)
        return Validation(outputs, verdict if isinstance(verdict, str) else None)

    def ready(self, graph: Graph, inputs: Mapping[str, Value], options: RunOptions = DEFAULTS) -> Bound | None:
        """The workload for these inputs if it is in memory. It waits for nothing, and raises what a run would."""
        return self._runner.ready(graph, inputs, options)

    def prepare(self, graph: Graph, inputs: Mapping[str, Value], options: RunOptions = DEFAULTS) -> Stats:
        """Makes the workload ready, and says what that took. Callers that need the same one share a compilation."""
        return self._runner.prepare(graph, inputs, options)[1]

    def run(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions = DEFAULTS,
        *,
        outputs: Collection[str] | None = None,
        keep: Collection[str] = (),
        interrupt: Interrupt | None = None,
    ) -> Result:
        """Prepares if need be, waits for the device, and runs. The outputs in `keep` stay on the device.

        `interrupt` is called between a loop's trips, and stops the run by raising.
        """
        return self._runner.run(graph, inputs, options, outputs, keep, interrupt)

    def run_if_quick(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions = DEFAULTS,
        *,
        outputs: Collection[str] | None = None,
        within_s: float = QUICK_S,
    ) -> Result | None:
        """Runs only if the device is idle and earlier runs of these shapes were short. It suits an event loop."""
        return self._runner.run_if_quick(graph, inputs, options, outputs, within_s)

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
        before_commit: Callable[[Result], None] | None = None,
        interrupt: Interrupt | None = None,
    ) -> Result:
        """Runs on a context's tensors. `keep` maps outputs to the names that they take there.

        A run that fails changes nothing, and neither does one whose `before_commit` raises.
        """
        keep = keep or {}
        if len(set(keep.values())) < len(keep):
            raise InvalidRequest(Problem("two outputs are kept under one name", "/keep"))
        with context.held(if_version):
            result = self._runner.run(graph, context.values_for(graph, inputs), options, outputs, keep, interrupt)
            if before_commit:
                before_commit(result)
            result.context_version = context.commit({name: result.kept[output] for output, name in keep.items()})
        return result

    def batch_key(self, graph: Graph, inputs: Mapping[str, Array], options: RunOptions = DEFAULTS) -> Hashable | None:
        """Requests with equal keys can go to `run_batch` together. None if this one must run alone. It never waits."""
        return self._batcher.key(graph, inputs, options)

    def run_batch(
        self, graph: Graph, requests: Sequence[Mapping[str, Array]], options: RunOptions = DEFAULTS
    ) -> list[Result | FusewireError]:
        """Runs requests as one, if that needs no compiling. Each gets what it would have got alone, errors too."""
        return self._batcher.run(graph, requests, options)

    def plan(self, graph: Graph, shapes: Shapes, options: RunOptions = DEFAULTS) -> dict[str, Any]:
        """The plan for these shapes, as JSON data. Sizes that are left out are 1. It builds nothing."""
        return self._runner.plan(graph, placeholders(graph, shapes), options)

    def warm(self, graph: Graph, shapes: Shapes, options: RunOptions = DEFAULTS, *, exact: bool = False) -> Stats:
        """Prepares a workload that serves these shapes, and runs it on zeros so that its memory is in place.

        A graph whose sizes come from an input's contents is left to its first run.
        """
        inputs = placeholders(graph, shapes)
        try:
            bound, stats = self._runner.prepare(graph, inputs, options, exact=exact, by_shape=True)
        except NeedsContents:
            return Stats("miss", self.device(options.device).id, 0, 0, 0.0, 0.0, 1)
        if bound.device.kind != "reference" and not isinstance(bound, Tree):  # on zeros, a loop may never end
            with suppress(IndexOutOfRange):
                self._runner.run(graph, inputs, options, None, ())
        return stats

    def compile(
        self, graph: Graph, shapes: Shapes, options: RunOptions = DEFAULTS, *, tune: bool = False
    ) -> dict[str, Any]:
        """Prepares a workload for exactly these shapes, which their runs then use, and returns its plan.

        With `tune`, it times other schedules for a GPU's contractions too, which takes some ten compilations.
        """
        self.warm(graph, shapes, options, exact=True)
        if tune:
            self._runner.tune(graph, placeholders(graph, shapes), options)
        return self.plan(graph, shapes, options)

    def load(self, plan: Plan, weights: Mapping[str, Array], device: str | None = None) -> Workload:
        """A workload for a plan that was made some other way, with its weights by digest."""
        chosen = self.device(device)
        if not isinstance(chosen, OpenCLDevice):
            raise InvalidRequest("the reference device runs graphs, not plans")
        return self._compilation.load(chosen, plan, weights)[0]

    def pin(self, graph_id: str) -> None:
        """Keeps a graph's workloads in memory, whatever other graphs need."""
        self._runner.cache.pin(graph_id)

    def unpin(self, graph_id: str) -> None:
        self._runner.cache.unpin(graph_id)

    def forget(self, graph_id: str) -> None:
        """Drops a graph's workloads from memory. Runs in flight go on."""
        self._runner.cache.forget(graph_id)

    def in_worker(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a module-level function in a compile worker, under the limit on compile time."""
        return self.workers.call(function, *arguments)
