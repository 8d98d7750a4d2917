"""The expression that turns a product of a query and a key into a score.

It runs for every pair, so its parts that depend on the key alone, such as a padding mask, are computed once for a
block of keys and kept in local memory.
"""

import math

from engine.codegen.gpu.attention_schedules import KEY_TERMS
from engine.codegen.gpu.divisions import Reciprocals
from engine.codegen.gpu.group import Group
from engine.codegen.gpu.matrices import Output
from engine.codegen.phases import fetches, spread
from engine.dtypes import FLOAT32
from engine.ir.index import Index, Var
from engine.ir.scalar import Scalar, const, walk, where
from engine.passes.address import Memory, Placement
from engine.passes.attention import Attention
from engine.passes.nest import trips

HIDDEN = const(-math.inf, FLOAT32)


class Scores:
    def __init__(self, group: Group, view: Attention, output: Output, batch: Index, block: int, start: int) -> None:
        """A block has `block` keys. Their terms lie in local memory from byte `start` up to `end`."""
        self._group, self._view, self._output = group, view, output
        self._batch = spread(output.batch, batch)
        self._block = block
        self._score = Reciprocals(view.product)(view.score)
        terms = list(dict.fromkeys(self._key_terms(self._score, set())))[:KEY_TERMS]
        self._starts = {term: start + 8 * block * position for position, term in enumerate(terms)}
        self.end = start + 8 * block * len(terms)
        group.reserve(self.end)

    def _key_terms(self, node: Scalar, seen: set[Scalar]) -> list[Scalar]:
        view = self._view
        if node in seen or node is view.product or node.leaves.isdisjoint(view.keys):
            return []
        seen.add(node)
        if node.leaves.isdisjoint(view.rows) and all(inner is not view.product for inner in walk(node)):
            return [node] if fetches(node) else []
        return [term for operand in node.operands for term in self._key_terms(operand, seen)]

    def _home(self, term: Scalar) -> Memory:
        return self._group.local("terms", term.dtype, self._block, self._starts[term])

    def _key(self, block: Index, position: Index) -> dict[Var, Index]:
        keys = self._view.keys
        return spread(keys, self._group.clamped("key", block * self._block + position, trips(keys)))

    def prepare(self, block: Index) -> None:
        group = self._group
        if self._starts:
            with group.loop("position", self._block, group.thread, group.size) as position:
                place = Placement(self._batch | self._key(block, position))
                for term in self._starts:
                    group.store(self._home(term).at(position), place(term))

    def at(self, row: Index, block: Index, position: Index, product: Scalar) -> Scalar:
        """The score of a row and one of a block's keys, once a barrier has followed `prepare`."""
        place = Placement(self._batch | spread(self._output.rows, row) | self._key(block, position))
        for term in self._starts:
            place.replace(term, self._home(term).at(position))
        if self._view.product:
            place.replace(self._view.product, product)
        return where(block * self._block + position < trips(self._view.keys), place(self._score), HIDDEN)
