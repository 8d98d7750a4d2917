"""Prometheus metrics. Every label's values come from a fixed set, and none from a caller."""

from collections.abc import Callable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from engine.api import Stats

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Histogram(
            "fusewire_request_seconds", "Time to answer", ["route", "status"], buckets=SECONDS, registry=registry
        )
        stages = Histogram(
            "fusewire_stage_seconds", "Time in each stage of a run", ["stage"], buckets=SECONDS, registry=registry
        )
        self._queue, self._compile, self._run = (stages.labels(stage) for stage in ("queue", "compile", "run"))
        cache = Counter("fusewire_cache_results", "Runs, by where their workload was", ["result"], registry=registry)
        self._cache = {result: cache.labels(result) for result in ("memory", "disk", "miss")}
        self._builds = Counter("fusewire_builds", "OpenCL programs built for runs", registry=registry)
        self._batch = Histogram("fusewire_batch_size", "Requests that shared a run", buckets=SIZES, registry=registry)
        self._by_route: dict[tuple[str, int], Histogram] = {}

    def count_request(self, route: str, status: int, seconds: float) -> None:
        if (route, status) not in self._by_route:
            self._by_route[route, status] = self._requests.labels(route, status)
        self._by_route[route, status].observe(seconds)

    def count_run(self, stats: Stats, queue_ms: float) -> None:
        """A run that skipped the queue or the compiler is not counted in that stage."""
        self._cache[stats.cache].inc()
        self._run.observe(stats.run_ms / 1e3)
        if queue_ms:
            self._queue.observe(queue_ms / 1e3)
            self._batch.observe(stats.batch_size)
        if stats.compile_ms:
            self._compile.observe(stats.compile_ms / 1e3)
            self._builds.inc(stats.builds)

    def gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(f"fusewire_{name}", about, registry=self._registry).set_function(read)

    def device_gauge(self, name: str, about: str, readers: Mapping[str, Callable[[], float]]) -> None:
        gauge = Gauge(f"fusewire_{name}", about, ["device"], registry=self._registry)
        for device, read in readers.items():
            gauge.labels(device).set_function(read)

    def text(self) -> bytes:
        return generate_latest(self._registry)
