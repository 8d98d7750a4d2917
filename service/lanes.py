"""A thread for each device, which takes queued runs in order, and batches those that can share one."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from math import inf

from engine.api import QUICK_S, Engine, Result, RunOptions
from engine.dtypes import Array
from engine.errors import FusewireError
from engine.graph.model import Graph

BATCH_S = 0.25
"""A batch stops growing when its members would take this long one by one, since all of them wait for the whole."""
MOMENT_JOBS = 8


@dataclass(eq=False)
class Job:
    run_alone: Callable[[], Result]
    graph: Graph
    inputs: dict[str, Array]
    options: RunOptions
    batch_key: object | None
    estimate_s: float
    """Infinite until these shapes have run alone."""
    started_at: float = 0.0
    future: asyncio.Future[Result] = field(default_factory=asyncio.Future)


class Lane:
    def __init__(self, engine: Engine, name: str, max_batch: int) -> None:
        self.jobs: dict[Job, None] = {}
        """In order of arrival."""
        self.running: list[Job] = []
        self._engine = engine
        self._max_batch = max_batch
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def submit(self, job: Job) -> None:
        with self._changed:
            self.jobs[job] = None
            self._changed.notify_all()

    def drop(self, job: Job) -> None:
        with self._changed:
            self.jobs.pop(job, None)

    def is_clear(self) -> bool:
        """Whether nothing is queued or running. It waits a moment if that is all that the rest should take.

        Without that, tiny runs would go on queueing behind each other once one of them had.
        """
        if not (self.jobs or self.running):
            return True
        with self._changed:
            backlog = [*self.running, *islice(self.jobs, MOMENT_JOBS)]
            if len(backlog) > MOMENT_JOBS or any(job.estimate_s > QUICK_S for job in backlog):
                return False
            return self._changed.wait_for(lambda: not (self.jobs or self.running), 2 * QUICK_S)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while not self._closed:
            if batch := self._take():
                self._run(batch)

    def _take(self) -> list[Job]:
        """The oldest job, and the others that are waiting and can join it. Nobody waits for a batch to fill."""
        with self._changed:
            self._changed.wait_for(lambda: self.jobs or self._closed)
            batch: list[Job] = []
            estimate_s = 0.0
            for job in self.jobs:
                if not batch or job.batch_key == batch[0].batch_key:
                    batch.append(job)
                    estimate_s += job.estimate_s if job.estimate_s < inf else 0.0
                if batch[0].batch_key is None or len(batch) == self._max_batch or estimate_s >= BATCH_S:
                    break
            for job in batch:
                del self.jobs[job]
            self.running = batch
            return batch

    def _run(self, batch: list[Job]) -> None:
        for job in batch:
            job.started_at = time.perf_counter()
        try:
            outcomes = self._outcomes(batch)
        except Exception as error:
            outcomes = [error] * len(batch)
        with self._changed:
            self.running = []
            self._changed.notify_all()
        with suppress(RuntimeError):  # the loop has closed
            batch[0].future.get_loop().call_soon_threadsafe(_settle, batch, outcomes)

    def _outcomes(self, batch: list[Job]) -> list[Result | Exception]:
        if len(batch) < 2:
            return [job.run_alone() for job in batch]
        graph = batch[0].graph
        outcomes = self._engine.run_batch(graph, [job.inputs for job in batch], batch[0].options)
        return [
            _own_outcome(job) if isinstance(outcome, Exception) and job.graph is not graph else outcome
            for job, outcome in zip(batch, outcomes)
        ]


def _settle(batch: list[Job], outcomes: list[Result | Exception]) -> None:
    for job, outcome in zip(batch, outcomes):
        if job.future.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)


def _own_outcome(job: Job) -> Result | Exception:
    """Graphs with one id share a batch, and an error has to name the nodes as its own caller does."""
    try:
        return job.run_alone()
    except FusewireError as error:
        return error
