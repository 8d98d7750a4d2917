"""Schedules for maps and reductions on a GPU: which loops threads and lanes run over. Any of them is correct."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine.codegen.gpu.size_classes import Classes, reachable
from engine.codegen.lanes import floor_power_of_two, lane, lane_in, pattern
from engine.codegen.phases import fetches, slowest_first, spread
from engine.ir.guards import estimate
from engine.ir.index import Size, Var, ceil_div, leaves, maximum, stride, substitute
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch, Placement
from engine.passes.loops import without_loaded
from engine.passes.nest import Nest, cost, outside_reductions, trips
from engine.plan import Target

_THREADS = 256
_LARGEST_TEAM = 1024
_THREADS_A_CORE = 1024
_VECTOR_BYTES = 16
_KEPT_STEPS = 8
_UNROLLED_TAPS = 25
_SHORT_RUN = 8
_FEW_CHANNELS = 4
_LONG_MAP = 1 << 20
_LIGHT = 64


@dataclass(frozen=True)
class Walk:
    """Loops flattened into one, and cut into vectors."""

    loops: tuple[Var, ...]
    width: int = 1


@dataclass(frozen=True)
class Patch:
    """A group's rectangle of the last two loops. Neighbouring threads take `run` rows of one vector."""

    rows: int
    run: int
    vectors: int
    repeats: int

    def groups(self, walk: Walk) -> tuple[Size, Size]:
        *_, down, across = walk.loops
        return ceil_div(across.extent, walk.width * self.vectors * self.repeats), ceil_div(down.extent, self.rows)


