"""A contraction's nest as matrices: its loops flattened into a batch, rows, columns and a depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from engine.codegen.phases import fetches, in_store_order, slowest_first, spread
from engine.ir.index import Index, Size, Var, stride
from engine.ir.scalar import Scalar, all_of, where
from engine.passes.address import Fetch, Placement
from engine.passes.loops import without_loaded
from engine.passes.nest import Nest, trips
from engine.passes.product import product_of


@dataclass(frozen=True)
class Operand:
    """A factor, whose `side` is the rows or the columns."""

    value: Scalar
    batch: Sequence[Var]
    side: Sequence[Var]
    depth: Sequence[Var]
    runs_along_side: bool
    """Whether neighbours in memory are neighbours along the side, rather than along the depth."""

    def at(self, batch: Index, side: Index, k: Index) -> Scalar:
        """One element, or zero past the end of the side or of the depth."""
        inside = [side < trips(self.side), k < trips(self.depth)]
        values = spread(self.batch, batch) | spread(self.side, side) | spread(self.depth, k)
        value = Placement(values, inside)(self.value)
        return value if isinstance(self.value, Fetch) else where(all_of(inside), value, 0)

    @cached_property
    def is_constant(self) -> bool:
        return all(fetch.memory.constant for fetch in fetches(self.value))


def operand(value: Scalar, batch: Sequence[Var], side: Sequence[Var], depth: Sequence[Var]) -> Operand:
    offsets = [without_loaded(fetch.offset) for fetch in fetches(value)]

    def is_unit(loops: Sequence[Var]) -> bool:
        return any(stride(offset, var) == 1 for offset in offsets for var in loops[-1:])

    return Operand(value, batch, side, depth, is_unit(side) and not is_unit(depth))


class Matrices:
    def __init__(self, nest: Nest) -> None:
        product = product_of(nest)
        self.nest = nest
        self.reduction = product.reduction
        self.batch, self.rows, self.columns = (
            in_store_order(nest, loops) for loops in (product.batch, product.rows, product.columns)
        )
        self.depth = slowest_first(product.depth, fetches(product.left))
        self.left = operand(product.left, self.batch, self.rows, self.depth)
        self.right = operand(product.right, self.batch, self.columns, self.depth)

    @property
    def shape(self) -> tuple[Size, Size, Size, Size]:
        return trips(self.batch), trips(self.rows), trips(self.columns), trips(self.depth)
