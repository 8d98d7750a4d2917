"""The end of a tile: its results pass through local memory, so that stores follow the output's own order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from engine.codegen.gpu.group import Group
from engine.codegen.gpu.matrices import Output
from engine.codegen.lanes import lane
from engine.codegen.phases import combine, fetches, placed, spread
from engine.ir.index import Index, Var, stride
from engine.ir.scalar import Scalar
from engine.passes.address import Placement
from engine.passes.nest import trips

_PADDING = 8
"""Moves each row to other banks than its neighbours'."""
_IN_FLIGHT = 4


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
        """Adds up the slices, and runs the nest's stores. With `finite`, it reports a sum that is not."""
        group, output = self._group, self._output
        height, length = trips(output.rows), trips(output.columns)
        downward = self._is_fastest(output.rows)
        width = self._width(output.rows if downward else output.columns)
        vectors = self._rows * self._columns // width
        group.barrier()
        with group.loop("turn", -(-vectors // group.size), pragma=f"unroll {_IN_FLIGHT}") as turn:
            number = turn * group.size + group.thread
            position = group.clamped("vector", number, vectors)
            if downward:
                column, row = position // (self._rows // width), position % (self._rows // width) * width
            else:
                row, column = position // (self._columns // width), position % (self._columns // width) * width
            wanted = [number < vectors, corner.top + row < height, corner.left + column < length]
            at = spread(output.batch, corner.batch)
            at |= self._spread(output.rows, corner.top + row, width if downward else 1)
            at |= self._spread(output.columns, corner.left + column, 1 if downward else width)
            row, column = (row + lane(width), column) if downward else (row, column + lane(width))
            parts = [self.at(part, row, column) for part in range(self._slices)]
            total = reduce(lambda a, b: combine(output.reduction, a, b), parts)
            stores = placed(output.nest.stores, Placement(at).replace(output.reduction, total))
            for store in stores:
                group.value(store.value)
            with group.when(*wanted):
                if finite:
                    group.require_finite(total)
                for store in stores:
                    group.store(store.target, store.value)

    def _spread(self, loops: Sequence[Var], start: Index, width: int) -> dict[Var, Index]:
        return spread(loops, self._group.clamped("place", start // width, trips(loops) // width) * width + lane(width))

    def _is_fastest(self, loops: Sequence[Var]) -> bool:
        target = fetches(self._output.nest.stores[0].target)[-1:]
        return any(stride(fetch.offset, var) == 1 for fetch in target for var in loops[-1:])

    def _width(self, loops: Sequence[Var]) -> int:
        shared_out = self._rows * self._columns // self._group.size
        widths = [width for width in (4, 2) if loops[-1].extent % width == 0 and width <= max(1, shared_out)]
        return widths[0] if widths and self._is_fastest(loops) else 1
