"""This replica's view of the graph store: which graphs and names exist, and changes to them."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress

from cachetools import LRUCache
from msgspec.structs import replace

from engine.api import Engine
from engine.errors import Conflict, CorruptGraph, InvalidRequest, LimitExceeded, Problem, quoted, suggestion
from engine.lowering.graph import output_quantization
from schemas.graph import ID_PATTERN, NAME_PATTERN
from service.errors import GraphNotFound, Relocated, StorageFull, past_limit
from service.logs import log
from service.names import Names
from service.offload import Offload
from service.served import Served, Shapes
from service.settings import Settings
from service.store.catalog import Catalog, File, Name, Store

OPEN_GRAPHS = 256
"""Each keeps a file open."""


class Library:
    def __init__(self, store: Store, engine: Engine, offload: Offload, settings: Settings) -> None:
        self.catalog = Catalog()
        self.names = Names(engine, offload, self.peek, self.get)
        self._store = store
        self._engine = engine
        self._offload = offload
        self._settings = settings
        self._open: LRUCache[str, Served] = LRUCache(OPEN_GRAPHS)
        self._lock = asyncio.Lock()
        self._read_at = 0.0

    def peek(self, reference: str) -> Served | None:
        """The graph with this name or id, if it is in memory."""
        served: Served | None = self._open.get(self.names.resolve(reference))
        return served

    async def get(self, reference: str) -> Served:
        if served := self.peek(reference):
            return served
        if self.names.resolve(reference) not in self.catalog.graphs:
            await self.refresh()
        target = self.catalog.names.get(reference)
        graph_id = target.graph_id if target and reference not in self.names.fixed else self.names.resolve(reference)
        if graph_id not in self.catalog.graphs:
            raise self._not_found(reference)
        if graph_id not in self._open:
            served = await self._offload.in_thread(self._load, self.catalog.graphs[graph_id])
            if graph_id not in self.catalog.graphs:
                return served
            self._open.setdefault(graph_id, served)
        return self._open[graph_id]

    async def refresh(self) -> None:
        """Catches up with the store. Callers that wait at the same time share one reading."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._read_at <= asked_at:
                started = time.monotonic()
                self._follow(await asyncio.to_thread(self._store.read))
                self._read_at = started

    async def add(self, served: Served) -> bool:
        """Stores a graph for good, and says whether it is new. A damaged file of it is replaced."""
        graph_id = served.graph.id
        await self.refresh()
        if damaged := self.catalog.graphs.get(graph_id):
            with suppress(CorruptGraph):
                await asyncio.to_thread(self._store.get, damaged)
                return False
        file = await asyncio.to_thread(self._store.put, served.graph)

        def edit(catalog: Catalog) -> None:
            if catalog.graphs.get(graph_id) in (None, damaged):
                catalog.graphs[graph_id] = file
                self._check_room(catalog)

        try:
            await self._update(edit)
        except (StorageFull, LimitExceeded):
            await asyncio.to_thread(self._store.remove, file.name)
            raise
        is_new = self.catalog.graphs.get(graph_id) == file
        if spare := (damaged if is_new else file):
            await asyncio.to_thread(self._store.remove, spare.name)
        (await self.get(graph_id)).validation = served.validation
        log.info("graph stored", graph_id=graph_id, bytes=file.bytes)
        return is_new

    async def point(self, name: str, graph_id: str, warm: list[Shapes], if_graph_id: str | None = None) -> str | None:
        """Warms the graph up, then moves the name to it. Returns where the name pointed before."""
        self.check_name(name)
        served = await self.get(graph_id)
        for position, shapes in enumerate(warm):
            with Relocated("/inputs", f"/warm/{position}"):
                await self.names.warm(served, shapes)
        await self.names.warm_as_successor(name, served)
        previous: str | None = None

        def edit(catalog: Catalog) -> None:
            nonlocal previous
            previous = catalog.names[name].graph_id if name in catalog.names else None
            if if_graph_id not in (None, previous):
                raise Conflict(Problem(f"'{name}' points at {previous or 'nothing'}", "/if_graph_id"))
            if graph_id not in catalog.graphs:
                raise self._not_found(graph_id)
            catalog.names[name] = Name(graph_id, warm)
            if previous is None:
                self._check_room(catalog)

        await self._update(edit, warmed=(name, graph_id))
        log.info("name moved", graph_name=name, graph_id=graph_id, previous=previous)
        return previous

    async def delete(self, reference: str, *, name_only: bool = False) -> str | None:
        """Drops a name, and its graph if that has no other; or a graph that has no name. Returns a dropped id."""
        self._check_movable(reference)
        dropped: dict[str, File] = {}

        def edit(catalog: Catalog) -> None:
            dropped.clear()
            target = catalog.names.pop(reference, None)
            graph_id = target.graph_id if target else reference
            if graph_id not in catalog.graphs or (name_only and not target):
                raise self._not_found(reference)
            names = catalog.names_of(graph_id)
            if names and not target:
                raise Conflict(f"the graph is named {', '.join(names[:10])}; delete it by name")
            if not names and not name_only:
                dropped[graph_id] = catalog.graphs.pop(graph_id)

        await self._update(edit)
        for file in dropped.values():
            await asyncio.to_thread(self._store.remove, file.name)
        log.info("deleted", reference=reference)
        return next(iter(dropped), None)

    async def mark(self, name: str, *, unloaded: bool) -> None:
        self._check_movable(name)

        def edit(catalog: Catalog) -> None:
            if name not in catalog.names:
                raise self._not_found(name)
            catalog.names[name] = replace(catalog.names[name], unloaded=unloaded)

        await self._update(edit)

    def is_unloaded(self, name: str) -> bool:
        return name in self.catalog.names and self.catalog.names[name].unloaded

    def check_name(self, name: str) -> None:
        if not re.fullmatch(NAME_PATTERN, name) or re.fullmatch(ID_PATTERN, name) or name in (".", ".."):
            rule = "a name is up to 128 letters, digits, '.', '_' and '-', and doesn't look like an id"
            raise InvalidRequest(f"{quoted(name)} can't be a name: {rule}")
        self._check_movable(name)

    def _load(self, file: File) -> Served:
        graph = self._store.get(file)
        return Served(graph, output_quantization(graph))

    def _check_movable(self, name: str) -> None:
        if name in self.names.fixed:
            raise Conflict(f"'{name}' is a file in the models folder, so it can't be changed over HTTP")

    def _check_room(self, catalog: Catalog) -> None:
        size = sum(file.bytes for file in catalog.graphs.values())
        if size > self._settings.max_store_bytes:
            raise past_limit(f"the store would hold {size:,} bytes", "max_store_bytes", self._settings.max_store_bytes)
        count = len(catalog.graphs) + len(catalog.names)
        if count > self._settings.max_store_entries:
            subject = f"the store would hold {count:,} graphs and names"
            raise past_limit(subject, "max_store_entries", self._settings.max_store_entries)

    def _not_found(self, reference: str) -> GraphNotFound:
        hint = (
            "; send the graph again"
            if re.fullmatch(ID_PATTERN, reference)
            else suggestion(reference, self.catalog.names)
        )
        return GraphNotFound(f"there is no graph {quoted(reference)}{hint}")

    async def _update(self, edit: Callable[[Catalog], None], warmed: tuple[str, str] | None = None) -> None:
        async with self._lock:
            catalog = await asyncio.to_thread(self._store.update, edit)
            if warmed:
                self.names.switch(*warmed)
            self._follow(catalog)

    def _follow(self, catalog: Catalog) -> None:
        if catalog is not self.catalog:
            self.catalog = catalog
            self.names.follow(catalog.names)
        deleted = {graph_id for graph_id in self._open if graph_id not in catalog.graphs}
        for graph_id in deleted.difference(self.names.targets.values()):
            del self._open[graph_id]
            self._engine.forget(graph_id)
