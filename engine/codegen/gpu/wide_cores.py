"""Contractions with `wgmma`, whose products run while the threads fetch later steps."""

from engine.codegen.gpu import wide_primitives as wide
from engine.codegen.gpu.cores import CoreContraction
from engine.codegen.gpu.formats import BRAIN, LINE_BYTES
from engine.codegen.gpu.warps import PARTS, ROWS, Left, Sums, right_remainders
from engine.ir.index import Index

_WARPS = 4


class WideContraction(CoreContraction):
    """A 16-bit left operand is read where it lies. A float32 one passes through registers, to be rounded or split."""

    _target: Sums

    def _begin(self, step: Index) -> None:
        group, format = self._group, self._format
        lefts = self._lefts(step) + self._slice * self._left.tile_bytes
        rights = self._rights(step) + self._slice * self._right.tile_bytes + self._first * LINE_BYTES
        self._target = Sums(group, format, "fresh", 1, self._sums.wide, zeroed=False) if format.is_split else self._sums
        if format.name == "tf32":
            left = Left(group, format, 1).load(lefts + self._top * LINE_BYTES)
            products = [(format, [left.words(0, part) for part in range(PARTS)], rights)]
            if format.is_split:
                rests = self._remainders(step) + rights - self._rights(step)
                products.insert(0, (BRAIN, [left.remainders(0, part) for part in range(PARTS)], rests))
            for words in (words for _, parts, _ in products for words in parts):
                group.run(wide.HOLD(group, words))
        else:
            rows = group.address(lefts + self._top // (_WARPS * ROWS) * _WARPS * ROWS * LINE_BYTES)
            products = [(format, [rows] * PARTS, rights)]
        group.run(wide.settle(self._format, self._target.count)(group, self._target.name))
        group.run(wide.BEGIN(group))
        adds = not format.is_split
        for kind, parts, start in products:
            product = wide.wgmma(kind, 2 * self._target.count, from_registers=format.name == "tf32")
            for part, words in enumerate(parts):
                arguments = (self._target.name, words, group.address(start), part, int(adds), self._exchange)
                group.run(product(group, *arguments))
                adds = True
        group.run(wide.COMMIT(group))

    def _multiply(self, step: Index) -> None:
        pass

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
