"""Schedules for attention on a GPU. Any that fits in local memory is correct."""

import math
from dataclasses import dataclass

from engine.codegen.gpu.epilogue import results_bytes
from engine.codegen.gpu.features import WARP
from engine.codegen.gpu.formats import LINE_BYTES, Format
from engine.codegen.gpu.size_classes import Classes, reachable
from engine.ir.guards import estimate
from engine.ir.index import Size, ceil_div, maximum
from engine.passes.attention import Attention
from engine.passes.nest import trips
from engine.plan import Target

KEY_TERMS = 4
"""The most parts of the score that are computed once for each key."""
_WIDEST = 128
_FEW, _SOME, _MANY = (16, 128, 4), (64, 128, 2), (64, 64, 1)
"""Queries, keys and slices."""


@dataclass(frozen=True)
class AttentionTile:
    rows: int
    keys: int
    columns: int
    depth: int
    slices: int = 1
    """How many warps share a query, each with its own part of a block's keys."""

    @property
    def threads(self) -> int:
        return self.rows // 16 * self.slices * WARP

    def staged_bytes(self, format: Format) -> int:
        deep, wide = (math.ceil(size / format.line) for size in (self.depth, self.columns))
        return (deep * (self.rows + self.keys) + wide * self.keys) * LINE_BYTES

    def local_bytes(self, format: Format) -> int:
        """With room for the keys' own terms, and for the twins' exchanges."""
        staged = self.staged_bytes(format) + KEY_TERMS * 8 * self.keys + 36 * self.threads
        return max(staged, results_bytes(self.slices, self.rows, self.columns, 4))


def attention_schedules(view: Attention, format: Format, target: Target) -> Classes[AttentionTile]:
    length, depth = estimate(trips(view.columns)), estimate(trips(view.product.axes)) if view.product else 0
    columns = 8 * math.ceil(length / math.ceil(length / _WIDEST) / 8)

    def fitting(shape: tuple[int, int, int]) -> AttentionTile:
        tiles = [AttentionTile(*shape[:2], columns, depth, shape[2])]
        tiles += [AttentionTile(64, 32, columns, depth), AttentionTile(16, 32, min(columns, 32), depth)]
        return next(
            x for x in tiles if x.local_bytes(format) <= target.local_bytes and x.threads <= target.max_group_size
        )

    def room(rows: int) -> Size:
        """Whether groups of this many queries are too few to fill the device."""
        return 2 * target.cores - trips(view.batch) * ceil_div(trips(view.rows), rows)

    few, some, many = map(fitting, (_FEW, _SOME, _MANY))
    classes = [(maximum(room(few.rows), few.rows - trips(view.rows)), few), (room(some.rows), some)]
    return reachable([*[(when, tile) for when, tile in classes if tile != many], (0, many)])
