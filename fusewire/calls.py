"""What each call sends and how it reads the reply, apart from any I/O."""

import hashlib
import json
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, Unpack
from urllib.parse import quote

import httpx
from cachetools import LRUCache

from fusewire.encoding import SAFETENSORS, Json, Outputs, Ref, from_safetensors, is_array, to_json, to_safetensors
from fusewire.errors import GraphNotFound
from fusewire.flow import Flow, Progress, Request, send
from fusewire.graph import Graph

Definition: TypeAlias = Graph | Mapping[str, Any]
Shapes: TypeAlias = Mapping[str, Sequence[int]]

DEFAULT_URL = "http://127.0.0.1:8000"
JSON = {"Content-Type": "application/json"}
ONNX = {"Content-Type": "application/octet-stream"}
REMEMBERED_GRAPHS = 1024


class Options(TypedDict, total=False):
    precision: Literal["float32", "tf32", "float16"]
    fuse: bool
    device: str | None
    profile: bool
    timeout_s: float | None


def segment(name: str) -> str:
    """Text as one segment of a path. Dots are escaped too, or `..` would climb."""
    return quote(name, safe="").replace(".", "%2E")


def _document(graph: Definition) -> Mapping[str, Any]:
    if not isinstance(graph, Graph | Mapping):
        raise TypeError(f"expected a Graph or a dict, not a {type(graph).__name__}; a file is uploaded with store()")
    return graph.document() if isinstance(graph, Graph) else graph


