"""Schedules for contractions on a CPU: the register tile, and the order of tiles. None of this affects a result."""

import math
from dataclasses import dataclass

from engine.codegen.cpu.vectors import native_width, register_count
from engine.codegen.lanes import floor_power_of_two
from engine.dtypes import DType
from engine.ir.guards import estimate
from engine.ir.index import Size
from engine.plan import Target

_MAX_ROWS = 12
"""Each row has a pointer, which needs an integer register."""
_CACHED_BYTES = 384 * 1024
"""What may stay in a core's second-level cache while other data streams through."""


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators, each of `width` lanes."""

    rows: int
    vectors: int
    width: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width

    @property
    def cycles(self) -> float:
        """For one step of the depth, with two multipliers, a latency of four, and loads that are not quite free."""
        return max(self.rows * self.vectors / 2, 4) + 0.1 * self.rows + 0.25 * self.vectors


def choose_tile(rows: Size, columns: Size, dtype: DType, target: Target) -> Tile:
    width = native_width(target) * 4 // max(4, dtype.itemsize)
    width = min(width, floor_power_of_two(2 * estimate(columns) - 1))
    tiles = [
        Tile(height, vectors, width)
        for vectors in range(1, 9)
        for height in range(1, _MAX_ROWS + 1)
        if height * vectors + (vectors if height > 1 else 0) + 2 <= register_count(target)
    ]

    def time(tile: Tile) -> float:
        sizes = {(estimate(rows, typical), estimate(columns, typical)) for typical in (1, 4, 12)}
        return sum(math.ceil(m / tile.rows) * math.ceil(n / tile.columns) * tile.cycles / (m * n) for m, n in sizes)

    return min(tiles, key=time)


def block_tiles(tile: Tile, depth: Size, columns: Size, itemsize: int) -> int:
    """How many tiles, one below another, share a panel before the next panel is taken."""
    if estimate(depth * columns) * itemsize <= _CACHED_BYTES // 2:
        return 1
    return max(4, _CACHED_BYTES // (estimate(depth) * itemsize * tile.rows))
