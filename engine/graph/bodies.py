"""Opens the graphs that If, Loop and Scan nodes hold, and puts every kind of loop in one form.

An opened body reads outer values by their outer names, and its own names are unique in the whole graph. So one
table of values serves a graph and everything nested in it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.errors import InvalidGraph
from engine.graph.canonical import constant_of
from engine.graph.model import DEFAULT_OPSET, Constant, Graph, Literal, Node, Subgraph


@dataclass(frozen=True)
class Body:
    parameters: tuple[str, ...]
    constants: Mapping[str, Constant]
    nodes: tuple[Node, ...]
    results: tuple[str, ...]
    dead: tuple[Node, ...] = ()
    """Nodes that are only validated."""


@dataclass(frozen=True)
class Branches:
    condition: str
    then: Body
    otherwise: Body


@dataclass(frozen=True)
class Trips:
    """The body's parameters are the carried values. Its results are their next values, and then the stacked ones."""

    body: Body
    counter: str
    """What the body calls the number of the trip."""
    initial: tuple[str, ...]
    outputs: tuple[str | None, ...]
    """What becomes of each result."""
    stacking: tuple[tuple[int, bool], ...]
    """For each stacked result, its new axis, and whether the last trip comes first."""
    count: str | None = None
    """The value that holds the greatest number of trips."""
    lengths: tuple[tuple[str, int], ...] = ()
    """Values and their axes, whose common length is the number of trips."""
    conditional: bool = False
    """Whether the first carried value says if there is another trip."""


def nested_graphs(graph: Graph) -> Iterator[Graph]:
    """A graph and all that it holds, in an order that depends only on its id."""
    yield graph
    for node in graph.nodes:
        for _, subgraph in _subgraphs(node):
            yield from nested_graphs(subgraph.graph)


def nested_nodes(graph: Graph) -> Iterator[Node]:
    return (node for inner in nested_graphs(graph) for node in inner.nodes)


def is_alias(node: Node) -> bool:
    plain = node.op == "Identity" and node.backend == "device" and not node.quantization
    return plain and len(node.inputs) == len(node.outputs) == 1 and isinstance(node.inputs[0], str)


def body_of(graph: Graph) -> Body:
    return _without_aliases(Body(tuple(graph.inputs), graph.constants, graph.nodes, tuple(graph.outputs.values())))


def branches_of(node: Node) -> Branches:
    own = _own_inputs(node)
    _check(len(own) == 1, f"has one input, the condition, not {len(own)}")
    then, otherwise = (_opened(node, name, 0) for name in ("then_branch", "else_branch"))
    counts = [len(then.results), len(otherwise.results)]
    _check(counts == [len(node.outputs)] * 2, f"has {len(node.outputs)} outputs, and its branches have {counts}")
    return Branches(_given(own)[0], then, otherwise)


def trips_of(node: Node) -> Trips:
    if node.op == "Loop":
        return _loop(node)
    return _scan(node) if node.opset >= 9 else _batched_scan(node)


def _loop(node: Node) -> Trips:
    own = _own_inputs(node)
    own += [None] * (2 - len(own))
    count, condition, *carried = own
    _check(bool(count or condition), "has neither a trip count nor a condition, so it would never end")
    body = _opened(node, "body", 2 + len(carried))
    _check(len(body.results) > len(carried), f"its body must give a condition and {len(carried)} carried values")
    outputs = _outputs(node, len(body.results) - 1)
    counter, going = body.parameters[:2]
    stacking = ((0, False),) * (len(outputs) - len(carried))
    if condition:
        body = replace(body, parameters=body.parameters[1:])
        return Trips(body, counter, _given([condition, *carried]), (None, *outputs), stacking, count, conditional=True)
    body = replace(
        body, parameters=body.parameters[2:], constants={**body.constants, going: constant_of(np.array(True))}
    )
    return Trips(replace(body, results=body.results[1:]), counter, _given(carried), outputs, stacking, count)


def _scan(node: Node) -> Trips:
    states, sequences = _states_and_sequences(node, _own_inputs(node))
    body = _opened(node, "body", len(states) + len(sequences))
    _check(len(body.results) >= len(states), f"its body must give {len(states)} states, not {len(body.results)}")
    stacked = len(body.results) - len(states)
    axes = _listed(node, "scan_input_axes", len(sequences))
    counter, from_end = _local(node, "trip"), _local(node, "from the end")
    reading = [_part(node, "Sub", [Literal(-1), counter], from_end)] + [
        _part(node, "Gather", [sequence, from_end if backward else counter], element, axis=axis)
        for sequence, element, axis, backward in zip(
            sequences, body.parameters[len(states) :], axes, _directions(node, "scan_input_directions", len(axes))
        )
    ]
    stacking = zip(_listed(node, "scan_output_axes", stacked), _directions(node, "scan_output_directions", stacked))
    body = replace(body, parameters=body.parameters[: len(states)], nodes=(*reading, *body.nodes))
    outputs = _outputs(node, len(body.results))
    return Trips(body, counter, states, outputs, tuple(stacking), lengths=tuple(zip(sequences, axes)))


