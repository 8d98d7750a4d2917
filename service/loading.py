"""Makes a graph of an upload, in a worker process when that is large."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from engine.api import Engine
from engine.graph.limits import GraphLimits
from engine.graph.model import Graph
from engine.graph.parse import parse_graph
from engine.graph.storage import load, save
from engine.lowering.graph import infer
from service.codecs.json_in import parse_json
from service.errors import disk_errors

Source = bytes | memoryview | Path
Reader = Callable[..., Graph | set[str]]
Callees = Mapping[str, Graph | None]
"""The stored graphs that a graph calls, by the ids or names that it uses. None where there is no such graph."""


def graph_from_json(text: bytes, callees: Callees, limits: GraphLimits, max_depth: int) -> Graph | set[str]:
    """The graph, or else what it calls that is not among `callees`: the store can't be reached from here."""
    document = parse_json(text, max_depth, arrays_under="data")
    return _called(document) - callees.keys() or parse_graph(document, callees.get, limits, infer)


def read_through_files(engine: Engine, read: Reader, source: Source, *arguments: Any) -> Graph | set[str]:
    """Calls `read` in a worker. Through its pipe, pickling the weights would stall the server and double them."""
    with disk_errors(), TemporaryDirectory(prefix="fusewire-") as folder:
        upload, result = Path(folder, "upload"), Path(folder, "graph")
        if not isinstance(source, Path):
            upload.write_bytes(source)
        model = source if isinstance(source, Path) else None
        return engine.in_worker(_read_and_save, read, model, upload, result, arguments) or load(result)


def _read_and_save(
    read: Reader, model: Path | None, upload: Path, result: Path, arguments: tuple[Any, ...]
) -> set[str]:
    """An upload is read as bytes, which can't refer to other files."""
    found = read(model or upload.read_bytes(), *arguments)
    if not isinstance(found, Graph):
        return found
    if found.dead:
        infer(found)  # the file leaves them out
    save(found, result)
    return set()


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
