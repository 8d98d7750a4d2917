"""Assembles a graph from the pieces that a reader finds, and checks how they are wired together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any

from engine.errors import Report, pointer_to, quoted, suggestion
from engine.graph.attributes import CONSTANT_ATTRIBUTES, constant_value
from engine.graph.canonical import constant_of, identified
from engine.graph.fields import refuse
from engine.graph.limits import GraphLimits
from engine.graph.literals import with_constants
from engine.graph.model import ARGUMENTS, CALL, Constant, Graph, Node, Subgraph, TensorType
from engine.graph.order import ordered
from engine.ops.schema import Attribute, schema_of

Check = Callable[[Graph], object]
"""Looks for further problems, in types and shapes, in what is sound of a graph that is being refused."""


@dataclass
class Reading:
    """What a graph and its subgraphs share while they are read."""

    limits: GraphLimits
    report: Report = field(default_factory=Report)
    nodes: int = 0
    unsupported: dict[str, list[Node]] = field(default_factory=dict)
    """Nodes that were left out and are not yet in the report, by what is to be said of them."""
    _serials: Iterator[int] = field(default_factory=count)

    def charge(self, nodes: int, pointer: str = "") -> None:
        self.nodes += nodes
        self.limits.check("max_nodes", self.nodes, pointer)

    def fresh_name(self) -> str:
        """A name that no caller can write."""
        return f"\0{next(self._serials)}"


def attributes_of(op: str, opset: int) -> Mapping[str, Attribute]:
    return CONSTANT_ATTRIBUTES if op == "Constant" else schema_of(op, opset).attributes


class Builder:
    """A value is first defined. If its piece proves faulty it is never added, and its users are not blamed for that."""

    def __init__(self, reading: Reading, depth: int = 0) -> None:
        reading.limits.check("max_nesting", depth)
        self.reading = reading
        self.report = reading.report
        self.depth = depth
        self.inputs: dict[str, TensorType] = {}
        self.constants: dict[str, Constant] = {}
        self._nodes: list[Node] = []
        self._faulty: list[Node] = []
        self._places: dict[str, str] = {}

    def define(self, name: str, pointer: str) -> str:
        if name in self._places:
            refuse(f"the value {quoted(name)} is already defined, at {self._places[name]}", pointer)
        self._places[name] = pointer
        return name

    def define_fresh(self) -> str:
        return self.define(self.reading.fresh_name(), "")

    def add_constant(self, constant: Constant) -> str:
        name = self.define_fresh()
        self.constants[name] = constant
        return name

    def add_node(self, node: Node) -> None:
        """Its outputs are defined, its attributes are normal, and its inputs end with its subgraphs' captures."""
        if node.op != "Constant":
            self._nodes.append(node)
            return
        if node.inputs or len(node.outputs) != 1 or not node.outputs[0] or node.quantization:
            refuse("has no inputs, one output and no quantization", node.pointer)
        value = constant_value(node.attributes, node.pointer)
        self.constants[node.outputs[0]] = value if isinstance(value, Constant) else constant_of(value)

    def add_faulty(self, node: Node) -> None:
        """Keeps a node that was refused, only to check that its inputs are defined."""
        self._faulty.append(node)

    def graph(self, outputs: Mapping[str, str], *, names_bind: bool, check: Check | None) -> Graph:
        """`outputs` maps each output's name to its pointer. Refuses the graph if anything was reported."""
        self._report_undefined(outputs)
        draft = replace(self._draft({name: name for name in outputs}, sorted(outputs)), names_bind=names_bind)
        if self.report.problems and check:
            with self.report.catching():
                check(draft)
        self.report.refuse_if_any()
        return identified(draft)

    def subgraph(self, parameters: Sequence[str], results: Sequence[str]) -> Subgraph:
        """Whatever is used and not defined is captured, for the graph around it to provide."""
        draft = self._draft({str(position): name for position, name in enumerate(results)}, results)
        used = chain(*[node.inputs for node in draft.nodes], results)
        captures = tuple(dict.fromkeys(x for x in used if isinstance(x, str) and x not in self._places))
        graph = replace(draft, inputs={})
        if not (self.report.problems or self.reading.unsupported):
            graph = identified(graph, [*parameters, *captures])
        return Subgraph(graph, tuple(parameters), captures)

    def _draft(self, outputs: Mapping[str, str], roots: Sequence[str]) -> Graph:
        live, dead = ordered(self._nodes, roots, self.report)
        nodes = tuple(with_constants(live + dead, {**self.inputs, **self.constants}, self.add_constant))
        return Graph("", self.inputs, self.constants, nodes[: len(live)], outputs, nodes[len(live) :])

    def _report_undefined(self, outputs: Mapping[str, str]) -> None:
        def undefined(name: str) -> str:
            written = (known for known in self._places if known[0] != "\0")
            return f"the value {quoted(name)} is not defined{suggestion(name, written)}"

        for node in self._nodes + self._faulty:
            missing = {name for name in node.inputs if isinstance(name, str) and name not in self._places}
            for user, name, pointer in _uses(node, missing) if missing else ():
                self.report.add(f"{user.title}: {undefined(name)}", pointer, user.label)
        for name, pointer in outputs.items():
            if name not in self._places:
                self.report.add(undefined(name), pointer)


def _uses(node: Node, names: set[str]) -> Iterator[tuple[Node, str, str]]:
    """Where a node, or anything in its subgraphs, uses these outer values."""
    subgraphs = {key: value for key, value in node.attributes.items() if isinstance(value, Subgraph)}
    own = len(node.inputs) - sum(len(subgraph.captures) for subgraph in subgraphs.values())
    for position, name in enumerate(node.inputs[:own]):
        if isinstance(name, str) and name in names:
            yield node, name, _input_pointer(node, position)
    for key, subgraph in subgraphs.items():
        captured = names.intersection(subgraph.captures)
        for inner in subgraph.graph.nodes:
            yield from _uses(inner, captured)
        for output, name in subgraph.graph.outputs.items():
            if name in captured:
                yield node, name, node.pointer + pointer_to("attributes", key, "outputs", output)


def _input_pointer(node: Node, position: int) -> str:
    if node.op == ARGUMENTS and node.attributes:
        return node.pointer + pointer_to("inputs", node.attributes["names"][position])
    return node.pointer if node.op == CALL else f"{node.pointer}/inputs/{position}"


def wired(inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[Any, ...]:
    """A node's inputs, without skipped ones at the end, and with what its subgraphs capture."""
    captures = [value.captures for _, value in sorted(attributes.items()) if isinstance(value, Subgraph)]
    return (*trimmed(inputs), *chain(*captures))


def trimmed(values: Sequence[Any]) -> tuple[Any, ...]:
    end = len(values)
    while end and values[end - 1] is None:
        end -= 1
    return tuple(values[:end])


def trimmed_outputs(op: str, opset: int, outputs: Sequence[str | None]) -> tuple[str | None, ...]:
    """Skipped outputs at the end are dropped, unless their number has a meaning, as it has for Split."""
    if outputs and outputs[-1] is None and op != "Constant" and not schema_of(op, opset).outputs[-1].variadic:
        return trimmed(outputs)
    return tuple(outputs)
