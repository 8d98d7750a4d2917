"""The end of a tile: its results pass through local memory, so that stores follow the output's own order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from engine.codegen.functions import multiply_add
from engine.codegen.gpu.group import Group
from engine.codegen.gpu.matrices import Output
from engine.codegen.lanes import lane
from engine.codegen.phases import combine, fetches, placed, spread
from engine.dtypes import FLOAT32
from engine.ir.index import Index, Var, stride
from engine.ir.scalar import Scalar, const
from engine.passes.address import Placement
from engine.passes.nest import cost, trips

_PADDING = 8
"""Moves each row to other banks than its neighbours'."""
_LIGHT = 12
"""Arithmetic below which the stores wait for memory, and are worth unrolling further."""


def results_bytes(slices: int, rows: int, columns: int, itemsize: int) -> int:
    return slices * rows * (columns + _PADDING) * itemsize


@dataclass(frozen=True)
class Corner:
    """Where a group's tile is."""

    batch: Index
    top: Index
    left: Index


class Results:
    """A tile of partial results for each slice of the depth. It takes the place of whatever was in local memory."""

    def __init__(self, group: Group, output: Output, slices: int, rows: int, columns: int) -> None:
        self._group = group
        self._output = output
        self._slices, self._rows, self._columns = slices, rows, columns
        self._memory = group.local("results", output.reduction.dtype, results_bytes(slices, rows, columns, 1))

    def at(self, part: Index, row: Index, column: Index) -> Scalar:
        return self._memory.at((part * self._rows + row) * (self._columns + _PADDING) + column)

    def store(self, corner: Corner, *, finite: bool = False) -> None:
        """Adds up the slices, and runs the nest's stores. With `finite`, it reports a sum that is not.

        A thread past an edge repeats the work of the last one inside. With no branch, many loads are in flight at once.
        """
        group, output = self._group, self._output
        downward = self._is_fastest(output.rows)
        width = self._width(output.rows if downward else output.columns)
        tall, wide = (width, 1) if downward else (1, width)
        down, across = self._rows // tall, self._columns // wide
        poison = group.register("poison", const(0, FLOAT32), width) if finite else None
        is_light = cost(*[store.value for store in output.nest.stores]) <= _LIGHT
        group.barrier()
        with group.loop("turn", -(-down * across // group.size), pragma=f"unroll {8 if is_light else 2}") as turn:
            number = group.clamped("vector", turn * group.size + group.thread, down * across)
            y, x = (number % down, number // down) if downward else (number // across, number % across)
            row, rows = self._inside(output.rows, corner.top, y, down, tall)
            column, columns = self._inside(output.columns, corner.left, x, across, wide)
            parts = [self.at(part, row, column) for part in range(self._slices)]
            total = reduce(lambda a, b: combine(output.reduction, a, b), parts)
            if poison:
                group.assign(poison, multiply_add(total, const(0, FLOAT32), group.current(poison)))
            place = Placement(spread(output.batch, corner.batch) | rows | columns).replace(output.reduction, total)
            for store in placed(output.nest.stores, place):
                group.store(store.target, store.value)
        if poison:
            group.require_finite(group.current(poison))

    def _inside(
        self, loops: Sequence[Var], start: Index, vector: Index, vectors: int, width: int
    ) -> tuple[Index, dict[Var, Index]]:
        """Where a vector is along one side: in the tile, and in the nest's loops."""
        group, first, count = self._group, start // width, trips(loops) // width
        position = group.clamped("place", first + vector, count)
        if position != first + vector:
            vector = group.variable("within", vectors, position - first)
        return vector * width + lane(width), spread(loops, position * width + lane(width))

    def _is_fastest(self, loops: Sequence[Var]) -> bool:
        target = fetches(self._output.nest.stores[0].target)[-1:]
        return any(stride(fetch.offset, var) == 1 for fetch in target for var in loops[-1:])

    def _width(self, loops: Sequence[Var]) -> int:
        shared_out = self._rows * self._columns // self._group.size
        widths = [width for width in (4, 2) if loops[-1].extent % width == 0 and width <= max(1, shared_out)]
        return widths[0] if widths and self._is_fastest(loops) else 1
