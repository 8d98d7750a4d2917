"""A stage is a straight-line part of a graph, which is compiled, cached and run like any whole graph."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from cachetools import LRUCache
from msgspec.structs import replace as changed

from engine.dtypes import BY_NUMPY
from engine.errors import LimitExceeded
from engine.flow.facts import Facts
from engine.flow.steps import Frame, Preview, Step, plan_of
from engine.graph.canonical import identified
from engine.graph.model import Graph, TensorType
from engine.runtime.cache import member_id
from engine.runtime.device import Value
from engine.runtime.trees import Run, Tree
from engine.runtime.workload import Bound, NotFinite, Outputs, Timing

MAX_TYPINGS = 64
MAX_DEPTH = 100
UNFORESEEN = "these nodes are compiled when a run reaches them, since their shapes depend on its values"


@dataclass(slots=True)
class _Call:
    """A stage's workload for some inputs, which serves the next trip too if that has the same shapes."""

    types: list[object]
    graph: Graph
    bound: Bound
    keep: list[str]


@dataclass(eq=False)
class Stage(Step):
    graph: Graph
    """With the id of the graph that it is part of, and no inputs: those are declared when their types are known."""
    on_host: bool
    _typings: LRUCache[tuple[object, ...], Graph] = field(default_factory=lambda: LRUCache(MAX_TYPINGS))
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, frame: Frame) -> None:
        values = frame.values
        inputs = {name: values[name] for name in self.reads}
        types: list[object] = [(value.dtype, value.shape) for value in inputs.values()]
        call = frame.memos.get(self)
        if call is None or call.types != types or (call.bound.values and not call.bound.has_values(inputs)):
            call = frame.memos[self] = self._prepare(frame, inputs, types)
        try:
            fetched, kept = self._launch(frame.run, call, inputs)
        except NotFinite:
            call = frame.memos[self] = self._prepare(frame, inputs, types, direct=True)
            fetched, kept = self._launch(frame.run, call, inputs)
        values.update(fetched)
        values.update(kept)

    def _prepare(self, frame: Frame, inputs: Mapping[str, Value], types: list[object], direct: bool = False) -> _Call:
        run, graph = frame.run, self._typed(inputs, frame.facts)
        options = changed(run.options, device="reference") if self.on_host else run.options
        bound, stats = frame.runner.prepare(graph, inputs, options, direct=direct)
        run.stats.include(stats)
        in_numpy = bound.device.kind == "reference"
        return _Call(types, graph, bound, [] if in_numpy else [x for x in self.writes if x not in frame.fetched])

    def _launch(self, run: Run, call: _Call, inputs: Mapping[str, Value]) -> Outputs:
        bound = call.bound
        if isinstance(bound, Tree):
            return _nested(bound, run, inputs, call.keep)
        run.spend(bound.operations)
        run.stats.kernels += bound.kernels
        timings: list[Timing] | None = [] if run.options.profile else None
        with bound.device.lock:
            outputs = bound.run(inputs, None, call.keep, timings)
        for place, (kernel, nodes, ms) in enumerate(timings or ()):
            run.record((self, place), kernel, [call.graph.nodes[node].label for node in nodes], ms)
        return outputs

    def _typed(self, inputs: Mapping[str, Value], facts: Facts) -> Graph:
        """The graph for inputs like these. A size is fixed only if it is the number that was forecast."""
        names: dict[str, str] = {}

        def declared(name: str, value: Value) -> TensorType:
            forecast = facts.forecasts.get(name)
            expected = forecast.shape if forecast and len(forecast.shape) == len(value.shape) else ()
            shape = [
                (size if size == n else None)
                if isinstance(size, int)
                else names.setdefault(str(size), f"n{len(names)}")
                for size, n in zip(expected, value.shape)
            ]
            return TensorType(
                BY_NUMPY[value.dtype], tuple(shape or [None] * len(value.shape)), facts.quantizations.get(name)
            )

        key = tuple([(value.dtype, value.shape) for value in inputs.values()])
        with self._lock:
            if key not in self._typings:
                types = {name: declared(name, value) for name, value in inputs.items()}
                self._typings[key] = self._declaring(types)
            return self._typings[key]

    def _declaring(self, types: Mapping[str, TensorType]) -> Graph:
        if known := next((graph for graph in self._typings.values() if graph.inputs == types), None):
            return known
        graph = identified(replace(self.graph, inputs=types))
        return replace(graph, id=member_id(self.graph.id, graph.id))

    def plan(self, preview: Preview) -> dict[str, Any]:
        forecasts, plan = preview.facts.forecasts, None
        if forecasts.keys() >= set(self.reads):
            try:
                inputs = {
                    name: np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape_at(preview.sizes))
                    for name, x in zip(self.reads, map(forecasts.__getitem__, self.reads))
                }
            except ValueError:  # a size past what NumPy can index, which a run refuses
                pass
            else:
                plan = preview.describe(self._typed(inputs, preview.facts), inputs, self.on_host)
        plan = plan or unforeseen_plan(self.graph, on_host=self.on_host)
        return {**plan, "steps": [{**step, "nodes": list(map(preview.label, step["nodes"]))} for step in plan["steps"]]}


def unforeseen_plan(graph: Graph, *, on_host: bool) -> dict[str, Any]:
    nodes = [node.label for node in graph.nodes]
    return plan_of([{"kind": "host" if on_host else "kernel", "nodes": nodes, "reason": UNFORESEEN}])


def _nested(tree: Tree, run: Run, inputs: Mapping[str, Value], keep: list[str]) -> Outputs:
    """A stage is split again where only the run's ranks showed that it needs to be."""
    if run.depth == MAX_DEPTH:
        raise LimitExceeded(f"ranks depend on the data at over {MAX_DEPTH} places in a row, which is the limit")
    run.depth += 1
    outputs = tree.perform(run, inputs, None, keep)
    run.depth -= 1
    return outputs