def _given(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def connection(url: str, api_key: str | None, timeout_s: float | None, http: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for either of httpx's clients."""
    api_key = api_key or os.environ.get("FUSEWIRE_API_KEY")
    headers = httpx.Headers(http.get("headers"))
    if api_key:
        headers["Authorization"] = f"Bearer {api_key}"
    return {"base_url": url, "timeout": httpx.Timeout(timeout_s, connect=10.0), **http, "headers": headers}


class Calls:
    def __init__(self, retries: int) -> None:
        self.retries = retries
        self._ids: LRUCache[bytes, str] = LRUCache(REMEMBERED_GRAPHS)
        self._lock = threading.Lock()

    def run(
        self,
        graph: Definition | str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Iterable[str] | None = None,
        **options: Unpack[Options],
    ) -> Flow[Outputs]:
        """Runs a stored graph by name or id, or a graph given here, which is sent once and then named by its id."""
        return self.run_with(graph, inputs or {}, outputs, options, {}, {})

    def run_with(
        self,
        graph: Definition | str,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None,
        options: Options,
        context: Json,
        headers: Mapping[str, str],
    ) -> Flow[Outputs]:
        fields = _given({"outputs": None if outputs is None else list(outputs), **context})
        fields |= {"inputs": dict(inputs), "options": _given(options)}
        headers = {**headers, "Accept": SAFETENSORS}
        if isinstance(graph, str):
            return (yield from self._run(_run_stored(graph, fields, headers)))

        document = _document(graph)
        text = to_json(document)
        digest = hashlib.sha256(text).digest()
        with self._lock:
            known = self._ids.get(digest)
        if known:
            with suppress(GraphNotFound):
                return (yield from self._run(_run_stored(known, fields, headers)))
            headers["X-Graph-Id"] = known  # A load balancer can then send it to the replica that lacked it.
        result = yield from self._run(
            Request("POST", "/v1/run", to_json({"graph": document, **fields}), JSON | headers)
        )
        if b'"fusewire.Call"' not in text:  # The name that it calls may move, and its id with it.
            with self._lock:
                self._ids[digest] = result.graph_id
        return result

    def _run(self, request: Request) -> Flow[Outputs]:
        return from_safetensors((yield from send(request, self.retries)).content)

    def store(
        self,
        graph: Definition | bytes | str | os.PathLike[str],
        name: str | None = None,
        progress: Progress | None = None,
    ) -> Flow[Json]:
        """Stores a graph, an ONNX model's bytes, or a `.onnx` or `.json` file, and returns its description."""
        body, headers = _upload(graph)
        return self.ask(Request("POST", "/v1/graphs", body, headers, {"name": name}, progress))

    def validate(self, graph: Definition | bytes | str | os.PathLike[str]) -> Flow[Json]:
        """Returns a graph's id and its outputs' types, or raises with every problem found."""
        body, headers = _upload(graph)
        if headers == JSON:
            body = to_json({"graph": json.loads(body.read_bytes() if isinstance(body, Path) else body)})
        return self.ask(Request("POST", "/v1/validate", body, headers))

    def plan(self, graph: Definition | str, shapes: Shapes | None = None, **options: Unpack[Options]) -> Flow[Json]:
        """The steps that a run would take, with each kernel's source."""
        source = {"graph_id": graph} if isinstance(graph, str) else {"graph": _document(graph)}
        body = to_json({**source, "shapes": shapes or {}, "options": _given(options)})
        return self.ask(Request("POST", "/v1/plan", body, JSON))

    def compile(self, graph: str, shapes: Shapes, tune: bool = False, **options: Unpack[Options]) -> Flow[Json]:
        """Prepares a stored graph for these shapes, and returns its plan."""
        body = to_json({"shapes": shapes, "tune": tune, "options": _given(options)})
        return self.ask(Request("POST", f"/v1/graphs/{segment(graph)}/compile", body, JSON))

    def describe(self, graph: str) -> Flow[Json]:
        """A stored graph's id, names, inputs and outputs."""
        return self.ask(Request("GET", f"/v1/graphs/{segment(graph)}"))

    def graphs(self) -> Flow[list[Json]]:
        """Every stored graph."""
        graphs, after = [], None
        while True:
            page = yield from self.ask(Request("GET", "/v1/graphs", query={"after": after}))
            graphs += page["graphs"]
            if not (after := page.get("next")):
                return graphs

    def delete(self, graph: str) -> Flow[None]:
        """Deletes a name, and the graph if that was its last; or by id, a graph with no name."""
        yield from send(Request("DELETE", f"/v1/graphs/{segment(graph)}"), self.retries)

    def point(
        self, name: str, graph_id: str, warm: Sequence[Shapes] = (), if_graph_id: str | None = None
    ) -> Flow[Json]:
        """Warms a stored graph up for each set of shapes, then moves a name to it."""
        body = to_json(_given({"graph_id": graph_id, "warm": warm, "if_graph_id": if_graph_id}))
        return self.ask(Request("PUT", f"/v1/names/{segment(name)}", body, JSON))

    def devices(self) -> Flow[Json]:
        """The server's devices, and which is the default."""
        return self.ask(Request("GET", "/v1/devices"))

    def ask(self, request: Request) -> Flow[Json]:
        reply: Json = (yield from send(request, self.retries)).json()
        return reply


def _run_stored(graph: str, fields: Json, headers: Mapping[str, str]) -> Request:
    """Arrays go as safetensors. With a list or a number among the inputs it is JSON, for the server to type them."""
    path, inputs = f"/v1/graphs/{segment(graph)}/run", fields["inputs"]
    arrays = {name: value for name, value in inputs.items() if is_array(value)}
    refs = {name: value.name for name, value in inputs.items() if isinstance(value, Ref)}
    if len(arrays) + len(refs) < len(inputs) or fields.get("outputs") == []:
        return Request("POST", path, to_json(fields), {**JSON, **headers})
    query = {key: fields.get(key) for key in ("outputs", "context", "if_version")} | fields["options"]
    query |= {key: json.dumps(names) for key, names in {"ref": refs, "keep": fields.get("keep")}.items() if names}
    return Request("POST", path, to_safetensors(arrays), {"Content-Type": SAFETENSORS, **headers}, query)


def _upload(graph: Definition | bytes | str | os.PathLike[str]) -> tuple[bytes | Path, dict[str, str]]:
    if isinstance(graph, bytes):
        return graph, ONNX
    if isinstance(graph, Graph | Mapping):
        return to_json(_document(graph)), JSON
    return Path(graph), JSON if Path(graph).suffix.lower() == ".json" else ONNX
