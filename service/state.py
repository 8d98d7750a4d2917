"""The parts of a running service, and their start and end."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from engine.api import Engine, Limits
from service.capacity import Capacity
from service.graphs import Graphs
from service.library import Library
from service.logs import log
from service.metrics import Metrics
from service.models import store_models
from service.offload import Offload
from service.scheduler import Scheduler
from service.settings import Settings
from service.store.bucket import BucketStore
from service.store.catalog import Store
from service.store.folder import FolderStore


def open_engine(settings: Settings) -> Engine:
    limits = settings.limits(Limits)
    return Engine(
        cache_dir=settings.data_dir / "cache", device=settings.device, workers=settings.workers, limits=limits
    )


def open_store(settings: Settings) -> Store:
    if settings.store is None:
        return FolderStore(settings.data_dir / "graphs")
    location = settings.store.removeprefix("file://")
    return BucketStore(location) if "://" in location else FolderStore(Path(location).expanduser())


class Service:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.settings = settings
        self.engine = engine
        self.store = open_store(settings)
        self.offload = Offload(engine)
        self.capacity = Capacity(settings)
        self.metrics = Metrics()
        self.library = Library(self.store, engine, self.offload, settings)
        self.graphs = Graphs(self.library, engine, self.offload, settings)
        self.scheduler = Scheduler(engine, self.offload, self.metrics, settings)
        self.warm = False
        self._add_gauges()

    @property
    def ready(self) -> bool:
        return self.warm and self.engine.healthy

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """A store that can't be read, or a model that isn't valid, stops the start."""
        tasks = []
        try:
            await self.library.refresh()
            if self.settings.models:
                await store_models(self.settings.models, self.graphs, self.library)
            tasks = [asyncio.create_task(self._warm_up()), asyncio.create_task(self._keep_house())]
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.scheduler.close()
            self.offload.close()

    async def _warm_up(self) -> None:
        """Waits for the workers to start, then compiles the models, and the names that list shapes."""
        names = self.library.names
        await asyncio.gather(
            *[self.offload.in_worker(int) for _ in range(self.settings.workers)], return_exceptions=True
        )
        await asyncio.gather(*[names.warm_for_ones(name, await self.library.get(name)) for name in names.fixed])
        await names.settled()
        self.warm = True

    async def _keep_house(self) -> None:
        swept = failing = False
        while True:
            await asyncio.sleep(self.settings.store_poll_s)
            self.engine.contexts.expire()
            try:
                await self.library.refresh()
                if not swept:
                    swept = True
                    await asyncio.to_thread(self.store.sweep)
                failing = False
            except Exception as error:
                if not failing:
                    log.error("the store failed; graphs in memory are still served", cause=str(error))
                failing = True

    def _add_gauges(self) -> None:
        metrics, devices = self.metrics, self.engine.devices
        metrics.gauge("queue_requests", "Requests that are waiting or running", lambda: self.capacity.requests)
        metrics.gauge("queue_bytes", "Bytes of request bodies held", lambda: self.capacity.bytes)
        metrics.gauge("contexts", "Contexts that exist", lambda: len(self.engine.contexts))
        metrics.gauge("stored_graphs", "Graphs in the store", lambda: len(self.library.catalog.graphs))
        waiting = {id: partial(len, lane.jobs) for id, lane in self.scheduler.lanes.items()}
        metrics.device_gauge("device_queue_runs", "Runs that wait for a device", waiting)
        used = {id: partial(getattr, device, "bytes_in_use") for id, device in devices.items()}
        metrics.device_gauge("device_memory_bytes", "Memory that the engine holds on a device", used)
