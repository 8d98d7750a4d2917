"""Takes a run from its decoded inputs to its result: at once if it is tiny, and else through its device's queue."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from engine.api import Context, Engine, Result, RunOptions, Stats
from engine.runtime.inputs import check_outputs
from service.fate import Fate
from service.lanes import Job, Lane
from service.metrics import Metrics
from service.offload import Offload
from service.served import Served
from service.settings import Settings

JOINING_RATE = 2e9
"""Bytes a second, to join inputs into a batch and part its outputs. A run that is quicker than that goes alone."""


@dataclass(slots=True)
class Run:
    served: Served
    inputs: dict[str, Any]
    """Arrays, and with a context also `Ref`s."""
    options: RunOptions
    outputs: list[str] | None = None
    timeout_s: float | None = None
    context: Context | None = None
    keep: dict[str, str] | None = None
    if_version: int | None = None
    check_reply: Callable[[Result], None] = lambda _: None
    """Refuses a result that the reply can't hold, before a context is changed."""
    queue_ms: float = 0.0
    """Filled in by the scheduler."""


class Scheduler:
    def __init__(self, engine: Engine, offload: Offload, metrics: Metrics, settings: Settings) -> None:
        self.lanes = {id: Lane(engine, f"lane-{id}", settings.max_batch) for id in engine.devices}
        self._engine = engine
        self._offload = offload
        self._metrics = metrics
        self._timeout_s = settings.timeout_s

    def close(self) -> None:
        for lane in self.lanes.values():
            lane.close()

    async def run(self, run: Run, disconnected: Callable[[], Awaitable[None]]) -> Result:
        lane = self.lanes[self._engine.device(run.options.device).id]
        result = None
        if run.context is None and lane.is_clear():
            result = self._engine.run_if_quick(run.served.graph, run.inputs, run.options, outputs=run.outputs)
        if result is None:
            fate = Fate(run.timeout_s or self._timeout_s, disconnected)
            result = await fate.await_or_give_up(self._queued(run, lane, fate))
        if run.context is None:
            run.served.remember(run.inputs, run.options)
        self._metrics.count_run(result.stats, run.queue_ms)
        return result

    async def _queued(self, run: Run, lane: Lane, fate: Fate) -> Result:
        graph = run.served.graph
        check_outputs(graph, run.outputs or (), "/outputs")
        values = run.context.values_for(graph, run.inputs) if run.context else run.inputs
        prepared = None
        if (bound := self._engine.ready(graph, values, run.options)) is None:
            prepared = await self._offload.engine_call(self._engine.prepare, graph, values, run.options)
            bound = self._engine.ready(graph, values, run.options)
        estimate_s = bound.estimate_s if bound else inf
        alone = run.context or estimate_s < sum(value.nbytes for value in values.values()) / JOINING_RATE
        batch_key = None if alone else self._engine.batch_key(graph, run.inputs, run.options)
        job = Job(partial(self._alone, run, fate), graph, run.inputs, run.options, batch_key, estimate_s)
        queued_at = time.perf_counter()
        lane.submit(job)
        try:
            result = await job.future
        except asyncio.CancelledError:
            lane.drop(job)
            raise
        run.queue_ms = (job.started_at - queued_at) * 1e3
        if prepared:
            _charge(result.stats, prepared)
        if run.outputs is not None:
            result.outputs = {name: result.outputs[name] for name in run.outputs if name in result.outputs}
        return result

    def _alone(self, run: Run, fate: Fate) -> Result:
        arguments = (run.served.graph, run.inputs, run.options)
        if run.context is None:
            return self._engine.run(*arguments, outputs=run.outputs, interrupt=fate.interrupt)

        def before_commit(result: Result) -> None:
            run.check_reply(result)
            fate.commit()

        return self._engine.run_in(
            run.context,
            *arguments,
            outputs=run.outputs,
            keep=run.keep,
            if_version=run.if_version,
            before_commit=before_commit,
            interrupt=fate.interrupt,
        )


def _charge(stats: Stats, prepared: Stats) -> None:
    """Adds what preparing took to the run that waited for it."""
    if prepared.cache != "memory":
        stats.cache = prepared.cache
    stats.builds += prepared.builds
    stats.compile_ms += prepared.compile_ms
