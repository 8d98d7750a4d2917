"""The workloads in memory, by graph. Evicting one only drops a reference, so runs that hold it go on."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeAlias

from engine.plan import Options
from engine.runtime.compilation import Compiled, Order
from engine.runtime.contract import generality
from engine.runtime.workers import CompileLimit, WorkerLost
from engine.runtime.workload import Bound, Workload

MAX_VARIANTS = 64
"""Workloads of one graph. Each option, device, guard and input that is compiled for by value adds some."""
MAX_BOUND_LAUNCHES = 32_768
"""Launches that one graph's remembered shapes may have in all."""
_LAUNCH_BYTES = 512
_BOUND_LAUNCHES = 8

_Flight: TypeAlias = tuple[str, str, Options]


def member_id(graph_id: str, part_id: str) -> str:
    """The id of a part of a graph, which is pinned and forgotten along with the whole."""
    return f"{_whole(graph_id)}/{part_id}"


def _whole(graph_id: str) -> str:
    return graph_id.partition("/")[0]


@dataclass(frozen=True, eq=False)
class Variant:
    device: str
    options: Options
    workload: Workload


@dataclass(eq=False, slots=True)
class Entry:
    variants: list[Variant] = field(default_factory=list)
    """Oldest first."""
    bound: dict[Hashable, Bound] = field(default_factory=dict)
    """By the options, types and shapes of a run."""
    launches: int = 0
    nbytes: int = 0
    used_at: float = 0.0


class WorkloadCache:
    def __init__(self, limit_bytes: int) -> None:
        self.entries: dict[str, Entry] = {}
        """Read with no lock, on the warm path."""
        self._limit = limit_bytes
        self._nbytes = 0
        self._pinned: set[str] = set()
        self._flights: dict[_Flight, Future[None]] = {}
        self._lock = threading.RLock()

    def find(self, order: Order) -> tuple[Workload, dict[str, int]] | None:
        """The best workload for an order, and its symbols' values."""
        entry = self.entries.get(order.graph.id)
        if entry is None:
            return None
        entry.used_at = time.monotonic()
        wanted = order.device.id, order.options
        workloads = [each.workload for each in reversed(entry.variants) if (each.device, each.options) == wanted]
        for workload in sorted(workloads, key=lambda workload: generality(workload.plan)):
            if (sizes := order.sizes_in(workload.plan)) is not None:
                return workload, sizes
        return None

    def obtain(self, order: Order, compile: Callable[[Order], Compiled]) -> Compiled:
        """Compiles if need be. Orders for one graph take turns, since the first one's workload often serves all."""
        key = order.graph.id, order.device.id, order.options
        waited = False
        while True:
            if found := self.find(order):
                return Compiled(found[0], "miss" if waited else "memory", 0)
            mine = Future[None]()
            flight = self._flights.setdefault(key, mine)
            if flight is mine:
                break
            flight.result()
            waited = True
        try:
            found = self.find(order)  # a flight may have landed since the last look
            compiled = Compiled(found[0], "memory", 0) if found else compile(order)
            if not found:
                self.add(order, compiled.workload)
            return compiled
        except (CompileLimit, WorkerLost) as error:
            mine.set_exception(error)
            raise
        finally:
            del self._flights[key]
            if not mine.done():
                mine.set_result(None)

    def add(self, order: Order, workload: Workload) -> None:
        """Among workloads that are equally general, the newest serves."""
        with self._lock:
            entry = self.entries.setdefault(order.graph.id, Entry())
            entry.variants = [*entry.variants[1 - MAX_VARIANTS :], Variant(order.device.id, order.options, workload)]
            entry.used_at = time.monotonic()
            if order.exact or len(entry.variants) == MAX_VARIANTS:
                entry.bound, entry.launches = {}, 0
            self._measure(entry)

    def remember(self, graph_id: str, key: Hashable, bound: Bound) -> None:
        with self._lock:
            if (entry := self.entries.get(graph_id)) is None:
                return
            self._drop_bound(entry, key)
            while entry.bound and entry.launches + bound.kernels > MAX_BOUND_LAUNCHES:
                self._drop_bound(entry, next(iter(entry.bound)))
            entry.bound[key] = bound
            entry.launches += bound.kernels + _BOUND_LAUNCHES
            self._measure(entry)

    def _drop_bound(self, entry: Entry, key: Hashable) -> None:
        if bound := entry.bound.pop(key, None):
            entry.launches -= bound.kernels + _BOUND_LAUNCHES

    def _measure(self, entry: Entry) -> None:
        nbytes = sum(variant.workload.nbytes for variant in entry.variants) + entry.launches * _LAUNCH_BYTES
        self._nbytes += nbytes - entry.nbytes
        entry.nbytes = nbytes
        while self._nbytes > self._limit and self.evict(lambda other: other is not entry):
            pass

    def evict(self, among: Callable[[Entry], bool]) -> bool:
        """Drops the graph that was used longest ago and isn't pinned, if there is one."""
        with self._lock:
            ages = [(e.used_at, id) for id, e in self.entries.items() if _whole(id) not in self._pinned and among(e)]
            if ages:
                self._drop(min(ages)[1])
            return bool(ages)

    def _drop(self, graph_id: str) -> None:
        if entry := self.entries.pop(graph_id, None):
            self._nbytes -= entry.nbytes

    def pin(self, graph_id: str) -> None:
        self._pinned.add(graph_id)

    def unpin(self, graph_id: str) -> None:
        self._pinned.discard(graph_id)

    def forget(self, graph_id: str) -> None:
        with self._lock:
            self._pinned.discard(graph_id)
            for id in [id for id in self.entries if id.startswith(graph_id) and _whole(id) == graph_id]:
                self._drop(id)
