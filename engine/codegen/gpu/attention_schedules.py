"""Schedules for attention on a GPU. Any that fits in local memory is correct."""

import math
from dataclasses import dataclass

from engine.codegen.gpu.epilogue import results_bytes
from engine.codegen.gpu.features import EMULATED
from engine.codegen.gpu.formats import LINE_BYTES, Format
from engine.codegen.gpu.size_classes import Classes
from engine.ir.guards import estimate
from engine.passes.attention import Attention
from engine.passes.nest import trips
from engine.plan import Target

_WIDEST = 128


@dataclass(frozen=True)
class AttentionTile:
    rows: int
    keys: int
    columns: int
    depth: int

    def staged_bytes(self, format: Format) -> int:
        lines = math.ceil(self.depth / format.line)
        return (lines * (self.rows + self.keys) + self.keys // format.line * self.columns) * LINE_BYTES


def attention_schedules(view: Attention, format: Format, target: Target) -> Classes[AttentionTile]:
    length, depth = estimate(trips(view.columns)), estimate(trips(view.product.axes)) if view.product else 0
    columns = 8 * math.ceil(length / math.ceil(length / _WIDEST) / 8)
    shapes = [(128, 64, columns), (64, 64, columns), (64, format.line, columns), (16, format.line, min(columns, 32))]
    tiles = [AttentionTile(*shape, depth) for shape in shapes]
    room = target.local_bytes - 72 * 128 * (EMULATED in target.features)
    fitting = [x for x in tiles if max(x.staged_bytes(format), results_bytes(1, x.rows, x.columns, 4)) <= room]
    fitting = [x for x in fitting if 2 * x.rows <= target.max_group_size]
    small = next(tile for tile in fitting if tile.rows <= 64)
    is_long = trips(view.rows) - 1024
    if fitting[0] is small or (is_long >= 0) is False:
        return [(0, small)]
    return [(0, fitting[0])] if (is_long >= 0) is True else [(is_long, fitting[0]), (0, small)]
