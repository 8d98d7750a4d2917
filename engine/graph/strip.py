"""A graph without its weights, which is all that a compile worker needs."""

from dataclasses import replace
from typing import Any

from engine.graph.model import ARGUMENTS, SMALL, Constant, Graph, Node, Subgraph
from engine.ops.schema import schema_of

MAX_READ = 2**20
"""The most elements in a constant that a shape or an axis may be computed from."""


def stripped(graph: Graph) -> Graph:
    """Large constants lose their arrays, except the few whose values decide a shape or an axis."""
    read = shape_sources(graph)
    constants = {name: value if name in read else _stripped(value) for name, value in graph.constants.items()}
    nodes, dead = (tuple(map(_stripped_node, part)) for part in (graph.nodes, graph.dead))
    return replace(graph, constants=constants, nodes=nodes, dead=dead)


def shape_sources(graph: Graph) -> set[str]:
    """The large constants whose values reach an input that has to be known while compiling."""
    needed: set[object] = set()
    for node in reversed(graph.nodes + graph.dead):
        if node.op not in ("Shape", "Size") and not needed.isdisjoint(filter(None, node.outputs)):
            needed.update(value for value in node.inputs if isinstance(value, str))
        elif node.op != ARGUMENTS and (operator := schema_of(node.op, node.opset).operator).known:
            operands = zip(operator.parameters, node.inputs)
            needed.update(x for parameter, x in operands if parameter.name in operator.known and isinstance(x, str))
    arrays = {name: constant.array for name, constant in graph.constants.items() if name in needed}
    return {name for name, array in arrays.items() if array is not None and SMALL < array.size <= MAX_READ}


def _stripped_node(node: Node) -> Node:
    if not any(isinstance(value, Constant | Subgraph) for value in node.attributes.values()):
        return node
    return replace(node, attributes={name: _stripped(value) for name, value in node.attributes.items()})


def _stripped(value: Any) -> Any:
    if isinstance(value, Subgraph):
        return replace(value, graph=stripped(value.graph))
    if isinstance(value, Constant) and value.array is not None and value.array.size > SMALL:
        return replace(value, array=None)
    return value
