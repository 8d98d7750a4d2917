"""A nest seen as a matrix product: a reduction in which each of two operands is reused across the other's axes."""

from collections.abc import Set
from dataclasses import dataclass, replace

from engine.ir.guards import estimate
from engine.ir.index import Var
from engine.ir.scalar import Apply, Reduction, Scalar, loads, variables
from engine.ir.tensor import Computed, Contract, Tensor
from engine.passes.loops import split_loops
from engine.passes.nest import Nest, Store, trips

_MIN_COLUMNS = 8
_MIN_FILTERS = 3
"""A convolution's only other choice of columns is its pixels, which have to be gathered."""
_FEW_ROWS = 4


@dataclass(frozen=True)
class Product:
    """`reduction` is a function of `left`, at (batch, rows, depth), and `right`, at (batch, depth, columns)."""

    reduction: Reduction
    left: Scalar
    right: Scalar
    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]

    @property
    def depth(self) -> tuple[Var, ...]:
        return self.reduction.axes


def _operands(reduction: Reduction) -> tuple[Scalar, ...]:
    """A product's factors; or, as in a distance, the two values that the term is a function of."""
    if reduction.op == "dot":
        return reduction.arguments
    (term,) = reduction.arguments
    while isinstance(term, Apply) and len(varying := {x: None for x in term.arguments if x.leaves}) == 1:
        (term,) = varying
    return term.arguments if isinstance(term, Apply) else ()


def _views(nest: Nest) -> list[Product]:
    if len(nest.reductions) != 1 or nest.reductions[0].attends or any(nest.inner(store) for store in nest.stores):
        return []
    (reduction,) = nest.reductions
    operands = _operands(reduction)
    if len(operands) != 2 or any(x.leaves.isdisjoint(reduction.axes) for x in operands):
        return []
    views = []
    for left, right in (operands, operands[::-1]):
        columns = tuple(var for var in nest.outer if var in right.leaves and var not in left.leaves)
        rows = tuple(var for var in nest.outer if var not in right.leaves)
        batch = tuple(var for var in nest.outer if var not in rows + columns)
        views.append(Product(reduction, left, right, batch, rows, columns))
    return views


def product_of(nest: Nest) -> Product:
    """The view that `choose_columns` chose."""
    return next(view for view in _views(nest) if view.columns == nest.columns)


def choose_columns(nest: Nest, constants: Set[Tensor]) -> Nest:
    """Marks a nest for tiling where that pays. Columns go to the weights if there are any, which pack for free."""

    def is_constant(view: Product) -> bool:
        return all(load.tensor in constants for load in loads(view.right))

    def preference(view: Product) -> tuple[bool, bool]:
        last = [index for index in nest.stores[0].target.indices if index != 0][-1]
        return is_constant(view), not set(variables(last)).isdisjoint(view.columns)

    def pays(view: Product) -> bool:
        """An operand that lies along the depth would have to be turned at each run, and a few rows don't repay that."""
        lies_along = any(set(variables(load.index[-1])) <= set(view.depth) for load in loads(view.right) if load.index)
        has_rows = estimate(trips(view.rows)) > (_FEW_ROWS if lies_along else 1)
        least = _MIN_FILTERS if is_constant(view) and len(view.depth) > 1 else _MIN_COLUMNS
        return estimate(trips(view.columns)) >= least and (has_rows or is_constant(view))

    views = list(filter(pays, _views(nest)))
    return replace(nest, columns=max(views, key=preference).columns) if views else nest


def is_tiled(tensor: Tensor, constants: Set[Tensor]) -> bool:
    if not isinstance(tensor, Contract):
        return False
    attends = isinstance(tensor.body, Reduction) and tensor.body.attends
    return attends or bool(choose_columns(split_loops(nest_of(tensor)), constants).columns)


def nest_of(tensor: Computed) -> Nest:
    return Nest(tuple(variables(*tensor.axes)), (Store(tensor[tensor.axes], tensor.body),))
