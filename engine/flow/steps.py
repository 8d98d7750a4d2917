"""What all steps have in common: the run that they are part of, and the blocks that hold them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from engine.dtypes import Array
from engine.errors import InvalidTensor, Problem
from engine.flow.facts import Facts
from engine.graph.model import Graph, Node
from engine.runtime.device import Value
from engine.runtime.runner import Runner
from engine.runtime.trees import Run

Describe: TypeAlias = Callable[[Graph, Mapping[str, Array], bool], dict[str, Any] | None]
"""The plan for a graph on placeholders, on the host or not. None if it can't be known yet."""


@dataclass(slots=True)
class Frame:
    """One graph's part in a run."""

    runner: Runner
    run: Run
    facts: Facts
    sizes: Mapping[str, int]
    values: dict[str, Value]
    fetched: Set[str]
    """The values that the host reads. Stages leave all others on the device."""
    memos: dict[Hashable, Any] = field(default_factory=dict)
    """What steps remember from one trip to the next."""


@dataclass(frozen=True)
class Preview:
    """How to describe a stage ahead of any run."""

    facts: Facts
    sizes: defaultdict[str, int]
    describe: Describe
    label: Callable[[str], str]


@dataclass(eq=False)
class Step(ABC):
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    @abstractmethod
    def run(self, frame: Frame) -> None: ...

    @abstractmethod
    def plan(self, preview: Preview) -> dict[str, Any]:
        """As the API writes a plan that has only this step."""


class Block:
    """Steps in order, which let go of each value that they made after its last use."""

    def __init__(self, steps: Sequence[Step], results: Sequence[str]) -> None:
        self.steps = steps
        self.results = results
        made = {name: place for place, step in enumerate(steps) for name in step.writes}
        last = made | {name: place for place, step in enumerate(steps) for name in step.reads if name in made}
        self._own_results = made.keys() & set(results)
        self._schedule: list[tuple[Step, list[str]]] = [(step, []) for step in steps]
        for name, place in last.items():
            if name not in self._own_results:
                self._schedule[place][1].append(name)
        read = [*[name for step in steps for name in step.reads], *results]
        self.reads = tuple(dict.fromkeys(name for name in read if name not in made))

    def run(self, frame: Frame) -> list[Value]:
        values = frame.values
        for step, spent in self._schedule:
            step.run(frame)
            for name in spent:
                del values[name]
        results = [values[name] for name in self.results]
        for name in self._own_results:
            del values[name]
        return results

    def plan(self, preview: Preview) -> dict[str, Any]:
        plans = [step.plan(preview) for step in self.steps]
        return plan_of([step for plan in plans for step in plan["steps"]], plans)


def plan_of(steps: list[dict[str, Any]], parts: Sequence[Mapping[str, Any]] = ()) -> dict[str, Any]:
    """Parts take turns in the arena, and each counts once, however many trips it makes."""
    return {
        "steps": steps,
        "scratch_bytes": max((part["scratch_bytes"] for part in parts), default=0),
        "bytes_moved": sum(part["bytes_moved"] for part in parts),
    }


def refusal(node: Node, message: str) -> InvalidTensor:
    return InvalidTensor(Problem(f"{node.title}: {message}", node.pointer, node.label))
