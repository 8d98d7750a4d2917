"""Finds the workload for a run, compiling if need be, and runs it."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from time import monotonic, perf_counter
from typing import Any

from engine.errors import DeviceLost, FusewireError
from engine.graph.model import Graph
from engine.plan import Options
from engine.runtime.budget import Budget
from engine.runtime.cache import Entry, WorkloadCache
from engine.runtime.compilation import Compilation, Compiled, Order
from engine.runtime.contract import sizes_for
from engine.runtime.device import Value, on_host
from engine.runtime.devices import Devices
from engine.runtime.inputs import check_inputs, check_outputs
from engine.runtime.ledger import Ledger
from engine.runtime.limits import Limits
from engine.runtime.opencl import OpenCLDevice
from engine.runtime.options import Result, RunOptions, Stats, StepTime
from engine.runtime.schedule import Schedule
from engine.runtime.trees import Interrupt, Run, Tree
from engine.runtime.tuning import tune
from engine.runtime.workload import Bound, NotFinite, Timing, Workload

_ESTIMATE_GROWTH = 1.25
"""An estimate falls at once and rises slowly, since a run that waited for a core says little about the next."""


class Runner:
    def __init__(self, devices: Devices, compilation: Compilation, limits: Limits) -> None:
        self.cache = WorkloadCache(limits.cache_memory_bytes)
        self._devices = devices
        self._compilation = compilation
        self._limits = limits
        for ledger in {device.ledger for device in devices.values()}:
            self._evict_for(ledger)

    def _evict_for(self, ledger: Ledger) -> None:
        def uses_it(entry: Entry) -> bool:
            return any(self._devices[variant.device].ledger is ledger for variant in entry.variants)

        ledger.evictors.append(lambda: self.cache.evict(uses_it))

    def ready(self, graph: Graph, inputs: Mapping[str, Value], options: RunOptions) -> Bound | None:
        if bound := self._remembered(graph, inputs, options):
            return bound
        found = self.cache.find(self._order(graph, inputs, options))
        if found is None:
            return None
        return self._bind(graph, *found, inputs, _key(inputs, options, False))

    def prepare(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions,
        *,
        direct: bool = False,
        exact: bool = False,
        by_shape: bool = False,
    ) -> tuple[Bound, Stats]:
        if not exact and (bound := self._remembered(graph, inputs, options, direct)):
            return bound, Stats("memory", bound.device.id, 0, 0, 0.0, 0.0, 1)
        started = perf_counter()
        order = self._order(graph, inputs, options, direct, exact, by_shape)
        with self._compilation.workers.allowance():
            compiled = self.cache.obtain(order, self._compile)
        sizes = order.sizes_in(compiled.workload.plan) or {}
        bound = self._bind(graph, compiled.workload, sizes, inputs, _key(inputs, options, direct))
        compile_ms = 0.0 if compiled.source == "memory" else (perf_counter() - started) * 1e3
        return bound, Stats(compiled.source, bound.device.id, 0, compiled.builds, compile_ms, 0.0, 1)

    def tune(self, graph: Graph, placeholders: Mapping[str, Value], options: RunOptions) -> None:
        """Replaces the workload for exactly these shapes with a faster one, if the tuner finds one."""
        order = self._order(graph, placeholders, options, exact=True, by_shape=True)
        found, device = self.cache.find(order), order.device
        if found and isinstance(device, OpenCLDevice) and (tuned := tune(self._compilation, order, found[0])):
            self._compilation.keep_tuned(order, device, tuned.plan)
            self.cache.add(order, tuned)

    def _compile(self, order: Order) -> Compiled:
        return self._compilation.compile(order)

    def plan(self, graph: Graph, placeholders: Mapping[str, Value], options: RunOptions) -> dict[str, Any]:
        """As the API writes it."""
        order = self._order(graph, placeholders, options, by_shape=True)
        if found := self.cache.find(order):
            plan = found[0].plan
        elif isinstance(order.device, OpenCLDevice):
            plan = self._compilation.plan(order, order.device)[0]
        else:
            plan = self._compilation.compile(order).workload.plan
        labels = [node.label for node in graph.nodes]
        document = Schedule(plan, plan.steps, sizes_for(plan, placeholders) or {}).document(labels)
        if order.device.kind == "reference":
            document["steps"] = [{"kind": "host", "nodes": labels}]
        return document

    def run(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions,
        outputs: Collection[str] | None,
        keep: Collection[str],
        interrupt: Interrupt | None = None,
    ) -> Result:
        if outputs or keep:
            check_outputs(graph, outputs or (), "/outputs")
            check_outputs(graph, keep, "/keep")
        bound, stats = self.prepare(graph, inputs, options)
        if isinstance(bound, Tree):
            run = Run(options, Budget(self._limits, bound.device), stats, interrupt)
            return self._run_tree(graph, bound, run, inputs, outputs, keep)
        try:
            with bound.device.lock:
                return _run(graph, bound, inputs, outputs, keep, options.profile, stats)
        except NotFinite:
            stats.kernels = bound.kernels
        bound, again = self.prepare(graph, inputs, options, direct=True)
        stats.include(again)
        with bound.device.lock:
            return _run(graph, bound, inputs, outputs, keep, options.profile, stats)

    def _run_tree(
        self,
        graph: Graph,
        tree: Tree,
        run: Run,
        inputs: Mapping[str, Value],
        outputs: Collection[str] | None,
        keep: Collection[str],
    ) -> Result:
        stats = run.stats
        started, compile_ms = perf_counter(), stats.compile_ms
        try:
            with self._compilation.workers.allowance():
                fetched, kept = tree.perform(run, inputs, outputs, keep)
        except FusewireError as error:
            raise tree.respelt(error, graph) from None
        stats.run_ms = (perf_counter() - started) * 1e3 - (stats.compile_ms - compile_ms)
        if run.options.profile:
            label = tree.relabelling(graph)
            stats.profile = [StepTime(kernel, list(map(label, nodes)), ms) for kernel, nodes, ms in run.times.values()]
        return Result(fetched, kept, stats)

    def run_if_quick(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions,
        outputs: Collection[str] | None,
        within_s: float,
    ) -> Result | None:
        bound = self._remembered(graph, inputs, options)
        if bound is None or bound.estimate_s > within_s:
            return None
        if outputs:
            check_outputs(graph, outputs, "/outputs")
        device = bound.device
        if not device.lock.acquire(False):
            return None
        try:
            return _run(
                graph, bound, inputs, outputs, (), options.profile, Stats("memory", device.id, 0, 0, 0.0, 0.0, 1)
            )
        except NotFinite:
            return None
        finally:
            device.lock.release()

    def _remembered(
        self, graph: Graph, inputs: Mapping[str, Value], options: RunOptions, direct: bool = False
    ) -> Bound | None:
        """Inputs of the same names, types and shapes were checked when it was remembered."""
        entry = self.cache.entries.get(graph.id)
        if entry is None:
            return None
        entry.used_at = monotonic()
        bound = entry.bound.get(key := _key(inputs, options, direct))
        if bound is None or not bound.values:
            return bound
        return entry.bound.get((key, *_contents(bound.values, inputs).items()))

    def _bind(
        self, graph: Graph, workload: Workload, sizes: Mapping[str, int], inputs: Mapping[str, Value], key: Hashable
    ) -> Bound:
        """Where contents matter, what is remembered under the shapes alone says whose contents to look at."""
        bound = workload.bind(sizes)
        bound.values = _contents([*workload.plan.pinned, *workload.plan.counts], inputs)
        if bound.values:
            self.cache.remember(graph.id, (key, *bound.values.items()), bound)
        self.cache.remember(graph.id, key, bound)
        return bound

    def _order(
        self,
        graph: Graph,
        inputs: Mapping[str, Value],
        options: RunOptions,
        direct: bool = False,
        exact: bool = False,
        by_shape: bool = False,
    ) -> Order:
        device = self._devices.choose(options.device)
        if device.lost:
            raise DeviceLost(f"the device {device.id} no longer responds")
        check_inputs(graph, inputs)
        return Order(graph, inputs, device, Options(options.precision, options.fuse, direct), exact, by_shape)


def _contents(names: Iterable[str], inputs: Mapping[str, Value]) -> dict[str, bytes]:
    return {name: on_host(inputs[name]).tobytes() for name in names}


def _key(inputs: Mapping[str, Value], options: RunOptions, direct: bool) -> Hashable:
    key: tuple[object, ...] = (options, direct)
    for name, value in inputs.items():
        key += (name, value.shape, value.dtype)
    return key


def _run(
    graph: Graph,
    bound: Bound,
    inputs: Mapping[str, Value],
    outputs: Collection[str] | None,
    keep: Collection[str],
    profile: bool,
    stats: Stats,
) -> Result:
    timings: list[Timing] | None = [] if profile else None
    started = perf_counter()
    fetched, kept = bound.run(inputs, outputs, keep, timings)
    elapsed = perf_counter() - started
    bound.estimate_s = min(elapsed, bound.estimate_s * _ESTIMATE_GROWTH, bound.slowest_s)
    stats.kernels += bound.kernels
    stats.run_ms = elapsed * 1e3
    if timings is not None:
        stats.profile = [StepTime(kernel, [graph.nodes[n].label for n in nodes], ms) for kernel, nodes, ms in timings]
    return Result(fetched, kept, stats)
