"""Contractions on tensor cores.

Several steps of the depth are on their way into local memory while one is multiplied. Warps share out the tile's rows
and columns, and where the tile is small its depth too.
"""

from engine.codegen.gpu import primitives
from engine.codegen.gpu.core_schedules import CoreTile
from engine.codegen.gpu.epilogue import Corner, Results
from engine.codegen.gpu.features import WARP
from engine.codegen.gpu.formats import LINE_BYTES, Format
from engine.codegen.gpu.group import Group
from engine.codegen.gpu.matrices import Matrices, Operand
from engine.codegen.gpu.staging import Staging
from engine.codegen.gpu.warps import COLUMNS, ROWS, Left, Sums, exchange, multiply, rights_in_rows
from engine.codegen.lanes import lane
from engine.codegen.routine import Routine
from engine.ir.index import Index, ceil_div
from engine.plan import Target


class CoreContraction:
    """With `mma.sync`."""

    def __init__(
        self, matrices: Matrices, left: Operand, right: Operand, format: Format, tile: CoreTile, target: Target
    ) -> None:
        """`left` and `right` are the operands as they are staged: bytes not yet widened, or a packed copy."""
        self._matrices, self._format, self._tile = matrices, format, tile
        count, height, length, depth = matrices.shape
        down, across = ceil_div(height, tile.rows), ceil_div(length, tile.columns)
        self._steps = ceil_div(depth, format.line * tile.slices)
        self._group = group = Group(target, tile.threads, count * down * across)
        batch, y, x = group.digits(group.number, batch=count, y=down, x=across)
        self._corner = Corner(batch, y * tile.rows, x * tile.columns)
        self._slice, x, y = group.digits(group.thread // WARP, slice=tile.slices, across=tile.across, down=tile.down)
        self._sums = Sums(group, format, "sums", tile.rows // tile.down // ROWS, tile.columns // tile.across // COLUMNS)
        self._top, self._first = y * self._sums.tall * ROWS, x * self._sums.wide * COLUMNS
        self._left = Staging(group, format, left, tile.rows, tile.slices)
        self._right = Staging(group, format, right, tile.columns, tile.slices)
        group.reserve(tile.staged_bytes(format))
        self._exchange = exchange(group, tile.staged_bytes(format))

    def write(self) -> Routine:
        group, tile = self._group, self._tile
        is_streamed = (self._steps <= tile.stages) is not True
        ahead = tile.stages - is_streamed
        with group.loop("step", ahead, pragma="unroll 1") as step:
            self._fetch(step)
        self._await(0, ahead - 1 if is_streamed else 0)
        with group.loop("step", self._steps, pragma="unroll 1") as step:
            group.barrier()
            self._begin(step)
            if is_streamed:
                self._fetch(step + ahead)
            self._multiply(step)
            self._await(step + 1, ahead - 1)
            self._end()
        group.barrier()
        results = Results(group, self._matrices, tile.slices, tile.rows, tile.columns)
        with self._sums.pairs() as (row, column, pair):
            group.store(results.at(self._slice, self._top + row, self._first + column + lane(2)), pair)
        results.store(self._corner, finite=self._format.is_split)
        return group.routine("contraction")

    def _lefts(self, step: Index) -> Index:
        return step % self._tile.stages * (self._left.nbytes + self._right.nbytes)

    def _rights(self, step: Index) -> Index:
        return self._lefts(step) + self._left.nbytes

    def _fetch(self, step: Index) -> None:
        group, corner = self._group, self._corner
        with group.when(step < self._steps):
            step = group.variable("fetched", self._steps, step)
            first = step * self._format.line * self._tile.slices
            self._left.fill(self._lefts(step), corner.batch, corner.top, first)
            self._right.fill(self._rights(step), corner.batch, corner.left, first)
        group.run(primitives.COMMIT_COPIES(group))

    def _await(self, step: Index, pending: int) -> None:
        """After this and a barrier, `step` can be multiplied."""
        self._group.run(primitives.await_copies(pending)(self._group))

    def _begin(self, step: Index) -> None:
        """Starts what runs in the background."""

    def _multiply(self, step: Index) -> None:
        lefts = self._lefts(step) + self._slice * self._left.tile_bytes + self._top * LINE_BYTES
        rights = self._rights(step) + self._slice * self._right.tile_bytes + self._first * LINE_BYTES
        left = Left(self._group, self._format, self._sums.tall).load(lefts)
        multiply(self._group, self._sums, left, rights_in_rows(self._group, rights), self._exchange)

    def _end(self) -> None:
        """Waits for what `_begin` started."""