def _batched_scan(node: Node) -> Trips:
    """Opset 8's Scan is a loop over a batch, each of whose members gets today's Scan, padded to the full length."""
    own = _own_inputs(node)
    states, sequences = _states_and_sequences(node, own[1:])
    subgraph = _subgraph(node, "body")
    counter = _local(node, "member")
    nodes: list[Node] = []

    def add(op: str, *inputs: str | Literal | None, **attributes: Any) -> str:
        nodes.append(_part(node, op, inputs, name := _local(node, str(len(nodes))), **attributes))
        return name

    zero = Literal([0])
    operands = [add("Gather", name, counter) for name in (*states, *sequences)]
    if own[0]:
        length = add("Unsqueeze", add("Gather", own[0], counter), zero)
        pads = add("Concat", zero, add("Sub", add("Shape", operands[-1], end=1), length), axis=0)
        operands[len(states) :] = [add("Slice", x, zero, length) for x in operands[len(states) :]]
    directions = _listed(node, "directions", len(sequences))
    attributes = {"body": subgraph, "num_scan_inputs": len(sequences), "scan_input_directions": directions}
    results = [_local(node, f"result {name}") for name in subgraph.graph.outputs]
    inputs = (*operands, *node.inputs[len(own) :])
    nodes.append(Node("Scan", 9, inputs, tuple(results), attributes, node.label, node.pointer, None, node.backend))
    if own[0]:
        results[len(states) :] = [add("Pad", x, pads, None, zero) for x in results[len(states) :]]
    body, stacking = Body((), {}, tuple(nodes), tuple(results)), ((0, False),) * len(results)
    lengths = tuple((name, 0) for name in own if name)
    return Trips(body, counter, (), _outputs(node, len(results)), stacking, lengths=lengths)


def _check(rule: bool, message: str) -> None:
    if not rule:
        raise InvalidGraph(message)


def _subgraphs(node: Node) -> list[tuple[str, Subgraph]]:
    return sorted((name, value) for name, value in node.attributes.items() if isinstance(value, Subgraph))


def _subgraph(node: Node, name: str) -> Subgraph:
    _check(name in node.attributes, f"needs the attribute '{name}'")
    subgraph: Subgraph = node.attributes[name]
    return subgraph


def _own_inputs(node: Node) -> list[str | None]:
    """Those that come before what its subgraphs capture."""
    _check(not node.quantization, "takes no quantization: its outputs have its subgraphs'")
    own = node.inputs[: len(node.inputs) - sum(len(subgraph.captures) for _, subgraph in _subgraphs(node))]
    names = [name for name in own if not isinstance(name, Literal)]
    _check(len(names) == len(own), "has a literal that is not a value of the input's type")
    return names


def _given(names: Sequence[str | None]) -> tuple[str, ...]:
    _check(all(names), "skips an input that is not optional")
    return tuple(filter(None, names))


def _outputs(node: Node, count: int) -> tuple[str | None, ...]:
    _check(len(node.outputs) <= count, f"has {len(node.outputs)} outputs, and its body provides for {count}")
    return (*node.outputs, *[None] * (count - len(node.outputs)))


def _states_and_sequences(node: Node, names: Sequence[str | None]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    count = node.attributes.get("num_scan_inputs", 0)
    _check(1 <= count <= len(names), f"needs the attribute 'num_scan_inputs', from 1 to {len(names)} here")
    return _given(names[:-count]), _given(names[-count:])


def _listed(node: Node, name: str, count: int) -> list[int]:
    values = list(node.attributes.get(name) or [0] * count)
    _check(len(values) == count, f"'{name}' must have {count} entries, and has {len(values)}")
    return values


def _directions(node: Node, name: str, count: int) -> list[bool]:
    values = _listed(node, name, count)
    _check(set(values) <= {0, 1}, f"'{name}' may hold only 0 and 1")
    return [value == 1 for value in values]


def _local(node: Node, name: str) -> str:
    return f"{next(filter(None, node.outputs), node.pointer)}\0{name}"


def _part(node: Node, op: str, inputs: Sequence[str | Literal | None], output: str, **attributes: Any) -> Node:
    """A node that does some of another's work, and answers to its name."""
    return Node(op, DEFAULT_OPSET, tuple(inputs), (output,), attributes, node.label, node.pointer, None, node.backend)


def _opened(node: Node, attribute: str, parameters: int) -> Body:
    subgraph = _subgraph(node, attribute)
    declared = len(subgraph.parameters)
    _check(declared == parameters, f"'{attribute}' must have {parameters} inputs, and has {declared}")
    later = sum(len(other.captures) for name, other in _subgraphs(node) if name >= attribute)
    outer = dict(zip(subgraph.captures, map(str, node.inputs[len(node.inputs) - later :])))
    prefix = _local(node, f"{attribute}\0")

    def renamed(name: str) -> str:
        return outer.get(name) or prefix + name

    def moved(inner: Node) -> Node:
        return replace(
            inner,
            inputs=tuple(renamed(x) if isinstance(x, str) else x for x in inner.inputs),
            outputs=tuple(name and renamed(name) for name in inner.outputs),
            name=inner.label,
            backend="host" if node.backend == "host" else inner.backend,
        )

    graph = subgraph.graph
    constants = {renamed(name): constant for name, constant in graph.constants.items()}
    names, results = (tuple(map(renamed, part)) for part in (subgraph.parameters, graph.outputs.values()))
    nodes, dead = (tuple(map(moved, part)) for part in (graph.nodes, graph.dead))
    return _without_aliases(Body(names, constants, nodes, results, dead))


def _without_aliases(body: Body) -> Body:
    """So that a value which is only passed on is not copied."""
    sources: dict[Any, Any] = {}

    def kept(nodes: Sequence[Node]) -> Iterator[Node]:
        for node in nodes:
            inputs = tuple(sources.get(x, x) if isinstance(x, str) else x for x in node.inputs)
            if is_alias(node):
                sources[node.outputs[0]] = inputs[0]
            else:
                yield replace(node, inputs=inputs)

    nodes, dead = tuple(kept(body.nodes)), tuple(kept(body.dead))
    return replace(body, nodes=nodes, dead=dead, results=tuple(sources.get(name, name) for name in body.results))
