"""Schedules for contractions on tensor cores. Any that `core_tiles` lists is correct."""

import math
from dataclasses import dataclass, replace

from engine.codegen.gpu.epilogue import results_bytes
from engine.codegen.gpu.features import EMULATED, WARP, WIDE_MATRICES
from engine.codegen.gpu.formats import LINE_BYTES, Format
from engine.codegen.gpu.matrices import Matrices
from engine.ir.guards import estimate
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

    def staged_bytes(self, format: Format) -> int:
        remainders = 2 * self.columns * (self.is_wide and format.is_split)
        return (self.stages * (self.rows + self.columns) + remainders) * self.slices * LINE_BYTES

    def local_bytes(self, format: Format) -> int:
        return max(self.staged_bytes(format), results_bytes(self.slices, self.rows, self.columns, 4))


def _wide(rows: int, columns: int, stages: int, slices: int = 1) -> CoreTile:
    return CoreTile(rows, columns, rows // 16, 1, slices, stages, is_wide=True)


CORE_TILES = (
    CoreTile(16, 8, 1, 1, 8, 4),
    CoreTile(16, 16, 1, 1, 8, 4),
    CoreTile(16, 32, 1, 1, 8, 3),
    CoreTile(32, 16, 1, 1, 8, 4),
    CoreTile(16, 16, 1, 1, 4, 4),
    CoreTile(32, 16, 2, 1, 4, 4),
    CoreTile(32, 32, 2, 1, 4, 3),
    CoreTile(32, 32, 2, 2, 2, 4),
    CoreTile(32, 32, 2, 2, 1, 4),
    CoreTile(64, 32, 2, 1, 4, 3),
    CoreTile(64, 32, 4, 1, 2, 4),
    CoreTile(64, 64, 2, 2, 2, 3),
    CoreTile(64, 64, 2, 2, 1, 3),
    CoreTile(128, 32, 4, 1, 1, 3),
    CoreTile(128, 64, 4, 1, 1, 3),
    CoreTile(128, 128, 4, 2, 1, 3),
    _wide(64, 16, 4, slices=4),
    _wide(64, 32, 4, slices=2),
    _wide(64, 64, 4, slices=2),
    _wide(64, 64, 3),
    _wide(64, 128, 3),
    _wide(128, 64, 3),
    _wide(128, 96, 3),
    _wide(128, 128, 3),
    _wide(128, 128, 5),
    _wide(192, 128, 4),
    _wide(256, 128, 4),
    _wide(128, 256, 4),
)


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
        has_registers = not format.is_split or tile.rows * tile.columns <= 192 * 128
        return not tile.is_wide or (WIDE_MATRICES in target.features and has_registers)

    return [tile for tile in map(shortened, CORE_TILES) if fits(tile)]


def core_cycles(matrices: Matrices, format: Format, target: Target, tile: CoreTile, typical: int) -> float:
    count, height, length, depth = (max(1, estimate(size, typical)) for size in matrices.shape)
    groups = count * math.ceil(height / tile.rows) * math.ceil(length / tile.columns)
    steps, each = math.ceil(depth / (format.line * tile.slices)), math.ceil(groups / target.cores)
    products = tile.rows * tile.columns * tile.slices * (1 + format.is_split) / (24 if tile.is_wide else 14)
    loads = (tile.rows + tile.columns) * tile.slices * LINE_BYTES / 32
    return 4000 + steps * (200 + each * (max(products, loads) + 0.3 * min(products, loads)))
