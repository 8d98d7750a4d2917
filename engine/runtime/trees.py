"""A workload may be a tree of other workloads, whose shape a run decides. engine/flow/ makes those."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from engine.errors import FusewireError
from engine.graph.model import Graph
from engine.runtime.budget import Budget
from engine.runtime.device import Value
from engine.runtime.options import RunOptions, Stats
from engine.runtime.workload import Bound, Outputs, Timing

Interrupt: TypeAlias = Callable[[], None]
"""Called between a tree's steps. It stops the run by raising."""


@dataclass(slots=True)
class Run:
    """What a tree's run has cost so far, and what it may."""

    options: RunOptions
    budget: Budget
    stats: Stats
    interrupt: Interrupt | None
    operations: int = 0
    depth: int = 0
    """How many trees the current step is inside."""
    times: dict[Hashable, tuple[str, list[str], float]] = field(default_factory=dict)
    """With `profile`, each step's kernel, nodes and milliseconds, summed over its trips."""

    def spend(self, operations: int) -> None:
        """Comes before the work, and raises if the run should stop instead."""
        self.operations += operations
        if self.operations > self.budget.limits.run_operations:
            self.budget.check(0, self.operations)
        if self.interrupt:
            self.interrupt()

    def record(self, step: Hashable, kernel: str, nodes: list[str], ms: float) -> None:
        earlier = self.times.get(key := (step, kernel))
        self.times[key] = kernel, nodes, ms + (earlier[2] if earlier else 0.0)


class Tree(Bound):
    """It takes the device's lock for one step at a time, since a step may have to be compiled first."""

    @abstractmethod
    def perform(
        self, run: Run, inputs: Mapping[str, Value], fetch: Collection[str] | None, keep: Collection[str]
    ) -> Outputs: ...

    @abstractmethod
    def relabelling(self, graph: Graph) -> Callable[[str], str]:
        """From the labels that its steps record to those in another spelling of its graph."""

    @abstractmethod
    def respelt(self, error: FusewireError, graph: Graph) -> FusewireError:
        """An error of its run, about the nodes as they are in another spelling of its graph."""

    def run(
        self,
        inputs: Mapping[str, Value],
        fetch: Collection[str] | None = None,
        keep: Collection[str] = (),
        timings: list[Timing] | None = None,
    ) -> Outputs:
        raise TypeError("a tree is run with `perform`, and without the device's lock")
