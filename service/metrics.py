"""Prometheus metrics. Every label's values come from a fixed set, and none from a caller.

Only the event loop counts, so the counts are plain numbers: the library's own take a lock each.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from engine.api import Stats

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
SIZES = (1, 2, 4, 8, 16, 32, 64)


class _Histogram:
    def __init__(self, bounds: Sequence[float] = SECONDS) -> None:
        self.bounds = (*map(float, bounds), float("inf"))
        self.counts = [0] * len(self.bounds)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Metrics(Collector):
    def __init__(self) -> None:
        self._requests: defaultdict[tuple[str, int], _Histogram] = defaultdict(_Histogram)
        self._queue, self._compile, self._run = _Histogram(), _Histogram(), _Histogram()
        self._batch = _Histogram(SIZES)
        self._cache = Counter(memory=0, disk=0, miss=0)
        self._builds = 0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status].observe(seconds)

    def count_run(self, stats: Stats, queue_ms: float) -> None:
        """A run that skipped the queue or the compiler is not counted in that stage."""
        self._cache[stats.cache] += 1
        self._run.observe(stats.run_ms / 1e3)
        if queue_ms:
            self._queue.observe(queue_ms / 1e3)
            self._batch.observe(stats.batch_size)
        if stats.compile_ms:
            self._compile.observe(stats.compile_ms / 1e3)
            self._builds += stats.builds

    def gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(f"fusewire_{name}", about, registry=self._registry).set_function(read)

    def device_gauge(self, name: str, about: str, readers: Mapping[str, Callable[[], float]]) -> None:
        gauge = Gauge(f"fusewire_{name}", about, ["device"], registry=self._registry)
        for device, read in readers.items():
            gauge.labels(device).set_function(read)

    def collect(self) -> Iterator[Metric]:
        stages = {("queue",): self._queue, ("compile",): self._compile, ("run",): self._run}
        yield _family("request_seconds", "Time to answer", ["route", "status"], self._requests)
        yield _family("stage_seconds", "Time in each stage of a run", ["stage"], stages)
        yield _family("batch_size", "Requests that shared a queued run", [], {(): self._batch})
        yield CounterMetricFamily("fusewire_builds", "OpenCL programs built for runs", self._builds)
        cache = CounterMetricFamily("fusewire_cache_results", "Runs, by where their workload was", labels=["result"])
        for result, count in self._cache.items():
            cache.add_metric([result], count)
        yield cache

    def text(self) -> bytes:
        return generate_latest(self._registry)


def _family(name: str, about: str, labels: list[str], histograms: Mapping[Any, _Histogram]) -> Metric:
    family = HistogramMetricFamily(f"fusewire_{name}", about, labels=labels)
    for values, histogram in histograms.items():
        buckets = zip(map(floatToGoString, histogram.bounds), accumulate(histogram.counts))
        family.add_metric(list(map(str, values)), list(buckets), histogram.total)
    return family
