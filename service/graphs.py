"""Turns what a request holds (JSON text, an ONNX file, an id or a name) into a valid graph."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from engine.api import Engine, Validation
from engine.errors import InvalidRequest
from engine.graph.limits import GraphLimits
from engine.graph.model import Graph
from engine.graph.onnx_import import import_onnx
from engine.lowering.graph import infer
from service.errors import GraphNotFound
from service.library import Library
from service.loading import Reader, Source, graph_from_json, read_through_files
from service.offload import Offload
from service.served import Served, type_json
from service.settings import Settings

SMALL_JSON = 32 << 10
"""Up to this many bytes, a graph is read in a few milliseconds, which is sooner than a busy worker comes free."""
THROUGH_PIPE = 4 << 20
SMALL_HASH = 1 << 20

BeforeCall = Callable[[str], Awaitable[None]]
"""Is told of each graph that another calls, before that is looked up."""


class Graphs:
    def __init__(self, library: Library, engine: Engine, offload: Offload, settings: Settings) -> None:
        self._library = library
        self._engine = engine
        self._offload = offload
        self._limits = settings.limits(GraphLimits)
        self._max_depth = settings.max_json_depth
        self._recent: LRUCache[Hashable, Served] = LRUCache(settings.cache_graph_bytes, lambda x: x.nbytes)
        """Graphs that came with runs, by their ids and by the digests of their text."""
        self._reading: dict[Hashable, asyncio.Task[Served]] = {}

    async def find(self, reference: str) -> Served:
        return self._library.peek(reference) or self._recent.get(reference) or await self._library.get(reference)

    async def recall(self, text: bytes | memoryview) -> Served:
        """As `from_upload`, but bytes that were seen lately are not read again, and the graph's id stays usable."""
        digest = sha256(text).digest() if len(text) <= SMALL_HASH else (await asyncio.to_thread(sha256, text)).digest()
        key = (type(text), digest)
        served: Served | None = self._recent.get(key)
        if served is None or (served.callees and not self._calls_the_same(served)):
            served = await asyncio.shield(self._reading.get(key) or self._start_reading(key, text))
            self._remember(key, served)
        if self._recent.get(served.graph.id) is None:
            self._remember(served.graph.id, served)
        return served

    def forget(self, graph_id: str) -> bool:
        """Drops a graph that came with a run, and says whether there was one."""
        return self._recent.pop(graph_id, None) is not None

    async def from_upload(self, upload: bytes | memoryview) -> Served:
        """JSON comes as bytes, and an ONNX file as a view."""
        return await (self.from_json(upload) if isinstance(upload, bytes) else self.from_onnx(upload))

    async def from_json(self, text: bytes, before_call: BeforeCall | None = None) -> Served:
        callees: dict[str, Graph | None] = {}
        read = self._offload.in_thread if len(text) <= SMALL_JSON else self._in_worker
        while True:
            found = await read(graph_from_json, text, callees, self._limits, self._max_depth)
            if isinstance(found, Graph):
                break
            for reference in found:
                if before_call:
                    await before_call(reference)
                callees[reference] = await self._callee(reference)
        return await self._validated(found, {name: callee.id for name, callee in callees.items() if callee})

    async def from_onnx(self, source: Source) -> Served:
        graph = await self._in_worker(import_onnx, source, self._limits, infer)
        return await self._validated(graph, {})

    async def from_file(self, path: Path, before_call: BeforeCall | None = None) -> Served:
        """A JSON graph, or an ONNX file with its external data."""
        try:
            if path.suffix.lower() == ".onnx":
                return await self.from_onnx(path)
            return await self.from_json(await asyncio.to_thread(path.read_bytes), before_call)
        except OSError as error:
            raise InvalidRequest(f"the file can't be read: {error.strerror}") from None

    async def store(self, served: Served) -> bool:
        """Keeps a graph until it is deleted, and says whether it is new."""
        self.forget(served.graph.id)
        return await self._library.add(served)

    async def validation(self, served: Served) -> Validation:
        if served.validation is None:
            served.validation = await self._offload.engine_call(self._engine.validate, served.graph)
        return served.validation

    async def describe(self, served: Served) -> dict[str, Any]:
        validation = await self.validation(served)
        return {
            "id": served.graph.id,
            "names": self._library.catalog.names_of(served.graph.id),
            "inputs": {name: type_json(declared) for name, declared in served.graph.inputs.items()},
            "outputs": {name: type_json(inferred) for name, inferred in validation.outputs.items()},
            "batchable": validation.unbatchable is None,
            "unbatchable_reason": validation.unbatchable,
        }

    def _in_worker(self, read: Reader, source: Source, *arguments: Any) -> Awaitable[Any]:
        if self._engine.workers.count and (isinstance(source, Path) or len(source) > THROUGH_PIPE):
            return self._offload.engine_call(read_through_files, self._engine, read, source, *arguments)
        return self._offload.in_worker(read, bytes(source) if isinstance(source, memoryview) else source, *arguments)

    async def _validated(self, graph: Graph, callees: dict[str, str]) -> Served:
        validation = await self._offload.engine_call(self._engine.validate, graph)
        quantization = {name: x.quantization for name, x in validation.outputs.items() if x and x.quantization}
        return Served(graph, quantization, validation, callees)

    async def _callee(self, reference: str) -> Graph | None:
        with suppress(GraphNotFound):
            return (await self.find(reference)).graph
        return None

    def _calls_the_same(self, served: Served) -> bool:
        return all(self._library.names.resolve(name) == id for name, id in served.callees.items())

    def _start_reading(self, key: Hashable, upload: bytes | memoryview) -> asyncio.Task[Served]:
        def finished(task: asyncio.Task[Served]) -> None:
            del self._reading[key]
            if not task.cancelled():
                task.exception()  # or asyncio logs it when every caller has gone

        task = self._reading[key] = asyncio.create_task(self.from_upload(upload))
        task.add_done_callback(finished)
        return task

    def _remember(self, key: Hashable, served: Served) -> None:
        if served.nbytes <= self._recent.maxsize:
            self._recent[key] = served
