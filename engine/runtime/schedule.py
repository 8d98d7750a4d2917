"""A plan at one set of sizes: which launches it makes, and what they cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engine.dtypes import BY_NAME
from engine.ir.formula import evaluate
from engine.plan import Buffer, KernelStep, Launch, Plan


def shape_of(buffer: Buffer, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(size, sizes) for size in buffer.shape])


def bytes_of(buffer: Buffer, sizes: Mapping[str, int]) -> int:
    return math.prod(shape_of(buffer, sizes)) * BY_NAME[buffer.dtype].itemsize


@dataclass(frozen=True, slots=True)
class Choice:
    """The size class that a step runs in."""

    step: KernelStep
    launch: Launch
    groups: int


class Schedule:
    def __init__(self, plan: Plan, steps: Sequence[KernelStep], sizes: Mapping[str, int]) -> None:
        self.plan = plan
        self.sizes = sizes
        self.choices: list[Choice] = []
        for step in steps:
            launch = next(launch for launch in step.classes if evaluate(launch.when, sizes) >= 0)
            if (groups := evaluate(launch.groups, sizes)) > 0:
                self.choices.append(Choice(step, launch, groups))
        self.scratch: dict[str, int] = {}
        """The bytes that each slot needs."""
        for position in {position for choice in self.choices for position in choice.launch.buffers}:
            if (buffer := plan.buffers[position]).kind == "scratch":
                self.scratch[buffer.key] = max(self.scratch.get(buffer.key, 1), bytes_of(buffer, sizes))

    @property
    def operations(self) -> int:
        return sum(evaluate(choice.step.operations, self.sizes) for choice in self.choices)

    def bytes_in(self, *kinds: str) -> int:
        """What the scratch slots take, together with the buffers of these kinds."""
        buffers = [buffer for buffer in self.plan.buffers if buffer.kind in kinds]
        return sum(self.scratch.values()) + sum(bytes_of(buffer, self.sizes) for buffer in buffers)

    def document(self, labels: Sequence[str]) -> dict[str, Any]:
        """As the API writes a plan, given the labels of the graph's nodes."""
        steps: list[dict[str, Any]] = [
            {
                "kind": "kernel",
                "nodes": [labels[node] for node in choice.step.nodes],
                "kernel": choice.launch.kernel,
                "source": self.plan.kernels[choice.launch.kernel],
                "reason": choice.step.reason,
                "groups": choice.groups,
                "group_size": choice.launch.group_size,
                "bytes_moved": evaluate(choice.step.bytes_moved, self.sizes),
                "operations": evaluate(choice.step.operations, self.sizes),
            }
            for choice in self.choices
        ]
        return {
            "steps": steps,
            "scratch_bytes": sum(self.scratch.values()),
            "bytes_moved": sum(step["bytes_moved"] for step in steps),
            "signature": self.plan.signature,
            "pinned": list(self.plan.pinned),
        }
