"""Copies a contraction's operand into the order in which a skeleton reads it."""

from collections.abc import Sequence

from engine.codegen.phases import fetches
from engine.ir.index import Size, Var, ceil_div, flatten, product, unflatten, variable
from engine.ir.rewrite import binding
from engine.ir.scalar import Scalar, variables
from engine.passes.address import Fetch, Memory, Placement
from engine.passes.loops import merge_loops
from engine.passes.nest import Nest, Store, trips


def in_panels(
    fetch: Scalar, name: str, batch: Sequence[Var], depth: Sequence[Var], columns: Sequence[Var], width: int
) -> tuple[Scalar, Nest]:
    """Lays `fetch` out as [batch, panel, depth, column of the panel], with zeros past the last column.

    Returns the load that takes its place, and the nest that writes the copy.
    """
    before, after = ([var for var in loops if var in fetch.leaves] for loops in (batch, depth))
    extents = [var.extent for var in columns]
    panels = ceil_div(trips(columns), width)
    shape = [*[var.extent for var in before], panels, *[var.extent for var in after], width]
    packed = _copy_of(fetch, name, product(shape))

    panel, place = variable("panel", panels), variable("place", width)
    wanted = panel * width + place
    source = Placement(binding(columns, unflatten(wanted, extents)), [wanted < trips(columns)])(fetch)
    target = packed.at(flatten([*before, panel, *after, place], shape))
    copy = merge_loops(Nest(tuple(variables(target)), (Store(target, source),)), Placement)

    column = flatten(columns, extents)
    return packed.at(flatten([*before, column // width, *after, column % width], shape)), copy


def in_order(fetch: Fetch, name: str, loops: Sequence[Var]) -> tuple[Scalar, Nest]:
    """Lays `fetch` out row-major over `loops`. Returns the load that takes its place, and the nest that writes it."""
    target = _copy_of(fetch, name, trips(loops)).at(flatten(loops, [var.extent for var in loops]))
    return target, merge_loops(Nest(tuple(variables(target)), (Store(target, fetch),)), Placement)


def _copy_of(value: Scalar, name: str, size: Size) -> Memory:
    dtype = value.memory.dtype if isinstance(value, Fetch) else value.dtype
    return Memory(name, dtype, size, all(fetch.memory.constant for fetch in fetches(value)))
