"""Steps on the host: the operators whose output size depends on the data, and the copies around them."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from engine.dtypes import BY_NUMPY, Array
from engine.errors import InvalidGraph, InvalidTensor
from engine.flow.selection import Charge, compress, non_zero, range_, unique
from engine.flow.steps import Frame, Preview, Step, plan_of, refusal
from engine.flow.suppression import non_max_suppression
from engine.graph.model import Literal, Node
from engine.ir.guards import Assumptions
from engine.ir.known import KnownValues, NeedsValues
from engine.ir.tensor import Input
from engine.lowering.node import lower_node
from engine.ops.schema import schema_of
from engine.runtime.device import Value, on_host
from engine.runtime.reference import SLOWNESS

_FUNCTIONS: Mapping[str, Callable[..., Sequence[Array]]] = {
    "NonZero": non_zero,
    "Range": range_,
    "Unique": unique,
    "Compress": compress,
    "NonMaxSuppression": non_max_suppression,
}


@dataclass(eq=False)
class Select(Step):
    node: Node

    def __post_init__(self) -> None:
        self._check = lru_cache(64)(self._check_types)

    def run(self, frame: Frame) -> None:
        run, node = frame.run, self.node
        started = time.perf_counter()
        operands = self._operands(frame.values)

        def charge(elements: int, nbytes: int = 0) -> None:
            run.budget.check(nbytes, 0, node.title)
            run.spend(SLOWNESS * elements)

        try:
            self._check(*[None if x is None else (x.shape, x.dtype) for x in operands])
            results = self._compute(charge, operands)
        except (InvalidGraph, InvalidTensor) as error:
            raise refusal(node, str(error)) from None
        frame.values.update((name, result) for name, result in zip(node.outputs, results) if name)
        if run.options.profile:
            run.record(self, node.op, [node.label], (time.perf_counter() - started) * 1e3)

    def _operands(self, values: Mapping[str, Value]) -> list[Array | None]:
        """A literal that reading the graph could not type follows the tensor that it shares a type with, if any."""
        node = self.node
        variables = [formal.variable for formal in schema_of(node.op, node.opset).inputs]
        dtypes = {variable: values[x].dtype for variable, x in zip(variables, node.inputs) if isinstance(x, str)}
        return [
            np.array(x.value, dtypes.get(variable, np.float32))
            if isinstance(x, Literal)
            else (on_host(values[x]) if x else None)
            for variable, x in zip(variables, node.inputs)
        ]

    def _compute(self, charge: Charge, operands: Sequence[Array | None]) -> Sequence[Array]:
        with np.errstate(all="ignore"):
            return _FUNCTIONS[self.node.op](charge, *operands, **self.node.attributes)

    def _check_types(self, *types: tuple[tuple[int, ...], np.dtype[Any]] | None) -> None:
        """Holds the operator's rules on a run's sizes, which validation did not have."""
        with Assumptions().active(), suppress(NeedsValues):
            lower_node(self.node, [x and Input(x[0], BY_NUMPY[x[1]], "") for x in types], KnownValues())

    def plan(self, preview: Preview) -> dict[str, Any]:
        reason = f"the size of {self.node.op}'s result depends on the data"
        return plan_of([{"kind": "host", "nodes": [preview.label(self.node.label)], "reason": reason}])


@dataclass(eq=False)
class Copy(Step):
    """Brings values to the host or back. Where the device shares the host's memory, no bytes move."""

    to_host: bool

    def run(self, frame: Frame) -> None:
        started = time.perf_counter()
        values, device = frame.values, frame.run.budget.device
        for name in self.reads:
            if self.to_host:
                values[name] = on_host(values[name])
            elif name not in frame.fetched:
                values[name] = device.resident(values[name])
        if frame.run.options.profile:
            frame.run.record(self, "copy", [], (time.perf_counter() - started) * 1e3)

    def plan(self, preview: Preview) -> dict[str, Any]:
        return plan_of([{"kind": "copy", "nodes": [], "to": "host" if self.to_host else "device"}])
