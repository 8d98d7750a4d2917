"""Contractions with `wgmma`, whose products run while the threads fetch later steps."""

from engine.codegen.gpu import wide_primitives as wide
from engine.codegen.gpu.cores import CoreContraction
from engine.codegen.gpu.formats import BRAIN, LINE_BYTES, Format
from engine.codegen.gpu.warps import PARTS, ROWS, Left, Sums, right_remainders
from engine.ir.index import Index

_ROWS = 4 * ROWS


class WideContraction(CoreContraction):
    """A 16-bit left operand is read where it lies. A float32 one passes through registers, to be rounded or split."""

    _target: Sums
    _operands: list[str]

    def _begin(self, step: Index) -> None:
        group, format = self._group, self._format
        lefts = self._lefts(step) + self._slice * self._left.tile_bytes
        self._target = Sums(group, format, "fresh", 1, self._sums.wide, zeroed=False) if format.is_split else self._sums
        remainders: list[str] = []
        if format.name == "tf32":
            left = Left(group, format, 1).load(lefts + self._top * LINE_BYTES)
            self._operands = [left.words(0, part) for part in range(PARTS)]
            remainders = [left.remainders(0, part) for part in range(PARTS) if format.is_split]
            for words in self._operands + remainders:
                group.run(wide.HOLD(group, words))
        else:
            self._operands = [group.address(lefts + self._top // _ROWS * _ROWS * LINE_BYTES)] * PARTS
        group.run(wide.settle(format, self._target.count)(group, self._target.name))
        if format.is_split:
            self._issue(BRAIN, remainders, self._remainders(step), afresh=True)
        else:
            self._issue(format, self._operands, self._rights(step))

    def _multiply(self, step: Index) -> None:
        if self._format.is_split:
            self._issue(self._format, self._operands, self._rights(step))
        self._group.run(wide.COMMIT(self._group))

    def _issue(self, format: Format, lefts: list[str], rights: Index, *, afresh: bool = False) -> None:
        group = self._group
        product = wide.wgmma(format, 2 * self._target.count, from_registers=self._format.name == "tf32")
        tile = group.address(rights + self._slice * self._right.tile_bytes + self._first * LINE_BYTES)
        group.run(wide.BEGIN(group))
        for part, left in enumerate(lefts):
            group.run(product(group, self._target.name, left, tile, part, int(part > 0 or not afresh), self._exchange))

    def _remainders(self, step: Index) -> Index:
        """The right operand's remainders follow the stages, with room for this step's and the next's."""
        return self._tile.stages * (self._left.nbytes + self._right.nbytes) + step % 2 * self._right.nbytes

    def _await(self, step: Index, pending: int) -> None:
        group = self._group
        super()._await(step, pending)
        if self._format.is_split:
            with group.when(step < self._steps):
                self._split_right(step)
        group.run(wide.PUBLISH(group))

    def _split_right(self, step: Index) -> None:
        """Each thread takes the chunks that it fetched, so it need not wait for the others."""
        group = self._group
        with self._right.pieces() as (_, _, place):
            whole = group.let("uint4", "whole", f"*(local uint4*)({group.address(self._rights(step) + 4 * place)})")
            home = group.address(self._remainders(step) + 4 * place)
            group.line(f"*(local uint4*)({home}) = {right_remainders(group, whole)};")

    def _end(self) -> None:
        group = self._group
        group.run(wide.await_products(0)(group))
        group.run(wide.settle(self._format, self._target.count)(group, self._target.name))
        if self._format.is_split:
            with group.unrolled("e", self._sums.count) as e:
                group.line(f"{self._sums.element(0, 0, 0, e)} += {self._target.element(0, 0, 0, e)};")
