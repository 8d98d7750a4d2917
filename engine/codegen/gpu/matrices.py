"""A contraction's nest as matrices: its loops flattened into a batch, rows, columns and a depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from engine.codegen.lanes import at_lane, lane_in, pattern
from engine.codegen.phases import fetches, in_store_order, slowest_first, spread
from engine.ir.index import Index, Size, Truth, Var, leaves, stride
from engine.ir.scalar import Scalar, all_of, where
from engine.passes.address import Fetch, Placement
from engine.passes.attention import Attention
from engine.passes.loops import without_loaded
from engine.passes.nest import Nest, trips
from engine.passes.product import Product, product_of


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
        inside = [_is_inside(side, trips(self.side)), _is_inside(k, trips(self.depth))]
        values = spread(self.batch, batch) | spread(self.side, side) | spread(self.depth, k)
        value = Placement(values, inside)(self.value)
        return value if isinstance(self.value, Fetch) else where(all_of(inside), value, 0)

    @cached_property
    def is_constant(self) -> bool:
        return all(fetch.memory.constant for fetch in fetches(self.value))


def _is_inside(position: Index, size: Size) -> Truth:
    """A vector starts at a multiple of its width. If that divides `size`, its first lane speaks for all."""
    lanes = lane_in(leaves(position))
    return (at_lane(position, 0) if lanes and size % lanes.extent == 0 else position) < size


def is_one_access(fetch: Fetch, width: int) -> bool:
    """Whether all lanes are read together, from one aligned address."""
    if any(lane_in(guard.slack.leaves) for guard in fetch.guards):
        return False
    is_contiguous = width == 1 or pattern(fetch.offset, width) == tuple(range(width))
    return is_contiguous and at_lane(fetch.offset, 0) % width == 0


def operand(value: Scalar, batch: Sequence[Var], side: Sequence[Var], depth: Sequence[Var]) -> Operand:
    offsets = [without_loaded(fetch.offset) for fetch in fetches(value)]

    def is_unit(loops: Sequence[Var]) -> bool:
        return any(stride(offset, var) == 1 for offset in offsets for var in loops[-1:])

    return Operand(value, batch, side, depth, is_unit(side) and not is_unit(depth))


class Output:
    """A nest whose one result, `reduction`, is at (batch, rows, columns)."""

    def __init__(self, nest: Nest, view: Product | Attention) -> None:
        self.nest = nest
        self.reduction = view.reduction
        self.batch, self.rows, self.columns = (in_store_order(nest, x) for x in (view.batch, view.rows, view.columns))


class Matrices(Output):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest, product := product_of(nest))
        self.depth = slowest_first(product.depth, fetches(product.left))
        self.left = operand(product.left, self.batch, self.rows, self.depth)
        self.right = operand(product.right, self.batch, self.columns, self.depth)

    @property
    def shape(self) -> tuple[Size, Size, Size, Size]:
        return trips(self.batch), trips(self.rows), trips(self.columns), trips(self.depth)

    @property
    def problem(self) -> str:
        """A name that equal nests share, under which the tuner keeps its choice."""
        orders = [part.order for store in self.nest.stores for part in (store.target, store.value)]
        return sha256(repr(orders).encode()).hexdigest()[:8]
