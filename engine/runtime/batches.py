"""Joins requests into one run, and cuts its outputs apart again."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np
from cachetools import LRUCache
from msgspec.structs import replace

from engine.dtypes import Array
from engine.errors import FusewireError
from engine.graph.model import Graph
from engine.graph.strip import stripped
from engine.runtime.contract import sizes_for
from engine.runtime.examination import Independence, analyse
from engine.runtime.inputs import placeholders
from engine.runtime.options import Result, RunOptions
from engine.runtime.runner import Runner
from engine.runtime.workers import Workers


class Batcher:
    """A batch never waits for a proof or a workload. Its requests run singly, while those are made for the next."""

    def __init__(self, runner: Runner, workers: Workers) -> None:
        self._runner = runner
        self._workers = workers
        self._verdicts: LRUCache[str, Independence | str] = LRUCache(4096)
        self._lock = threading.Lock()
        self._background = ThreadPoolExecutor(1, "batches")
        self._preparing: Future[None] | None = None

    def close(self) -> None:
        self._background.shutdown(wait=False)

    def note(self, graph: Graph, verdict: Independence | str) -> None:
        with self._lock:
            self._verdicts[graph.id] = verdict

    def _verdict(self, graph: Graph) -> Independence | str | None:
        with self._lock:
            return self._verdicts.get(graph.id)

    def key(self, graph: Graph, inputs: Mapping[str, Array], options: RunOptions) -> Hashable | None:
        if options.profile or isinstance(self._verdict(graph), str) or not _rows_in(inputs):
            return None
        return graph.id, options, frozenset([(name, x.shape[1:], x.dtype) for name, x in inputs.items()])

    def run(
        self, graph: Graph, requests: Sequence[Mapping[str, Array]], options: RunOptions
    ) -> list[Result | FusewireError]:
        keys = {self.key(graph, inputs, options) for inputs in requests}
        if len(requests) > 1 and len(keys) == 1 and None not in keys:
            with suppress(FusewireError):  # running singly finds whose fault it was
                if results := self._together(graph, requests, options):
                    return list(results)
        return [self._alone(graph, inputs, options) for inputs in requests]

    def _alone(self, graph: Graph, inputs: Mapping[str, Array], options: RunOptions) -> Result | FusewireError:
        try:
            return self._runner.run(graph, inputs, options, None, ())
        except FusewireError as error:
            return error

    def _together(
        self, graph: Graph, requests: Sequence[Mapping[str, Array]], options: RunOptions
    ) -> list[Result] | None:
        joined = {name: np.concatenate([inputs[name] for inputs in requests]) for name in requests[0]}
        proof = self._proof_for(graph, joined)
        if not (proof and self._runner.ready(graph, joined, options)):
            if self._preparing is None or self._preparing.done():
                shapes = {name: x.shape for name, x in joined.items()}
                self._preparing = self._background.submit(self._prepare, graph, shapes, options)
            return None
        counts = [_rows_in(inputs) for inputs in requests]
        if any(sizes_for(proof.contract, inputs) is None for inputs in dict(zip(counts, requests)).values()):
            return None
        result = self._runner.run(graph, joined, options, None, ())
        parts = _parted(result.outputs, counts, proof)
        return [Result(outputs, {}, replace(result.stats, batch_size=len(requests))) for outputs in parts]

    def _proof_for(self, graph: Graph, inputs: Mapping[str, Array]) -> Independence | None:
        proof = self._verdict(graph)
        return proof if isinstance(proof, Independence) and sizes_for(proof.contract, inputs) is not None else None

    def _prepare(self, graph: Graph, shapes: Mapping[str, tuple[int, ...]], options: RunOptions) -> None:
        inputs = placeholders(graph, shapes)
        if not self._proof_for(graph, inputs):
            self.note(graph, self._workers.call(analyse, stripped(graph), shapes))
        if self._proof_for(graph, inputs):
            self._runner.prepare(graph, inputs, options, by_shape=True)


def _rows_in(inputs: Mapping[str, Array]) -> int:
    """The size of the first dimension if all inputs agree on it, and otherwise 0."""
    counts = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
    return counts.pop() if len(counts) == 1 else 0


def _parted(outputs: Mapping[str, Array], counts: Sequence[int], proof: Independence) -> list[dict[str, Array]]:
    """Each request's outputs, given how many rows each had."""
    rows = sum(counts)

    def part(name: str, start: int, stop: int) -> Array:
        array, axis = outputs[name], proof.axes[name]
        if axis is None:
            return array.copy()
        width = array.shape[axis] // rows
        return np.ascontiguousarray(array[(*[slice(None)] * axis, slice(start * width, stop * width))])

    return [{name: part(name, *span) for name in outputs} for span in pairwise(accumulate(counts, initial=0))]
