"""The workload for a graph that was split into steps."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from engine.errors import FusewireError, Problem, quoted
from engine.flow.facts import Facts
from engine.flow.split import Split
from engine.flow.stages import Stage
from engine.flow.steps import Describe, Frame, Preview
from engine.graph.bodies import nested_nodes
from engine.graph.model import Graph, Node
from engine.plan import Plan
from engine.runtime.compilation import Order
from engine.runtime.device import Device, DeviceTensor, Value, on_host
from engine.runtime.runner import Runner
from engine.runtime.trees import Run, Tree
from engine.runtime.workload import Bound, Outputs, Workload, weights_of

SOME_SIZE = 2
"""Stands for a size that the data decides. It is not 1, which broadcasts."""
_NODE_BYTES = 2048


class TreeWorkload(Workload):
    def __init__(self, runner: Runner, graph: Graph, device: Device, facts: Facts) -> None:
        self.plan = Plan(facts.signature, {}, [], [], {}, [], [])
        self.nbytes = _NODE_BYTES * sum(1 for _ in nested_nodes(graph))
        self.runner = runner
        self.graph = graph
        self.device = device
        self.facts = facts
        self.split = Split(graph, facts)
        self._charge = device.host_ledger.charge(sum(array.nbytes for array in weights_of(graph).values()))

    def bind(self, sizes: Mapping[str, int]) -> Bound:
        return _Bound(self, sizes)

    def preview(self, order: Order, describe: Describe) -> dict[str, Any]:
        """Its plan, given each stage's."""
        sizes = defaultdict(lambda: SOME_SIZE, order.sizes_in(self.plan) or {})
        return self.split.block.plan(Preview(self.facts, sizes, describe, _relabelling(self.graph, order.graph)))


class _Bound(Tree):
    def __init__(self, tree: TreeWorkload, sizes: Mapping[str, int]) -> None:
        super().__init__(tree.plan, tree.device, 0, 0)
        self._tree = tree
        self._sizes = sizes
        split = tree.split
        self._results = dict(zip(tree.graph.outputs, split.block.results))
        self._fresh = {name for step in split.block.steps if isinstance(step, Stage) for name in step.writes}

    def perform(
        self, run: Run, inputs: Mapping[str, Value], fetch: Collection[str] | None, keep: Collection[str]
    ) -> Outputs:
        tree, split = self._tree, self._tree.split
        wanted = {name: x for name, x in self._results.items() if name not in keep and (fetch is None or name in fetch)}
        fetched = split.fetched.union(wanted.values())
        frame = Frame(tree.runner, run, tree.facts, self._sizes, {**split.arrays, **inputs}, fetched)
        results = dict(zip(self._results, split.block.run(frame)))
        unshared = self._fresh.copy()  # any other result may be an input, a constant or another output
        arrays = {}
        for name, value in wanted.items():
            array = on_host(results[name])
            arrays[name] = array if value in unshared else np.array(array, order="C")
            unshared.discard(value)
        return arrays, {name: self._kept(results[name]) for name in keep}

    def _kept(self, value: Value) -> DeviceTensor:
        if isinstance(value, DeviceTensor) and value.device is self.device:
            return value
        return self.device.upload(on_host(value))

    def relabelling(self, graph: Graph) -> Callable[[str], str]:
        return _relabelling(self._tree.graph, graph)

    def respelt(self, error: FusewireError, graph: Graph) -> FusewireError:
        if graph is self._tree.graph or not any(problem.node for problem in error.problems):
            return error
        twins = {a.label: (a, b) for a, b in zip(nested_nodes(self._tree.graph), nested_nodes(graph))}
        return type(error)(*[_moved(x, *twins[x.node]) if x.node in twins else x for x in error.problems])


def _moved(problem: Problem, first: Node, other: Node) -> Problem:
    message = problem.message.replace(quoted(first.label), quoted(other.label), 1)
    return Problem(message, problem.pointer.replace(first.pointer, other.pointer, 1), other.label)


def _relabelling(first: Graph, other: Graph) -> Callable[[str], str]:
    """Graphs with one id share a tree, which has the first one's labels."""
    labels = {a.label: b.label for a, b in zip(nested_nodes(first), nested_nodes(other))}
    return lambda label: labels.get(label, label)
