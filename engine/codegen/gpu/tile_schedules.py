"""Schedules for the portable contraction. Any of them is correct."""

import math
from dataclasses import dataclass

from engine.codegen.gpu.epilogue import results_bytes
from engine.codegen.gpu.matrices import Matrices
from engine.codegen.gpu.size_classes import Sample
from engine.plan import Target


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    block: int
    """Each thread has this many rows by this many columns of sums."""
    slices: int = 1
    """How many threads share a block, each with its own part of the depth."""

    @property
    def threads(self) -> int:
        return self.rows * self.columns // self.block**2 * self.slices

    def local_bytes(self, itemsize: int) -> int:
        staged = self.depth * (self.rows + self.columns + 8) * itemsize
        return max(staged, results_bytes(self.slices, self.rows, self.columns, itemsize))


TILES = (
    Tile(128, 128, 8, 8),
    Tile(128, 64, 16, 8),
    Tile(64, 64, 16, 4),
    Tile(32, 32, 64, 4, slices=4),
    Tile(16, 16, 128, 4, slices=16),
    Tile(32, 32, 16, 4),
    Tile(16, 16, 16, 4),
)


def tiles(matrices: Matrices, target: Target) -> list[Tile]:
    itemsize = max(x.dtype.itemsize for x in (matrices.reduction, matrices.left.value, matrices.right.value))
    return [
        tile
        for tile in TILES
        if tile.threads <= target.max_group_size and tile.local_bytes(itemsize) <= target.local_bytes
        if tile.block * itemsize <= 32
    ]


def tile_time(target: Target, tile: Tile, shape: Sample) -> float:
    count, height, length, depth = shape
    groups = count * math.ceil(height / tile.rows) * math.ceil(length / tile.columns)
    steps, each = math.ceil(depth / tile.depth), math.ceil(groups / target.cores)
    arithmetic = tile.rows * tile.columns * tile.depth / 128 * (1 + 4 / tile.block)
    loads = (tile.rows + tile.columns) * tile.depth / 8
    return 3000 + steps * max(600, each * (arithmetic + loads))
