"""Splits a graph into steps.

Each node goes in the earliest round that has its inputs. A round is a stage on the device, then a stage on the host,
then the nodes that are steps of their own. What follows from constants and sizes alone is *settled*: it is repeated
in every stage that needs it, where it folds, or is prepared once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import chain, groupby

from engine.dtypes import FLOAT32
from engine.flow.control import Choice, Loop
from engine.flow.facts import Facts
from engine.flow.host import Copy, Select
from engine.flow.stages import Stage
from engine.flow.steps import Block, Step
from engine.graph.bodies import Body, body_of, branches_of, trips_of
from engine.graph.model import DEFAULT_OPSET, Constant, Graph, Node
from engine.lowering.quantized import moved_positions
from engine.lowering.walk import leaves_the_device
from engine.ops.control import CONTROL
from engine.ops.schema import schema_of
from engine.ops.selection import SELECTING


class _Phase(IntEnum):
    DEVICE = 0
    HOST = 1
    STEPS = 2


def _names(values: Iterable[object]) -> list[str]:
    return [value for value in values if isinstance(value, str)]


def _on_host(step: Step) -> bool:
    return isinstance(step, Select) or (isinstance(step, Stage) and step.on_host)


class Split:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.fetched = set(facts.cuts)
        """The values that the host reads."""
        self._id = graph.id
        self._facts = facts
        self._constants: dict[str, Constant] = {}
        self._settled: dict[str, Node] = {}
        self._sized: set[str] = set()
        """The settled values that depend on a size."""
        self._places: dict[str, int] = {}
        self.block = self._block(body_of(graph))
        arrays = {name: self._constants[name].array for name in self.block.reads if name in self._constants}
        self.arrays = {name: array for name, array in arrays.items() if array is not None}
        """The constants that steps other than stages read."""

    def _block(self, body: Body) -> Block:
        return self._assemble(self._rounds(body), body.results)

    def _rounds(self, body: Body) -> dict[int, list[Node]]:
        """The nodes by phase, with the phases of all rounds numbered in one sequence."""
        self._constants |= body.constants
        rounds = defaultdict(list)
        ready: dict[str, int] = {}
        for node in chain.from_iterable(map(self._with_real_operands, body.nodes)):
            phase = self._phase(node)
            earliest = max((ready.get(name, 0) for name in _names(node.inputs)), default=0)
            number = earliest + (phase - earliest) % len(_Phase)
            rounds[number].append(node)
            for name in _names(node.outputs):
                ready[name] = number + (name in self._facts.cuts)
                self._places[name] = len(self._places)
        return rounds

    def _with_real_operands(self, node: Node) -> list[Node]:
        """The host's operators know nothing of quantization, so they get real values, except for those they move."""
        if not self._selects(node):
            return [node]
        moved = moved_positions(schema_of(node.op, node.opset), len(node.inputs))
        casts, inputs = [], list(node.inputs)
        for place, name in enumerate(node.inputs):
            if isinstance(name, str) and name in self._facts.quantizations and place not in moved:
                inputs[place] = real = f"{_names(node.outputs)[0]}\0real {place}"
                casts.append(Node("Cast", DEFAULT_OPSET, (name,), (real,), {"to": FLOAT32.onnx}, node.label))
        return [*casts, replace(node, inputs=tuple(inputs))]

    def _phase(self, node: Node) -> _Phase:
        """It also notes whether the node is settled."""
        if self._selects(node):
            return _Phase.STEPS
        if leaves_the_device(node) or (node.op == "If" and not self._is_inlined(node)):
            return _Phase.STEPS if node.op in CONTROL else _Phase.HOST
        inputs, outputs, measures = _names(node.inputs), _names(node.outputs), node.op in ("Shape", "Size")
        if (measures or all(map(self._is_settled, inputs))) and self._facts.cuts.isdisjoint(outputs):
            self._settled |= dict.fromkeys(outputs, node)
            if measures or node.op == "If" or not self._sized.isdisjoint(inputs):
                self._sized.update(outputs)
        return _Phase.DEVICE

    def _selects(self, node: Node) -> bool:
        return node.op in SELECTING or (node.op == "Range" and node.outputs[0] in self._facts.cuts)

    def _is_settled(self, name: str) -> bool:
        return name in self._settled or (name in self._constants and name not in self._facts.cuts)

    def _is_inlined(self, node: Node) -> bool:
        """Whether lowering can choose the branch, and either one is straight-line code."""
        branches = branches_of(node)
        self._constants |= {**branches.then.constants, **branches.otherwise.constants}
        return self._is_settled(branches.condition) and all(
            self._phase(inner) is _Phase.DEVICE and self._facts.cuts.isdisjoint(_names(inner.inputs))
            for inner in branches.then.nodes + branches.otherwise.nodes
        )

    def _assemble(self, rounds: Mapping[int, list[Node]], results: Sequence[str]) -> Block:
        """Goes from the last round to the first, so that a stage gives just what later steps need."""
        needed = set(results)
        steps: list[Step] = []
        for number in sorted(rounds, reverse=True):
            nodes, phase = rounds[number], _Phase(number % len(_Phase))
            for part in [[node] for node in reversed(nodes)] if phase is _Phase.STEPS else [nodes]:
                if writes := tuple(name for node in part for name in _names(node.outputs) if name in needed):
                    steps.append(self._step(part[0]) if phase is _Phase.STEPS else self._stage(part, writes, phase))
                    needed.update(steps[-1].reads)
        return Block(list(self._with_copies(steps[::-1])), results)

    def _stage(self, nodes: Sequence[Node], writes: tuple[str, ...], phase: _Phase) -> Stage:
        own = {name: node for node in nodes for name in _names(node.outputs)}
        used, pending = dict.fromkeys(writes), list(writes)
        chosen: dict[int, Node] = {}
        while pending:
            name = pending.pop()
            if node := own.get(name) or self._settled.get(name):
                chosen[self._places[_names(node.outputs)[0]]] = node
                pending += [x for x in _names(node.inputs) if x not in used]
                used |= dict.fromkeys(_names(node.inputs))
        constants = {name: self._constants[name] for name in used if name in self._constants}
        reads = tuple(name for name in used if not (name in own or name in self._settled or name in constants))
        ordered = tuple(replace(chosen[place], backend="device") for place in sorted(chosen))
        graph = Graph(self._id, {}, constants, ordered, {name: name for name in writes}, names_bind=False)
        return Stage(reads, writes, graph, on_host=phase is _Phase.HOST)

    def _step(self, node: Node) -> Step:
        writes = tuple(_names(node.outputs))
        if self._selects(node):
            return Select(tuple(_names(node.inputs)), writes, node)
        if node.op != "If":
            return self._loop(node, writes)
        branches = branches_of(node)
        self.fetched.add(branches.condition)
        then, otherwise = self._block(branches.then), self._block(branches.otherwise)
        return Choice((branches.condition, *then.reads, *otherwise.reads), writes, node, then, otherwise)

    def _loop(self, node: Node, writes: tuple[str, ...]) -> Loop:
        trips = trips_of(node)
        rounds, parameters, results = self._rounds(trips.body), trips.body.parameters, list(trips.body.results)
        if trips.conditional:
            self.fetched.update((trips.initial[0], results[0]))
            if self._facts.truths.get(results[0]) and self._is_settled(results[0]) and results[0] not in self._sized:
                results[0] = parameters[0]
        self.fetched.update(_names([trips.count]), results[len(parameters) :])
        body = self._assemble(rounds, results)
        own = {trips.counter, *parameters}
        reads = [trips.count, *trips.initial, *dict(trips.lengths), *[name for name in body.reads if name not in own]]
        return Loop(tuple(_names(reads)), writes, node, trips, body)

    def _with_copies(self, steps: Sequence[Step]) -> Iterator[Step]:
        for on_host, members in groupby(steps, _on_host):
            group = list(members)
            if not on_host:
                yield from group
                continue
            reads = Block(group, ()).reads
            self.fetched.update(name for step in group for name in step.reads)
            yield Copy(reads, (), to_host=True)
            yield from group
            yield Copy(tuple(name for step in group for name in step.writes), (), to_host=False)
