"""Copies a contraction's operand into the order in which a skeleton reads it."""

from collections.abc import Sequence

from engine.ir.index import Var, ceil_div, flatten, product, unflatten, variable
from engine.ir.rewrite import binding
from engine.ir.scalar import Scalar, variables
from engine.passes.address import Fetch, Memory, Placement
from engine.passes.loops import merge_loops
from engine.passes.nest import Nest, Store, trips


def in_panels(
    fetch: Fetch, name: str, batch: Sequence[Var], depth: Sequence[Var], columns: Sequence[Var], width: int
) -> tuple[Scalar, Nest]:
    """Lays `fetch` out as [batch, panel, depth, column of the panel], with zeros past the last column.

    Returns the load that takes its place, and the nest that writes the copy.
    """
    before, after = ([var for var in loops if var in fetch.leaves] for loops in (batch, depth))
    extents = [var.extent for var in columns]
    panels = ceil_div(trips(columns), width)
    shape = [*[var.extent for var in before], panels, *[var.extent for var in after], width]
    packed = Memory(name, fetch.memory.dtype, product(shape), fetch.memory.constant)

    panel, place = variable("panel", panels), variable("place", width)
    wanted = panel * width + place
    source = Placement(binding(columns, unflatten(wanted, extents)), [wanted < trips(columns)])(fetch)
    target = packed.at(flatten([*before, panel, *after, place], shape))
    copy = merge_loops(Nest(tuple(variables(target)), (Store(target, source),)), Placement)

    column = flatten(columns, extents)
    return packed.at(flatten([*before, column // width, *after, column % width], shape)), copy
