"""One pass over a graph's nodes, which lowers each in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from engine.dtypes import BOOL
from engine.errors import InvalidGraph, Report, UnsupportedOperator
from engine.graph.bodies import Body, branches_of
from engine.graph.model import ARGUMENTS, Constant, Graph, Node
from engine.graph.strip import shape_sources
from engine.ir.guards import holds, pin, require
from engine.ir.index import Shape
from engine.ir.known import KnownValues, NeedsValues
from engine.ir.tensor import Input, Tensor, Weight, in_order, table
from engine.lowering.arguments import lower_arguments
from engine.lowering.contents import NeedsContents, Readings, Sources, known_inputs, with_contents
from engine.lowering.node import constant_tensor
from engine.lowering.quantized import NodeLowering, Operand, Quantized, Value, labelled, stored
from engine.ops.operands import one_element
from engine.ops.selection import SELECTING


class NeedsStages(UnsupportedOperator):
    """A graph is not one program. `cuts` are values that the host has to read before their users are compiled."""

    def __init__(self, cuts: frozenset[str] = frozenset()) -> None:
        super().__init__("the graph has control flow, host steps or sizes that depend on its data")
        self.args = (cuts,)
        self.cuts = cuts


def leaves_the_device(node: Node) -> bool:
    """Whether a node is never part of a program. An If is, where lowering can tell which branch is taken."""
    return node.backend == "host" or node.op in SELECTING or node.op in ("Loop", "Scan")


class Walk:
    """What follows a failed node, or a cut, is passed over."""

    def __init__(self, graph: Graph, signature: Mapping[str, Shape]) -> None:
        self.report = Report()
        self.values: dict[str, Value] = {}
        self.origins: dict[Tensor, frozenset[int]] = {}
        self.cuts: set[str] = set()
        known = KnownValues()
        self._sources = Sources(self.values, known)
        self._lowering = NodeLowering(known)
        self._graph = graph
        self._read = shape_sources(graph)
        self._add_constants(graph.constants)
        for name, shape in signature.items():
            declared = graph.inputs[name]
            self._add(name, labelled(Input(shape, declared.dtype, name), declared.quantization))

    def _add(self, name: str, value: Value) -> None:
        self.values[name] = value
        self.origins.setdefault(stored(value), frozenset())

    def _add_constants(self, constants: Mapping[str, Constant]) -> None:
        for name, constant in constants.items():
            array = constant.array if name in self._read else None
            tensor = constant_tensor(constant) if array is None else table(array)
            self._add(name, labelled(tensor, constant.quantization))

    def _has_inputs(self, node: Node) -> bool:
        return all(name in self.values for name in node.inputs if isinstance(name, str))

    def _operands(self, node: Node) -> list[Operand]:
        return [self.values[x] if isinstance(x, str) else x for x in node.inputs]

    def _results(self, node: Node, operands: Sequence[Operand]) -> Sequence[Value]:
        if node.op == ARGUMENTS:
            return lower_arguments(node, operands, self._lowering)
        return self._lowering(node, operands)

    def _define(self, node: Node, results: Sequence[Value], position: int) -> None:
        for tensor in in_order(map(stored, results), self.origins):
            self.origins[tensor] = frozenset([position])
            for size in tensor.shape:
                if not holds(size >= 1):
                    pin(size)  # so a symbolic extent is never 0
        self.values |= {name: value for name, value in zip(node.outputs, results) if name}
        self._sources.producers |= dict.fromkeys(node.outputs[: len(results)], node)

    def _cut(self, names: Sequence[str]) -> bool:
        """Notes those that are not inputs, and says whether there are any."""
        computed = [name for name in names if not self._is_input(name)]
        self.cuts.update(computed)
        return bool(computed)

    def _is_cut_range(self, node: Node) -> bool:
        """Only integers become symbols, so a Range between floats that a run gives is left to the host."""
        names = [x for x in node.inputs if not self._sources.folds(x)] if node.op == "Range" else []
        if is_cut := any(stored(self.values[str(name)]).dtype.is_float for name in names):
            self.cuts.update(filter(None, node.outputs))
        return is_cut

    def _is_input(self, name: str) -> bool:
        return isinstance(stored(self.values[name]), Input)

    def _check_readable(self, node: Node, names: Sequence[str]) -> None:
        """A branch gets another try as a graph of its own, where the constants that it needs are not left out."""
        if any(isinstance(stored(self.values[name]), Weight) for name in names) and node in self._graph.nodes:
            raise UnsupportedOperator("a shape or an axis comes from a constant that is too large to be read")

    def _condition(self, name: str) -> Tensor:
        value = self.values[name]
        require(stored(value).dtype is BOOL, f"a condition must be bool, not {stored(value).dtype}")
        return one_element("a condition", stored(value))

    def _blame(self, node: Node, error: InvalidGraph) -> None:
        self.report.include(error, node.pointer, node.label, node.title)


class Lowering(Walk):
    """The walk for a run, whose example settles what the symbols don't."""

    def __init__(self, graph: Graph, signature: Mapping[str, Shape], readings: Readings) -> None:
        super().__init__(graph, signature)
        self._readings = readings

    def lower(self, node: Node, position: int) -> None:
        if leaves_the_device(node):
            raise NeedsStages(frozenset(self.cuts))
        if self._has_inputs(node):
            try:
                self._define(node, self._inlined(node, position) if node.op == "If" else self._call(node), position)
            except (NeedsStages, NeedsContents):
                raise
            except InvalidGraph as error:
                self._blame(node, error)

    def _call(self, node: Node) -> Sequence[Value]:
        if self._is_cut_range(node):
            return []
        operands = self._operands(node)
        marks = known_inputs(node)
        for place, mark in marks.items():
            if not self._sources.folds(name := str(node.inputs[place])):
                self._check_readable(node, sources := self._sources.of(name))
                if self._cut(sources):
                    return []
                value = self.values[name]
                contents = with_contents(stored(value), partial(self._readings.read, mark=mark))
                operands[place] = replace(value, codes=contents) if isinstance(value, Quantized) else contents
        try:
            return self._results(node, operands)
        except (NeedsValues, RecursionError):
            names = [x for place in marks for x in self._sources.of(str(node.inputs[place]), direct=True)]
            if not self._cut([name for name in names if name in self._sources.producers]):
                raise
            return []

    def _inlined(self, node: Node, position: int) -> Sequence[Value]:
        branches = branches_of(node)
        condition = self._condition(branches.condition)
        if not self._sources.folds(branches.condition):
            raise NeedsStages(frozenset([*self.cuts, *self._sources.of(branches.condition, direct=True)]))
        (taken,) = KnownValues()(condition)
        return self._body(branches.then if taken else branches.otherwise, position)

    def _body(self, body: Body, position: int) -> Sequence[Value]:
        self._add_constants(body.constants)
        for node in body.nodes:
            self.lower(node, position)
        return [self.values[name] for name in body.results] if self.values.keys() >= set(body.results) else []
