"""Where each name points on this replica. A name that is in use moves only once its new graph is warm."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress

from engine.api import DEFAULTS, Engine, RunOptions
from engine.errors import FusewireError
from service.logs import log
from service.offload import Offload
from service.served import Served
from service.store.catalog import Name


class Names:
    def __init__(
        self,
        engine: Engine,
        offload: Offload,
        peek: Callable[[str], Served | None],
        load: Callable[[str], Awaitable[Served]],
    ) -> None:
        self.targets: dict[str, str] = {}
        self.fixed: set[str] = set()
        """The names of the models folder's files, which don't follow the store."""
        self._engine = engine
        self._offload = offload
        self._peek = peek
        self._load = load
        self._pinned: set[str] = set()
        self._unloaded: set[str] = set()
        self._warming: dict[str, tuple[str, asyncio.Task[None]]] = {}

    def resolve(self, reference: str) -> str:
        return self.targets.get(reference, reference)

    def follow(self, names: Mapping[str, Name]) -> None:
        """Starts on what the catalog says."""
        for name, (graph_id, task) in list(self._warming.items()):
            if name not in names or names[name].graph_id != graph_id:
                task.cancel()
                del self._warming[name]
        self.targets = {name: id for name, id in self.targets.items() if name in names or name in self.fixed}
        for name, target in names.items():
            if name in self.fixed or name in self._warming or self.targets.get(name) == target.graph_id:
                continue
            in_use = self._peek(name) is not None
            if not in_use:
                self.targets[name] = target.graph_id
            if in_use or target.warm:
                self._warming[name] = (target.graph_id, asyncio.create_task(self._warm_then_switch(name, target)))
        self._unloaded = {name for name, target in names.items() if target.unloaded}
        self._pin_targets()

    def switch(self, name: str, graph_id: str) -> None:
        self.targets[name] = graph_id
        self._pin_targets()

    async def settled(self) -> None:
        """Waits for the warm-ups that have begun."""
        await asyncio.gather(*[task for _, task in self._warming.values()], return_exceptions=True)

    async def warm(self, served: Served, shapes: Mapping[str, Sequence[int]], options: RunOptions = DEFAULTS) -> None:
        await self._offload.engine_call(self._engine.warm, served.graph, shapes, options)

    async def warm_for_ones(self, name: str, served: Served) -> None:
        """Compiles for sizes of 1, which gives a workload for other sizes too, if the graph can take them."""
        try:
            await self.warm(served, {})
        except Exception as error:
            log.warning("a model will compile at its first run instead", graph_name=name, cause=str(error))

    async def warm_as_successor(self, name: str, served: Served) -> None:
        """Compiles for the runs that the name has had lately, where they fit the new graph."""
        current = self._peek(name)
        for options, shapes in current.recent_runs if current else ():
            with suppress(FusewireError):
                await self.warm(served, dict(shapes), options)
        if current:
            served.recent_runs = served.recent_runs or current.recent_runs

    async def _warm_then_switch(self, name: str, target: Name) -> None:
        try:
            served = await self._load(target.graph_id)
            await self.warm_as_successor(name, served)
            for shapes in target.warm:
                await self.warm(served, shapes)
        except Exception as error:
            log.warning("a name moves without warming up", graph_name=name, cause=str(error))
        del self._warming[name]
        self.switch(name, target.graph_id)

    def _pin_targets(self) -> None:
        named = {graph_id for name, graph_id in self.targets.items() if name not in self._unloaded}
        for graph_id in named - self._pinned:
            self._engine.pin(graph_id)
        for graph_id in self._pinned - named:
            self._engine.unpin(graph_id)
        self._pinned = named