@dataclass(frozen=True)
class RowSchedule:
    threads: int
    outer: Walk
    phases: tuple[Walk, ...] = ()
    along: bool = False
    team: int = 1
    repeats: int = 1
    """The rows that each team takes."""
    kept: int = 0
    """A phase of up to this many steps is written out."""
    longest: int | None = None
    """A bound that the size class puts on the length of every phase."""
    patch: Patch | None = None
    channels: tuple[Var, ...] = ()
    """Short loops, apart from `outer`, that each thread runs through itself."""

    def walk(self, axes: Sequence[Var]) -> Walk:
        return next(walk for walk in self.phases if set(walk.loops) == set(axes))

    def steps(self, walk: Walk) -> int | None:
        """How many steps a team takes, if they are written out."""
        length = trips(walk.loops)
        if (bound := length if isinstance(length, int) else self.longest) is None:
            return None
        steps = -(-bound // (walk.width * self.team))
        return steps if steps <= self.kept else None


def row_schedules(nest: Nest, target: Target) -> Classes[RowSchedule]:
    threads = min(_THREADS, floor_power_of_two(target.max_group_size))
    if not nest.phases:
        return [(0, _map(nest, threads))]
    anchor = max(_accesses(nest, max(nest.phases, key=lambda axes: estimate(trips(axes)))), key=_bytes, default=None)
    if anchor and nest.outer and _run(anchor, nest.phases) < min(_SHORT_RUN, 2 * _run(anchor, [nest.outer]) + 2):
        return _across(nest, anchor, threads, target)
    return _along(nest, threads, target)


def _map(nest: Nest, threads: int) -> RowSchedule:
    accesses = _accesses(nest, ())
    store = max(fetches(*[store.target for store in nest.stores])[::-1], key=_bytes, default=None)
    outer = _vectorised(nest.outer, store, accesses)
    load = max([fetch for fetch in accesses if fetch is not store], key=_bytes, default=None)
    if store and load and outer.loops and 4 * _bytes(load) >= _bytes(store):
        if threads == _THREADS and (loops := _transposed(outer.loops, load)):
            width = min(4, _vectorised(loops[-1:], store, accesses).width)
            return RowSchedule(threads, Walk(loops, width), patch=Patch(32, 8, 8, 2 if width > 1 else 4))
        short = [var for var in outer.loops[:-1] if isinstance(var.extent, int) and var.extent <= _FEW_CHANNELS]
        if channels := tuple(var for var in short if _step(load, var) == 1):
            pixels = _vectorised([var for var in outer.loops if var not in channels], store, accesses)
            return RowSchedule(threads, pixels, channels=channels)
    is_long = estimate(trips(nest.outer), 1024) >= _LONG_MAP and cost(*[x.value for x in nest.stores]) <= _LIGHT
    is_narrow = outer.width * max((fetch.memory.dtype.itemsize for fetch in accesses), default=4) < _VECTOR_BYTES
    return RowSchedule(threads, outer, repeats=4 if is_long and is_narrow else 1)


def _transposed(loops: Sequence[Var], load: Fetch) -> tuple[Var, ...]:
    """If `load` runs along another loop than the last, the loops with that one next to last."""
    *others, written = loops
    for read in others:
        is_crossed = _step(load, read) == 1 and _step(load, written) > 4
        if is_crossed and min(estimate(read.extent), estimate(written.extent)) >= 16:
            return (*[var for var in others if var is not read], read, written)
    return ()


def _along(nest: Nest, threads: int, target: Target) -> Classes[RowSchedule]:
    walks = []
    for axes in nest.phases:
        accesses = _accesses(nest, axes)
        walks.append(_vectorised(axes, max(accesses, key=_bytes, default=None), accesses))
    outer = Walk(tuple(slowest_first(nest.outer, fetches(*nest.scalars))))

    def schedule(team: int, longest: int | None = None) -> RowSchedule:
        team = min(team, _largest_team(target))
        size = max(team, threads // 2)
        return RowSchedule(size, outer, tuple(walks), along=True, team=team, kept=_KEPT_STEPS, longest=longest)

    length: Size = 0
    for walk in walks:
        length = maximum(length, trips(walk.loops))
    width = max(walk.width for walk in walks)
    long_team = _LARGEST_TEAM if estimate(trips(nest.outer)) < 2 * target.cores else threads
    if isinstance(length, int):
        vectors = -(-length // width)
        team = max(_ceil_power_of_two(-(-vectors // 4)), min(8, _ceil_power_of_two(vectors)))
        if team > threads:  # twice the steps, where that still keeps the row in registers for a later phase
            team = max(threads, team // 2) if len(nest.reductions) > 1 else min(team, long_team)
        return [(0, schedule(team))]
    short, medium = 32 * width * _KEPT_STEPS // 2, threads * width * _KEPT_STEPS
    unrolled = [(short - length, schedule(32, short)), (medium - length, schedule(threads, medium))]
    return reachable([*unrolled, (0, schedule(long_team))])


def _across(nest: Nest, anchor: Fetch, threads: int, target: Target) -> Classes[RowSchedule]:
    """The fewer the rows, the larger their teams, and the shorter the run of them that a group takes."""
    everything = fetches(*nest.scalars)
    outer = _vectorised(nest.outer, max([anchor, *everything], key=_bytes), everything)
    walks = tuple(Walk(tuple(slowest_first(axes, _accesses(nest, axes)))) for axes in nest.phases)
    length = max(estimate(trips(axes), 1024) for axes in nest.phases)
    alone = RowSchedule(threads // 2, outer, walks, kept=_UNROLLED_TAPS)
    if length <= _UNROLLED_TAPS:
        return [(0, alone)]
    count, each = trips(nest.outer), outer.width * max((node.dtype.itemsize for node in nest.reductions), default=1)
    widest = min(_largest_team(target), floor_power_of_two(target.local_bytes // each))
    run = min(32, max(_SHORT_RUN, _ceil_power_of_two(estimate(count, 1) // target.cores)))
    classes: Classes[RowSchedule] = []
    for size, slots in ((widest, max(1, run // outer.width)), (threads, 32)):
        team = max(1, min(size // slots, floor_power_of_two(length // 4)))
        shared = replace(alone, threads=min(size, max(team * slots, 128)), team=team, kept=_KEPT_STEPS)
        classes.append((target.cores * _THREADS_A_CORE * outer.width // min(team, 32) * 4 - count, shared))
    return reachable([*classes, (0, alone)])


def _largest_team(target: Target) -> int:
    return min(_LARGEST_TEAM, floor_power_of_two(target.max_group_size))


def _accesses(nest: Nest, axes: Sequence[Var]) -> list[Fetch]:
    """The loads and stores that one phase makes at each of its steps."""
    roots: list[Scalar] = [x for node in nest.reductions if set(node.axes) == set(axes) for x in node.arguments]
    roots += [x for store in nest.stores if set(nest.inner(store)) == set(axes) for x in (store.value, store.target)]
    found = [node for node in outside_reductions(*roots) if isinstance(node, Fetch)]
    return [fetch for fetch in found if not (axes and fetch.leaves.isdisjoint(axes))]


def _bytes(fetch: Fetch) -> int:
    return estimate(fetch.memory.size) * fetch.memory.dtype.itemsize


def _step(fetch: Fetch, var: Var) -> int:
    return abs(estimate(stride(without_loaded(fetch.offset), var) or 0))


def _run(fetch: Fetch, groups: Sequence[Sequence[Var]]) -> int:
    """How many consecutive elements some loops take `fetch` through."""
    run = 1
    for var in sorted({var for loops in groups for var in loops}, key=lambda var: _step(fetch, var)):
        run *= estimate(var.extent) if _step(fetch, var) == run else 1
    return run


def _vectorised(loops: Sequence[Var], anchor: Fetch | None, accesses: Sequence[Fetch]) -> Walk:
    """Follows `anchor` through memory, in the widest vectors that it can move at once."""
    if anchor is None:
        return Walk(tuple(loops))
    order = tuple(slowest_first(slowest_first(loops, accesses), [anchor]))
    moving = [fetch for fetch in accesses if not fetch.leaves.isdisjoint(loops)]
    itemsize = max((x.memory.dtype.itemsize for x in moving if 8 * _bytes(x) >= _bytes(anchor)), default=4)
    for width in (8, 4, 2):
        whole = moving if width == 8 else [anchor]
        fits = width * itemsize <= _VECTOR_BYTES * (2 if width == 4 and anchor.memory.dtype.itemsize < 8 else 1)
        if order and fits and estimate(trips(order)) >= width and all(_is_whole(x, order, width) for x in whole):
            return Walk(order, width)
    return Walk(order)


def _is_whole(fetch: Fetch, loops: Sequence[Var], width: int) -> bool:
    """Whether each vector is one aligned access, or one element for all its lanes."""
    if width == 8 and trips(loops) % width != 0:
        return False
    place = Placement(spread(loops, Var("vector", ceil_div(trips(loops), width)) * width + lane(width)))
    offset = place.index(fetch.offset)
    if width == 8 and any(lane_in(leaves(place.index(guard.slack))) for guard in fetch.guards):
        return False
    if isinstance(offset, int) or not (along := lane_in(offset.leaves)):
        return width == 8
    return pattern(offset, width) == tuple(range(width)) and substitute(offset, {along: 0}) % width == 0


def _ceil_power_of_two(number: int) -> int:
    return floor_power_of_two(2 * max(1, number) - 1)
