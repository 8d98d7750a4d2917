"""A graph's wiring without its weights, which is what the playground draws."""

from typing import Any

from engine.graph.model import Graph


def outline(graph: Graph) -> dict[str, Any]:
    """Nodes come producers first, under the labels that a plan's steps use."""
    inputs = {name: {"dtype": kind.dtype.name, "shape": kind.shape} for name, kind in graph.inputs.items()}
    nodes = [
        {
            "label": node.label,
            "op": node.op,
            "inputs": [value for value in node.inputs if isinstance(value, str)],
            "outputs": [value for value in node.outputs if value],
        }
        for node in graph.nodes
    ]
    return {"inputs": inputs, "nodes": nodes, "outputs": dict(graph.outputs)}
