"""Makes a graph of JSON text. This runs in a worker process when the upload is large."""

from collections.abc import Mapping

from engine.graph.limits import GraphLimits
from engine.graph.model import Graph
from engine.graph.parse import parse_graph
from engine.lowering.graph import infer
from service.codecs.json_in import parse_json

Callees = Mapping[str, Graph | None]
"""The stored graphs that a graph calls, by the ids or names that it uses. None where there is no such graph."""


def graph_from_json(text: bytes, callees: Callees, limits: GraphLimits, max_depth: int) -> Graph | set[str]:
    """The graph, or else what it calls that is not among `callees`: the store can't be reached from here."""
    document = parse_json(text, max_depth, arrays_under="data")
    return _called(document) - callees.keys() or parse_graph(document, callees.get, limits, infer)


def _called(graph: object) -> set[str]:
    """What a document's calls refer to, in subgraphs too. The document has not been checked yet."""
    references: set[str] = set()
    nodes = graph.get("nodes") if isinstance(graph, dict) else None
    for node in nodes if isinstance(nodes, list) else ():
        match node:
            case {"op": "fusewire.Call", "attributes": {"graph": str(reference)}}:
                references.add(reference)
            case {"attributes": dict(attributes)}:
                references.update(*map(_called, attributes.values()))
    return references
