"""Schedules for contractions on tensor cores. Any that `core_tiles` lists is correct."""

import math
from dataclasses import dataclass, replace

from engine.codegen.gpu.epilogue import results_bytes
from engine.codegen.gpu.features import EMULATED, WARP, WIDE_MATRICES
from engine.codegen.gpu.formats import LINE_BYTES, Format
from engine.codegen.gpu.matrices import Matrices
from engine.codegen.gpu.size_classes import Sample
from engine.plan import Target


@dataclass(frozen=True)
class CoreTile:
    rows: int
    columns: int
    down: int
    across: int
    slices: int
    """The warps along the rows, the columns and the depth."""
    stages: int
    is_wide: bool = False
    """Whether it uses `wgmma`."""

    @property
    def threads(self) -> int:
        return self.down * self.across * self.slices * WARP

    @property
    def sums(self) -> int:
        """Of one thread."""
        return self.rows * self.columns * self.slices // self.threads

    def staged_bytes(self, format: Format) -> int:
        remainders = 2 * self.columns * (self.is_wide and format.is_split)
        return (self.stages * (self.rows + self.columns) + remainders) * self.slices * LINE_BYTES

    def local_bytes(self, format: Format) -> int:
        return max(self.staged_bytes(format), results_bytes(self.slices, self.rows, self.columns, 4))


def _wide(rows: int, columns: int, stages: int, slices: int = 1) -> CoreTile:
    return CoreTile(rows, columns, rows // 16, 1, slices, stages, is_wide=True)


CORE_TILES = (
    CoreTile(16, 16, 1, 1, 4, 4),
    CoreTile(16, 16, 1, 1, 8, 4),
    CoreTile(16, 32, 1, 1, 8, 3),
    CoreTile(32, 32, 2, 1, 4, 3),
    CoreTile(32, 32, 2, 2, 1, 4),
    CoreTile(64, 32, 2, 1, 4, 3),
    CoreTile(64, 64, 2, 2, 1, 3),
    CoreTile(128, 64, 4, 1, 1, 3),
    _wide(64, 32, 5),
    _wide(64, 32, 4, slices=2),
    _wide(64, 32, 3, slices=4),
    _wide(64, 64, 3),
    _wide(64, 64, 5),
    _wide(64, 64, 4, slices=2),
    _wide(64, 128, 3),
    _wide(64, 128, 4),
    _wide(128, 64, 4),
    _wide(128, 96, 3),
    _wide(128, 128, 3),
    _wide(192, 128, 4),
)


@dataclass(frozen=True)
class _Costs:
    """In nanoseconds, fitted to the layers of a few models on an H200. Only their proportions matter."""

    start: float
    step: float
    memory: float
    """The wait for a fetch, which the stages in flight share."""
    each_sum: float
    """The wait for `wgmma`, for each of a thread's sums."""
    product: float
    wide_product: float
    """One line's worth, for one result."""
    line: float
    result: float


_SPLIT_COSTS = _Costs(0, 285, 170, 3.3, 0.072, 0.037, 1.26, 0.12)
_PLAIN_COSTS = _Costs(300, 0, 490, 0, 0.021, 0.008, 1.05, 0.075)
_LAUNCH = 4000


def core_tiles(matrices: Matrices, format: Format, target: Target) -> list[CoreTile]:
    depth = matrices.shape[3]

    def shortened(tile: CoreTile) -> CoreTile:
        """A short depth is fetched at once."""
        if not isinstance(depth, int):
            return tile
        return replace(tile, stages=min(tile.stages, max(1, -(-depth // (format.line * tile.slices)))))

    def fits(tile: CoreTile) -> bool:
        exchange = 32 * tile.threads * (EMULATED in target.features)
        if tile.threads > target.max_group_size or tile.local_bytes(format) + exchange > target.local_bytes:
            return False
        return not tile.is_wide or WIDE_MATRICES in target.features

    return [tile for tile in map(shortened, CORE_TILES) if fits(tile)]


def core_time(format: Format, target: Target, tile: CoreTile, shape: Sample) -> float:
    """A step takes the longer of its own delays and the work of all the groups that share its core, or a bit more."""
    costs = _SPLIT_COSTS if format.is_split else _PLAIN_COSTS
    count, height, length, depth = shape
    each = math.ceil(count * math.ceil(height / tile.rows) * math.ceil(length / tile.columns) / target.cores)
    waves = math.ceil(each / _resident(tile, format, target))
    steps, area = math.ceil(depth / (format.line * tile.slices)), tile.rows * tile.columns * tile.slices
    work = area * (costs.wide_product if tile.is_wide else costs.product)
    work += (tile.rows + tile.columns) * tile.slices * costs.line
    delay = costs.step + tile.sums * tile.is_wide * costs.each_sum
    delay += costs.memory / (tile.stages - 1) if steps > tile.stages else 0
    ends = costs.start + area * costs.result * math.sqrt(each / waves)
    return _LAUNCH + waves * (ends + steps * math.hypot(delay, work * each / waves))


def _resident(tile: CoreTile, format: Format, target: Target) -> int:
    """About how many groups a core holds at once."""
    if tile.is_wide:
        registers = 2 * tile.sums + 64 if format.is_split else tile.sums + 40
    else:
        registers = tile.sums + (80 if format.is_split else 56)
    by_memory = target.local_bytes // (tile.local_bytes(format) + 1024)
    return max(1, min(by_memory, 2048 // tile.threads, 65536 // (registers * tile.threads)))
