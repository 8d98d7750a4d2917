"""Computes the elements of one tensor of an inner program, a tile at a time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeAlias

from engine.codegen.cpu.vectors import native_width
from engine.codegen.lanes import floor_power_of_two, lane, width_of
from engine.codegen.phases import accumulate, neutral
from engine.codegen.printer import Printer
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, ceil_div
from engine.ir.rewrite import binding
from engine.ir.scalar import Reduction, Scalar
from engine.ir.tensor import Indices
from engine.passes.address import Placement
from engine.plan import Target

VECTORS = 4
"""The accumulators in each row of a CPU's tile."""

_Place: TypeAlias = Callable[[Scalar], Scalar]


def store_elements(
    printer: Printer, target: Scalar, body: Scalar, places: Sequence[_Place], stops: Sequence[Index] = ()
) -> None:
    """Computes and stores several elements. Those of a reduction share its loops, which `stops` may end."""
    values = [place(body) for place in places]
    if isinstance(body, Reduction):
        totals = [printer.register("total", neutral(body), width_of(place(target))) for place in places]
        with ExitStack() as loops:
            stops = stops or [axis.extent for axis in body.axes]
            inner = Placement(binding(body.axes, [loops.enter_context(printer.loop("k", stop)) for stop in stops]))
            for total, place in zip(totals, places):
                accumulate(printer, body, total, [inner(place(x)) for x in body.arguments])
        values = [printer.current(total) for total in totals]
    for place, value in zip(places, values):
        printer.store(place(target), value)


class Tiles:
    """Cuts a shape into tiles along its last axis: a few vectors on a CPU, and one element on a GPU."""

    def __init__(self, shape: Sequence[Size], vectors: int, target: Target) -> None:
        *self._rest, self._last = shape or [1]
        self._rank, typical = len(shape), estimate(self._last)
        self._width = min(native_width(target), floor_power_of_two(typical)) if target.family == "cpu" else 1
        self._vectors = min(vectors, -(-typical // self._width)) if target.family == "cpu" else 1
        self.shape = [*self._rest, ceil_div(self._last, self._width * self._vectors)]

    def places(self, axes: Indices, lanes: Indices, tile: Sequence[Index]) -> list[_Place]:
        """One for each vector. Only what moves along the last axis is masked past its end."""
        outer = Placement(binding(axes[:-1], (*lanes, *tile)[: len(axes) - 1]))

        def place(vector: int) -> _Place:
            column = (tile[-1] * self._vectors + vector) * self._width + lane(self._width)
            last = Placement(binding(axes[-1:], [column if self._rank else lanes[-1]]), [column < self._last])
            return lambda node: last(outer(node))

        return list(map(place, range(self._vectors)))
