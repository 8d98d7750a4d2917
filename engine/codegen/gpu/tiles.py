"""The portable contraction: tiles of both operands are staged in local memory, and each thread has a block of sums.

The next tiles are loaded into registers while the last are multiplied. It serves every type and every reduction.
"""

from collections.abc import Callable
from dataclasses import dataclass

from engine.codegen.gpu.epilogue import Corner, Results
from engine.codegen.gpu.group import Group
from engine.codegen.gpu.matrices import Matrices, Operand
from engine.codegen.gpu.tile_schedules import Tile
from engine.codegen.lanes import Register, lane
from engine.codegen.phases import accumulate, neutral
from engine.codegen.routine import Routine
from engine.ir.index import Index, ceil_div
from engine.ir.scalar import Scalar
from engine.passes.address import Memory, Placement
from engine.plan import Target

_WIDTH = 4


@dataclass(frozen=True, eq=False)
class _Staging:
    """One operand's way into local memory, where it lies as [depth, side]."""

    group: Group
    read: Callable[[Index, Index], Scalar]
    operand: Operand
    side: int
    depth: int
    start: int

    @property
    def pitch(self) -> int:
        return self.side + _WIDTH

    @property
    def end(self) -> int:
        return self.start + self.depth * self.pitch * self.operand.value.dtype.itemsize

    def memory(self) -> Memory:
        return self.group.local("tile", self.operand.value.dtype, self.depth * self.pitch, self.start)

    def places(self) -> list[tuple[Index, Index]]:
        """Where this thread's vectors are, on the side and in the depth."""
        vectors, group = self.side * self.depth // _WIDTH, self.group
        positions = [(n + group.thread) % vectors * _WIDTH + lane(_WIDTH) for n in range(0, vectors, group.size)]
        if self.operand.runs_along_side:
            return [(position % self.side, position // self.side) for position in positions]
        return [(position // self.depth, position % self.depth) for position in positions]

    def load(self, step: Index) -> list[Scalar]:
        return [self.read(side, step * self.depth + k) for side, k in self.places()]

    def store(self, values: list[Register]) -> None:
        memory = self.memory()
        with self.group.when(self.group.thread < self.side * self.depth // _WIDTH):
            for (side, k), value in zip(self.places(), values):
                self.group.store(memory.at(k * self.pitch + side), self.group.current(value))


class TiledContraction:
    def __init__(self, matrices: Matrices, right: Operand, tile: Tile, target: Target) -> None:
        """`right` is the right operand, or a packed copy of it."""
        self._matrices = matrices
        self._tile = tile
        count, height, length, depth = matrices.shape
        down, across = ceil_div(height, tile.rows), ceil_div(length, tile.columns)
        self._steps = ceil_div(depth, tile.depth)
        self._group = group = Group(target, tile.threads, count * down * across)
        batch, y, x = group.digits(group.number, batch=count, y=down, x=across)
        self._corner = Corner(batch, y * tile.rows, x * tile.columns)
        self._slice, self._y, self._x = group.digits(
            group.thread, slice=tile.slices, row=tile.rows // tile.block, column=tile.columns // tile.block
        )

        def staging(operand: Operand, first: Index, side: int, start: int) -> _Staging:
            return _Staging(group, lambda at, k: operand.at(batch, first + at, k), operand, side, tile.depth, start)

        self._left = staging(matrices.left, self._corner.top, tile.rows, 0)
        self._right = staging(right, self._corner.left, tile.columns, self._left.end)

    def write(self) -> Routine:
        group, tile, zero = self._group, self._tile, neutral(self._matrices.reduction)
        totals = [[group.register("total", zero, _WIDTH) for _ in self._columns()] for _ in range(tile.block)]
        ahead = {x: [group.register("ahead", value, _WIDTH) for value in x.load(0)] for x in (self._left, self._right)}
        with group.loop("step", self._steps) as step:
            for staging, registers in ahead.items():
                staging.store(registers)
            group.barrier()
            with group.when(step + 1 < self._steps):
                following = group.variable("following", self._steps, step + 1)
                for staging, registers in ahead.items():
                    for register, value in zip(registers, staging.load(following)):
                        group.assign(register, value)
            self._multiply(step, totals)
            group.barrier()
        results = Results(group, self._matrices, tile.slices, tile.rows, tile.columns)
        for row, registers in zip([start + offset for start in self._rows() for offset in range(_WIDTH)], totals):
            for column, total in zip(self._columns(), registers):
                group.store(results.at(self._slice, row, column + lane(_WIDTH)), total)
        results.store(self._corner)
        return group.routine("contraction")

    def _rows(self) -> list[Index]:
        return self._spaced(self._y, self._tile.rows)

    def _columns(self) -> list[Index]:
        return self._spaced(self._x, self._tile.columns)

    def _spaced(self, place: Index, side: int) -> list[Index]:
        """A thread's vectors lie apart, so that neighbouring threads read neighbouring vectors."""
        return [start + place * _WIDTH for start in range(0, side, side * _WIDTH // self._tile.block)]

    def _multiply(self, step: Index, totals: list[list[Register]]) -> None:
        group, tile, matrices = self._group, self._tile, self._matrices
        reduction, dtype = matrices.reduction, matrices.left.value.dtype
        lefts, rights = self._left.memory(), self._right.memory()
        with group.unrolled("k", tile.depth // tile.slices) as turn:
            k = turn * tile.slices + self._slice
            counts = [] if reduction.op == "dot" else [step * tile.depth + k < matrices.shape[3]]
            vectors = [group.value(lefts.at(k * self._left.pitch + row + lane(_WIDTH))) for row in self._rows()]
            elements = [group.component(vector, dtype, position) for vector in vectors for position in range(_WIDTH)]
            for left, registers in zip(elements, totals):
                for column, total in zip(self._columns(), registers):
                    right = rights.at(k * self._right.pitch + column + lane(_WIDTH))
                    place = Placement().replace(matrices.left.value, left).replace(matrices.right.value, right)
                    accumulate(group, reduction, total, [place(x) for x in reduction.arguments], counts)
