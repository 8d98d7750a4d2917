"""A runner that makes a tree of stages for each graph that is more than one program."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from engine.dtypes import Array
from engine.errors import InvalidGraph, InvalidTensor, LimitExceeded
from engine.flow.facts import Facts, find_facts
from engine.flow.split import Split
from engine.flow.stages import Stage
from engine.flow.steps import Describe, Frame, Preview
from engine.graph.bodies import nested_nodes
from engine.graph.model import Graph
from engine.graph.strip import stripped
from engine.lowering.walk import NeedsStages
from engine.plan import Plan
from engine.runtime.compilation import Compiled, Order
from engine.runtime.device import Device, DeviceTensor, Value, on_host
from engine.runtime.options import RunOptions, Stats
from engine.runtime.runner import Runner
from engine.runtime.trees import Run, Tree
from engine.runtime.workers import CompileLimit
from engine.runtime.workload import Bound, Outputs, Workload

SOME_SIZE = 2
"""Stands for a size that the data decides. It is not 1, which broadcasts."""
_NODE_BYTES = 2048


class FlowRunner(Runner):
    def plan(self, graph: Graph, placeholders: Mapping[str, Value], options: RunOptions) -> dict[str, Any]:
        order = self._order(graph, placeholders, options, by_shape=True)
        found = self.cache.find(order)
        if found and isinstance(found[0], _Stages):
            stages = found[0]
        else:
            try:
                return super().plan(graph, placeholders, options)
            except NeedsStages as need:
                stages = self._split(order, need)

        def describe(stage: Graph, inputs: Mapping[str, Array], on_host: bool) -> dict[str, Any] | None:
            return self.plan(stage, inputs, replace(options, device="reference") if on_host else options)

        return {**stages.preview(order, describe), "signature": stages.plan.signature, "pinned": []}

    def _compile(self, order: Order) -> Compiled:
        """A tree's stages are compiled now as far as they can be foreseen, so that its runs seldom wait for one."""
        try:
            return super()._compile(order)
        except NeedsStages as need:
            stages = self._split(order, need)
        options = RunOptions(order.options.precision, order.options.fuse, order.device.id)
        total = Stats("memory", order.device.id, 0, 0, 0.0, 0.0, 1)

        def prepare(stage: Graph, inputs: Mapping[str, Array], on_host: bool) -> None:
            if not on_host:
                total.include(self.prepare(stage, inputs, options, by_shape=True)[1])

        stages.preview(order, prepare)
        return Compiled(stages, "disk" if total.cache == "disk" else "miss", total.builds)

    def _split(self, order: Order, need: NeedsStages) -> "_Stages":
        facts = self._compilation.workers.call(find_facts, stripped(order.graph), order.example(), need.cuts)
        return _Stages(self, order.graph, order.device, facts)


class _Stages(Workload):
    def __init__(self, runner: Runner, graph: Graph, device: Device, facts: Facts) -> None:
        self.plan = Plan(facts.signature, {}, [], [], {}, [], [])
        self.nbytes = _NODE_BYTES * sum(1 for _ in nested_nodes(graph))
        self.runner = runner
        self.graph = graph
        self.device = device
        self.facts = facts
        self.split = Split(graph, facts)
        self._charge = device.host_ledger.charge(
            sum(x.array.nbytes for x in graph.weights.values() if x.array is not None)
        )

    def bind(self, sizes: Mapping[str, int]) -> Bound:
        return _BoundStages(self, sizes)

    def preview(self, order: Order, describe: Describe) -> dict[str, Any]:
        def if_possible(stage: Graph, inputs: Mapping[str, Array], on_host: bool) -> dict[str, Any] | None:
            """A stage may need a run's values, or refuse the sizes that stand for them. A run will tell."""
            with suppress(InvalidGraph, InvalidTensor):
                try:
                    return describe(stage, inputs, on_host)
                except LimitExceeded as error:
                    if isinstance(error, CompileLimit):
                        raise
            return None

        sizes = defaultdict(lambda: SOME_SIZE, order.sizes_in(self.plan) or {})
        return self.split.block.plan(Preview(self.facts, sizes, if_possible, _relabelling(self.graph, order.graph)))


class _BoundStages(Tree):
    def __init__(self, stages: _Stages, sizes: Mapping[str, int]) -> None:
        super().__init__(stages.plan, stages.device, 0, 0)
        self._stages = stages
        self._sizes = sizes
        split = stages.split
        self._results = dict(zip(stages.graph.outputs, split.block.results))
        self._fresh = {name for step in split.block.steps if isinstance(step, Stage) for name in step.writes}

    def perform(
        self, run: Run, inputs: Mapping[str, Value], fetch: Collection[str] | None, keep: Collection[str]
    ) -> Outputs:
        stages, split = self._stages, self._stages.split
        wanted = {name: x for name, x in self._results.items() if name not in keep and (fetch is None or name in fetch)}
        fetched = split.fetched.union(wanted.values())
        frame = Frame(stages.runner, run, stages.facts, self._sizes, {**split.arrays, **inputs}, fetched)
        results = dict(zip(self._results, split.block.run(frame)))
        unshared = self._fresh.copy()
        arrays = {}
        for name, value in wanted.items():
            array = on_host(results[name])
            arrays[name] = array if value in unshared else np.array(array, order="C")
            unshared.discard(value)
        return arrays, {name: self._kept(results[name]) for name in keep}

    def _kept(self, value: Value) -> DeviceTensor:
        is_there = isinstance(value, DeviceTensor) and value.device is self.device
        return value if isinstance(value, DeviceTensor) and is_there else self.device.upload(on_host(value))

    def relabelling(self, graph: Graph) -> Callable[[str], str]:
        return _relabelling(self._stages.graph, graph)


def _relabelling(first: Graph, other: Graph) -> Callable[[str], str]:
    """Graphs with one id share a tree, which has the first one's labels."""
    labels = {a.label: b.label for a, b in zip(nested_nodes(first), nested_nodes(other))}
    return lambda label: labels.get(label, label)
