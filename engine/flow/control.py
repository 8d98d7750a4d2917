"""The steps that hold blocks: a choice of two, and a loop."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.dtypes import BOOL, INT64, Array, DType
from engine.errors import InvalidTensor
from engine.flow.stacks import Stack
from engine.flow.steps import Block, Frame, Preview, Step, plan_of, refusal
from engine.graph.bodies import Trips
from engine.graph.model import Node
from engine.runtime.device import Value, on_host

TRIP_OPERATIONS = 10**6
"""What a trip counts as apart from its steps: about what a device does in the time that a trip takes the host."""


def _number(node: Node, value: Value, dtype: DType, subject: str) -> Any:
    array = on_host(value)
    if array.size != 1 or array.dtype != dtype.numpy:
        raise refusal(node, f"{subject} must be one {dtype}, and is {array.dtype}{list(array.shape)}")
    return array.item()


@dataclass(eq=False)
class Choice(Step):
    """It reads the condition first."""

    node: Node
    then: Block
    otherwise: Block

    def run(self, frame: Frame) -> None:
        taken = _number(self.node, frame.values[self.reads[0]], BOOL, "the condition")
        results = (self.then if taken else self.otherwise).run(frame)
        frame.values.update((name, value) for name, value in zip(self.node.outputs, results) if name)

    def plan(self, preview: Preview) -> dict[str, Any]:
        plans = {"then": self.then.plan(preview), "else": self.otherwise.plan(preview)}
        return plan_of([{"kind": "if", "nodes": [preview.label(self.node.label)], **plans}], list(plans.values()))


@dataclass(eq=False)
class Loop(Step):
    node: Node
    trips: Trips
    body: Block

    def run(self, frame: Frame) -> None:
        trips, run, values = self.trips, frame.run, frame.values
        parameters, counter = trips.body.parameters, trips.counter
        carried = [values[name] for name in trips.initial]
        count = self._count(frame) if not trips.conditional or self._goes_on(carried) else 0
        watched = trips.conditional and self.body.results[0] != parameters[0]  # else the first condition holds for good
        if not watched:
            run.budget.check(0, run.operations + int(min(count, 2**64)) * TRIP_OPERATIONS)
        for name in self.body.reads if count > 1 else ():
            if name in values and name not in frame.fetched:
                values[name] = run.budget.device.resident(values[name])
        stacks = [Stack(run.budget, None if watched else int(count)) for _ in trips.stacking]
        is_counted, trip = counter in self.body.reads, 0
        while trip < count:
            run.spend(TRIP_OPERATIONS)
            values.update(zip(parameters, carried))
            if is_counted:
                values[counter] = np.array(trip, np.int64)
            carried = self.body.run(frame)
            if stacks:
                self._stack(stacks, carried[len(parameters) :])
            trip += 1
            if watched and not self._goes_on(carried):
                break
        results = [*carried[: len(parameters)], *self._stacked(frame, stacks)]
        for name in (*parameters, counter):
            values.pop(name, None)
        values.update((name, value) for name, value in zip(trips.outputs, results) if name)

    def _goes_on(self, carried: list[Value]) -> bool:
        return bool(_number(self.node, carried[0], BOOL, "the condition"))

    def _count(self, frame: Frame) -> float:
        if self.trips.count:
            return max(0, int(_number(self.node, frame.values[self.trips.count], INT64, "the trip count")))
        lengths = []
        for name, axis in self.trips.lengths:
            shape = frame.values[name].shape
            if not -len(shape) <= axis < len(shape):
                raise refusal(self.node, f"axis {axis} is out of range for rank {len(shape)}")
            lengths.append(shape[axis])
        if len(set(lengths)) > 1:
            raise refusal(self.node, f"the scanned inputs' lengths differ: {lengths}")
        return lengths[0] if lengths else math.inf

    def _stack(self, stacks: list[Stack], elements: list[Value]) -> None:
        try:
            for stack, element in zip(stacks, elements):
                stack.append(on_host(element))
        except InvalidTensor as error:
            raise refusal(self.node, str(error)) from None

    def _stacked(self, frame: Frame, stacks: list[Stack]) -> list[Array]:
        names = self.body.results[len(self.trips.initial) :]
        arrays = []
        for name, stack, (axis, backward) in zip(names, stacks, self.trips.stacking):
            array = stack.array() if stack.count else self._none_of(frame, name)
            if not -array.ndim <= axis < array.ndim:
                raise refusal(self.node, f"axis {axis} is out of range for a scan output of rank {array.ndim}")
            arrays.append(np.ascontiguousarray(np.moveaxis(array[::-1] if backward else array, 0, axis)))
        return arrays

    def _none_of(self, frame: Frame, name: str) -> Array:
        """What no trips stack up to. Sizes that only a trip would have settled are 0."""
        forecasts = frame.facts.forecasts
        if name not in forecasts:
            raise refusal(self.node, "made no trips, and a scan output's rank can't be known without one")
        sizes = defaultdict(int, frame.sizes)
        sources = [*zip(self.reads, self.reads), *zip(self.trips.body.parameters, self.trips.initial)]
        for known, source in sources:
            if known in forecasts:
                pairs = zip(forecasts[known].shape, frame.values[source].shape)
                sizes.update((size, n) for size, n in pairs if isinstance(size, str))
        return np.empty((0, *forecasts[name].shape_at(sizes)), forecasts[name].dtype.numpy)

    def plan(self, preview: Preview) -> dict[str, Any]:
        body = self.body.plan(preview)
        return plan_of([{"kind": "loop", "nodes": [preview.label(self.node.label)], "body": body}], [body])
