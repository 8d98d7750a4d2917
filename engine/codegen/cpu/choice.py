"""Chooses which of a nest's loops become vector lanes, by counting the instructions that each choice would take.

Lanes run either *across* rows, so that a reduction is a plain loop over vectors, or *along* each row, so that a
reduction ends by folding its lanes.
"""

import math
from collections.abc import Collection, Sequence

from engine.codegen.cpu.vectors import Vectors, native_width
from engine.codegen.lane_indices import creeps
from engine.codegen.lanes import Lane, floor_power_of_two, is_gathered, lane_in, pattern, windows
from engine.codegen.phases import fetches
from engine.ir.guards import estimate
from engine.ir.index import Index, Var, leaves, stride
from engine.ir.scalar import Scalar, variables
from engine.passes.address import Fetch, Placement
from engine.passes.nest import Nest, cost, outside_reductions, trips
from engine.plan import Target

UNROLLED_TAPS = 32
ACCUMULATORS = 4
_FOLDING_LANES = 12
_MAX_PERIOD = 9
_CACHE_LINE = 16


def lanes_along(loops: Sequence[Var], roots: Sequence[Scalar], stores: Collection[Scalar], target: Target) -> Vectors:
    return min(_candidates(loops, _anchor(roots), target), key=lambda vectors: _effort(vectors, roots, stores))


def lanes_across(nest: Nest, target: Target) -> Vectors | None:
    """None where lanes along the rows do better."""
    phases = [(node.axes, node.arguments) for node in nest.reductions]
    phases += [(nest.inner(store), (store.value, store.target)) for store in nest.stores]
    stores = {store.target for store in nest.stores}
    free = {node for node in nest.scalars if isinstance(node, Fetch) and is_repackable(node, nest)}

    def across(vectors: Vectors) -> float:
        return sum(estimate(trips(axes)) * _effort(vectors, roots, stores, free) for axes, roots in phases)

    along = _FOLDING_LANES * len(nest.reductions) + sum(
        estimate(trips(axes))
        * _effort(lanes_along(axes, roots, stores, target) if axes else Vectors.over((), 1), roots, stores)
        for axes, roots in phases
    )
    best = min(_candidates(nest.outer, _anchor(phases[-1][1]), target), key=across, default=None)
    if best is None or (nest.phases and across(best) > along):
        return None
    if has_long_reduction(nest):
        return best.unrolled(2 * ACCUMULATORS if len(nest.reductions) == 1 else ACCUMULATORS)
    place = _typical_step(best.segments(nest.scalars)[0])
    is_regular = all(pattern(place.index(fetch.offset), best.width) for fetch in fetches(*nest.scalars))
    return best.widened() if is_regular and not nest.reductions else best


def has_long_reduction(nest: Nest) -> bool:
    return any(estimate(trips(node.axes)) > UNROLLED_TAPS for node in nest.reductions)


def is_repackable(fetch: Fetch, nest: Nest) -> bool:
    """Whether it reads weights that are used many times, which can be laid out once to suit the lanes."""
    loops = variables(fetch)
    is_whole = not fetch.children and not fetch.guards and trips(loops) == fetch.memory.size
    return fetch.memory.constant and is_whole and len(loops) > 1 and not set(nest.outer) <= set(loops)


def _anchor(roots: Sequence[Scalar]) -> Fetch | None:
    """The access to keep contiguous: a store, which comes last, or else the largest load."""
    if isinstance(roots[-1], Fetch):
        return roots[-1]
    return max(fetches(*roots), key=lambda fetch: estimate(fetch.memory.size), default=None)


def _candidates(loops: Sequence[Var], anchor: Fetch | None, target: Target) -> list[Vectors]:
    """Each loop alone, and where `anchor`'s fastest loop is too short to fill a vector, that with the next ones."""

    def over(chosen: tuple[Var, ...]) -> Vectors:
        length = trips(chosen)
        width = min(native_width(target), floor_power_of_two(length) if isinstance(length, int) else 16)
        return Vectors.over(chosen, width, math.lcm(estimate(trips(chosen[1:])), width) // width)

    found = [over((var,)) for var in loops]
    chain: tuple[Var, ...] = ()
    while anchor and isinstance(span := trips(chain), int) and span < native_width(target):
        following = [var for var in loops if stride(anchor.offset, var) == span]
        if not following:
            break
        chain = (following[0], *chain)
        if len(chain) > 1 and over(chain).unroll <= _MAX_PERIOD:
            found.append(over(chain))
    return found


def _typical_step(vectors: Vectors) -> Placement:
    return vectors.piece(Var("step", max(2, estimate(vectors.steps))) * vectors.width * vectors.unroll).placement()


def _effort(
    vectors: Vectors, roots: Sequence[Scalar], stores: Collection[Scalar], free: Collection[Scalar] = ()
) -> float:
    """About how many instructions one element of `roots` takes, apart from reductions and `free` loads."""
    vectors = vectors.segments(roots)[0]
    place = _typical_step(vectors)
    accesses = [node for node in outside_reductions(*roots) if isinstance(node, Fetch) and node not in free]
    moving = [fetch for fetch in accesses if not fetch.leaves.isdisjoint(vectors.loops)]
    length = estimate(vectors.length)
    each_vector = cost(*roots) / 2 + sum(
        _access_effort(place.index(fetch.offset), vectors.width, store=fetch in stores) for fetch in moving
    )
    return each_vector * math.ceil(length / vectors.width) / length


def _access_effort(offset: Index, width: int, *, store: bool) -> float:
    if not lane_in(leaves(offset)):
        return 1
    distances = pattern(offset, width)
    if distances == tuple(range(width)):
        return 1
    if distances and not store and 2 * len(starts := windows(distances)[1]) <= width:
        return 2 * len(starts)
    if not store and creeps(offset):
        return 3
    step = None if is_gathered(offset) else stride(offset, Lane("lane", width))
    is_far = step is not None and abs(estimate(step)) >= _CACHE_LINE
    return width * (2 + (step is None) + 2 * is_far + store)
