"""Schedules for contractions on a CPU: the register tile, and the order of tiles. None of this affects a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine.codegen.cpu.vectors import native_width, register_count
from engine.codegen.lanes import floor_power_of_two
from engine.dtypes import DType
from engine.ir.guards import estimate
from engine.ir.index import Size, Var, ceil_div, stride
from engine.passes.address import Fetch
from engine.passes.nest import Nest, cost, trips
from engine.passes.product import Product
from engine.plan import Target

_ADDRESS_CYCLES = 6
_DIVISION_CYCLES = 30
_COLLISION_CYCLES = 20
_SHALLOW = 64
_MAX_ROWS = 12
"""Each row has a pointer, which needs an integer register."""
_LEFT_BYTES = 4 << 20
"""How much of the left operand is read again for each panel, from the last-level cache."""
_UNPACKED_BYTES = 32 * 1024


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
        """For one step of the depth, with two multipliers and two loads a cycle, and a latency of four."""
        busiest = max(self.rows * self.vectors / 2, (self.rows + self.vectors) / 2, 4.2)
        return busiest + 0.1 * self.rows + 0.4 * self.vectors


def tile_for(product: Product, rows: Sequence[Var], target: Target) -> Tile:
    """Where rows wrap around an image, a tile that never straddles a line finds them all from one address."""
    depth = estimate(trips(product.depth))

    def overhead(tile: Tile) -> float:
        straddles = len(rows) > 1 and rows[-1].extent % tile.rows != 0
        # Rows a whole number of pages apart compete for one set of the first-level cache.
        collides = tile.rows >= 8 and trips(product.columns) * product.right.dtype.itemsize % 4096 == 0
        return (straddles * _ADDRESS_CYCLES + collides * _COLLISION_CYCLES * tile.vectors) * tile.rows / depth

    return choose_tile(trips(rows), trips(product.columns), product.right.dtype, target, overhead)


def keeps_to_lines(product: Product, rows: Sequence[Var], tile: Tile) -> bool:
    """Whether a short tile at the end of each line of an image costs less than finding every row's own address."""
    if len(rows) < 2 or (line := rows[-1].extent) % tile.rows == 0:
        return False
    is_fixed, length = isinstance(line, int), estimate(line, typical=1)
    wasted = (-length % tile.rows if is_fixed else tile.rows / 2) / length
    finding = tile.rows * (_ADDRESS_CYCLES if is_fixed else _DIVISION_CYCLES)
    return wasted * estimate(trips(product.depth)) * tile.cycles < finding


def choose_tile(rows: Size, columns: Size, dtype: DType, target: Target, overhead: Callable[[Tile], float]) -> Tile:
    """`overhead` is in cycles for each step of the depth."""
    width = native_width(target) * 4 // max(4, dtype.itemsize)
    width = min(width, floor_power_of_two(2 * estimate(columns) - 1))
    tiles = [
        Tile(height, vectors, width)
        for vectors in range(1, 9)
        for height in range(1, _MAX_ROWS + 1)
        if height * vectors + (vectors if height > 1 else 0) + 2 <= register_count(target)
    ]

    def time(tile: Tile) -> float:
        waste = _waste(rows, tile.rows) * _waste(columns, tile.columns)
        return waste * (tile.cycles + overhead(tile)) / (tile.rows * tile.columns)

    return min(tiles, key=time)


def _waste(extent: Size, step: int) -> float:
    """How much more is computed than is needed. A symbolic extent is tried at its least size, and at common ones."""
    least = estimate(extent, typical=1)
    sizes = [least] if isinstance(extent, int) or least >= 16 else [16 * least, 50 * least, 128 * least]
    return sum(math.ceil(size / step) * step / size for size in sizes) / len(sizes)


def cached_bytes(target: Target) -> int:
    """What may stay in a core's second-level cache while other data streams through."""
    return target.cache_bytes * 5 // 8


def _bytes_of_right(product: Product) -> int:
    return estimate(trips(product.depth + product.columns)) * product.right.dtype.itemsize


def streams(product: Product, target: Target) -> bool:
    """Whether the right operand is too large to stay in a core's cache while the left one passes by."""
    return _bytes_of_right(product) > cached_bytes(target) // 4


def is_worth_packing(product: Product, tile: Tile) -> bool:
    """False where whole panels can be read where they lie, and are either small or read only a few times."""
    right = product.right
    if not isinstance(right, Fetch) or right.guards or trips(product.columns) % tile.columns != 0:
        return True
    if [stride(right.offset, var) for var in product.columns] != [1]:
        return True
    return _bytes_of_right(product) > _UNPACKED_BYTES and estimate(trips(product.rows)) > 2 * tile.rows


def block_count(tiles: Size, tile: Tile, product: Product, target: Target) -> Size:
    """Into how many blocks to cut a column of tiles. Cores take a block each where the rows outnumber the columns."""
    most = max(4, _LEFT_BYTES // (estimate(trips(product.depth)) * product.left.dtype.itemsize * tile.rows))
    is_tall = estimate(trips(product.rows), typical=1) >= estimate(trips(product.columns))
    teams = max(1, min(target.cores, estimate(tiles, typical=1) // 8)) if is_tall else 1
    return ceil_div(tiles, most * teams) * teams


def unrolls_epilogue(nest: Nest, product: Product) -> bool:
    """After few steps of depth, a short epilogue is worth running straight from the registers."""
    return estimate(trips(product.depth)) <= _SHALLOW and cost(*[store.value for store in nest.stores]) <= 6
