"""A graph as the service holds it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from engine.api import RunOptions, Stats, Validation
from engine.dtypes import Array
from engine.graph.model import Graph, Quantization, TensorType

NODE_BYTES = 1024
RECENT_RUNS = 16

Shapes = dict[str, list[int]]


@dataclass(slots=True)
class Usage:
    """What /v2 reports as a model's statistics."""

    successes: int = 0
    failures: int = 0
    executions: float = 0.0
    success_s: float = 0.0
    failure_s: float = 0.0
    queue_s: float = 0.0
    run_s: float = 0.0
    last_at: float = 0.0

    def count_success(self, seconds: float, queue_ms: float, stats: Stats) -> None:
        self.successes += 1
        self.executions += 1 / stats.batch_size
        self.success_s += seconds
        self.queue_s += queue_ms / 1e3
        self.run_s += stats.run_ms / 1e3
        self.last_at = time.time()

    def count_failure(self, seconds: float) -> None:
        self.failures += 1
        self.failure_s += seconds


@dataclass(eq=False)
class Served:
    graph: Graph
    quantization: Mapping[str, Quantization]
    """Of the outputs that have one."""
    validation: Validation | None = None
    """A graph from the store was valid when it went in, so it has this only once someone has asked."""
    callees: Mapping[str, str] = field(default_factory=dict)
    """The id that each call's reference had when the graph was read."""
    recent_runs: dict[tuple[RunOptions, tuple[tuple[str, tuple[int, ...]], ...]], None] = field(default_factory=dict)
    """The options and shapes of some runs. The next graph to take this one's name is warmed up for the same."""
    usage: Usage = field(default_factory=Usage)

    @cached_property
    def nbytes(self) -> int:
        arrays = [constant.array for constant in self.graph.weights.values()]
        nodes = len(self.graph.nodes) + len(self.graph.dead) + len(arrays) + 1
        return nodes * NODE_BYTES + sum(array.nbytes for array in arrays if array is not None)

    def remember(self, inputs: Mapping[str, Array], options: RunOptions) -> None:
        run = (options, tuple([(name, array.shape) for name, array in inputs.items()]))
        if run not in self.recent_runs:
            self.recent_runs = dict.fromkeys([*self.recent_runs, run][-RECENT_RUNS:])


def type_json(declared: TensorType | None) -> dict[str, Any]:
    if declared is None:
        return {"dtype": None, "shape": None}
    quantization = {"quantization": declared.quantization.document()} if declared.quantization else {}
    return {"dtype": declared.dtype.name, "shape": declared.shape, **quantization}
