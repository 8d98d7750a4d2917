"""Maps and reductions on a CPU.

Lanes run either *across* rows, so that a reduction is a plain loop over vectors, or *along* each row, so that a
reduction ends by folding its lanes. Whichever takes fewer instructions is used.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import product as combinations

from engine.codegen.cpu.vectors import Piece, Vectors, candidates, effort
from engine.codegen.cpu.work import item_count, own_units
from engine.codegen.lanes import width_of
from engine.codegen.packing import in_order
from engine.codegen.phases import (
    accumulate,
    across_lanes,
    combine,
    fetches,
    neutral,
    next_reductions,
    placed,
    replaced,
    slowest_first,
)
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine, Stage
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Var, ceil_div, flatten, maximum, minimum, product, unflatten
from engine.ir.rewrite import binding
from engine.ir.scalar import Reduction, Scalar, variables, walk
from engine.passes.address import Fetch
from engine.passes.nest import Nest, Store, cost, outside_reductions, trips
from engine.plan import Target

_UNIT = 1 << 15
"""Operations that make a unit of work, enough to pay for finding its indices."""
_UNROLLED_TAPS = 32
_ACCUMULATORS = 4
_FOLDING_LANES = 12
_KEPT_ROW = 4096
_KEPT_VALUES = 4


def rows(nest: Nest, target: Target) -> list[Stage]:
    across = _lanes_across(nest, target)
    stages: list[Stage] = []
    packing: dict[Scalar, Scalar] = {}
    for fetch in nest.scalars:
        if across and isinstance(fetch, Fetch) and is_repackable(fetch, nest) and not across.reads_whole(fetch):
            loops = [var for var in variables(fetch) if var not in across.loops]
            loops += [var for var in across.loops if var in fetch.leaves]
            packing[fetch], copy = in_order(fetch, f"packed{len(stages)}", loops)
            stages += rows(copy, target)
    return [*stages, _size_classes(replace(nest, stores=tuple(replaced(nest.stores, packing))), across, target)]


def is_repackable(fetch: Fetch, nest: Nest) -> bool:
    """Whether it reads weights that are used many times, which can be laid out once to suit the lanes."""
    loops = variables(fetch)
    is_plain = not fetch.children and not fetch.guards and isinstance(size := trips(loops), int)
    is_reused = not set(nest.outer) <= set(loops)
    return fetch.memory.constant and is_plain and is_reused and len(loops) > 1 and size == fetch.memory.size


def _size_classes(nest: Nest, across: Vectors | None, target: Target) -> Stage:
    longest: Size = 0
    for axes in nest.phases:
        longest = maximum(longest, trips(axes))
    if across or isinstance(longest, int):
        return (_Rows(nest, target, across, keep=not across and estimate(longest) <= _KEPT_ROW).write(),)
    keeping = _Rows(nest, target, None, keep=True)
    short = keeping.write()
    if not keeping.kept:
        return (short,)
    return replace(short, when=_KEPT_ROW - longest), _Rows(nest, target, None, keep=False).write()


def _anchor(roots: Sequence[Scalar]) -> Fetch | None:
    """The access to keep contiguous: a store, which comes last, or else the largest load."""
    if isinstance(roots[-1], Fetch):
        return roots[-1]
    return max(fetches(*roots), key=lambda fetch: estimate(fetch.memory.size), default=None)


def _lanes_along(loops: Sequence[Var], roots: Sequence[Scalar], target: Target) -> Vectors:
    return min(candidates(loops, _anchor(roots), target), key=lambda vectors: effort(vectors, roots))


def _lanes_across(nest: Nest, target: Target) -> Vectors | None:
    phases = [(node.axes, node.arguments) for node in nest.reductions]
    phases += [(nest.inner(store), (store.value, store.target)) for store in nest.stores]
    free = {node for node in nest.scalars if isinstance(node, Fetch) and is_repackable(node, nest)}

    def across(vectors: Vectors) -> float:
        return sum(estimate(trips(axes)) * effort(vectors, roots, free) for axes, roots in phases)

    along = _FOLDING_LANES * len(nest.reductions) + sum(
        estimate(trips(axes)) * effort(_lanes_along(axes, roots, target) if axes else Vectors((), 1), roots)
        for axes, roots in phases
    )
    best = min(candidates(nest.outer, _anchor(phases[-1][1]), target), key=across, default=None)
    if best is None or (nest.phases and across(best) > along):
        return None
    is_long = any(estimate(trips(node.axes)) > _UNROLLED_TAPS for node in nest.reductions)
    return best.unrolled(_ACCUMULATORS) if is_long else best


class _Rows:
    def __init__(self, nest: Nest, target: Target, across: Vectors | None, *, keep: bool) -> None:
        self._nest = nest
        self._target = target
        self._across = across
        self._keep = keep
        self._printer = Printer(target)
        self.kept = 0

    def write(self) -> Routine:
        """The outer loops are flattened into units, one is cut into chunks, and the rest run whole inside a unit."""
        nest, across, printer = self._nest, self._across, self._printer
        plain = [var for var in nest.outer if not (across and var in across.loops)]
        plain = slowest_first(plain, [node for node in nest.scalars if isinstance(node, Fetch)])
        extents = [*[var.extent for var in plain], across.steps if across else 1]
        cut, work = len(extents) - 1, estimate(nest.operations) // max(1, estimate(product(extents)))
        while cut and isinstance(extent := extents[cut], int) and work * extent < _UNIT:
            cut, work = cut - 1, work * max(1, extent)
        chunk = max(1, _UNIT // max(1, work))
        chunks = maximum(1, ceil_div(extents[cut], chunk))
        units = product(extents[:cut]) * chunks
        items = item_count(units, nest.operations, self._target)

        with own_units(printer, units, items) as unit, ExitStack() as loops:
            *index, part = unflatten(unit, [*extents[:cut], chunks])
            index = [printer.variable("i", extent, i) for extent, i in zip(extents, index)]
            ranges = [(part * chunk, minimum(part * chunk + chunk, extents[cut]))]
            ranges += [(0, extent) for extent in extents[cut + 1 :]]
            for (start, stop), extent in zip(ranges[:-1], extents[cut:]):
                index.append(loops.enter_context(printer.loop("i", stop, start=start, extent=extent)))
            at = binding(plain, index)

            def body(pieces: list[Piece]) -> None:
                self._row([store for piece in pieces for store in placed(nest.stores, piece.placement(at))])

            if across is None:
                body([Piece()])
            else:
                if across.steps != 0:
                    with printer.loop("i", ranges[-1][1], start=ranges[-1][0], extent=across.steps) as step:
                        body(across.step(step))
                if across.has_tail:
                    with printer.when(cut < len(plain) or part >= chunks - 1):
                        across.tail(printer, body)
        return printer.finish("rows" if nest.phases else "map", items)

    def _row(self, stores: list[Store]) -> None:
        while reductions := next_reductions(stores):
            stores = replaced(stores, self._reduce(reductions, stores))
        inner = {var for axes in self._nest.phases for var in axes}
        by_loops: dict[tuple[Var, ...], list[Store]] = {}
        for store in stores:
            by_loops.setdefault(tuple(var for var in variables(store.target) if var in inner), []).append(store)
        for axes, together in by_loops.items():
            self._store(axes, together)

    def _store(self, axes: tuple[Var, ...], stores: list[Store]) -> None:
        def body(pieces: list[Piece], at: Mapping[Var, Index]) -> None:
            for store in [store for piece in pieces for store in placed(stores, piece.placement(at))]:
                self._printer.store(store.target, store.value)

        roots = [part for store in stores for part in (store.value, store.target)]
        self._loop(axes, roots, None if self._across or not axes else _lanes_along(axes, roots, self._target), body)

    def _reduce(self, reductions: list[Reduction], stores: list[Store]) -> dict[Scalar, Scalar]:
        """Runs one loop. Returns the reductions' results, and where it kept the values that later loops need."""
        printer, axes = self._printer, reductions[0].axes
        roots = [argument for node in reductions for argument in node.arguments]
        along = None if self._across else _lanes_along(axes, roots, self._target).unrolled(_ACCUMULATORS)
        totals = [
            [printer.register("total", neutral(node), along.width if along else width_of(node)) for node in reductions]
            for _ in range(along.unroll if along else 1)
        ]
        kept = self._values_to_keep(reductions, stores, along) if along and self._keep else {}

        def body(pieces: list[Piece], at: Mapping[Var, Index]) -> None:
            for piece, registers in zip(pieces, totals):
                place = piece.placement(at)
                for node, total in zip(reductions, registers):
                    accumulate(printer, node, total, [place(x) for x in node.arguments], piece.counts)
                for value, home in kept.items():
                    printer.store(Piece(piece.values).placement(at)(home), place(value))

        self._loop(axes, roots, along, body)
        results: dict[Scalar, Scalar] = dict(kept)
        for node, (first, *others) in zip(reductions, zip(*totals)):
            for other in others:
                first = combine(node, first, other)
            results[node] = across_lanes(printer, node, first, along.width if along else 1)
        return results

    def _values_to_keep(self, reductions: list[Reduction], stores: list[Store], along: Vectors) -> dict[Scalar, Scalar]:
        """Gives a place in a private row to each costly value of this loop that a later loop uses too."""
        axes = reductions[0].axes
        here = {node for reduction in reductions for node in walk(*reduction.arguments)}
        uses = [store.value for store in stores]
        uses += [x for node in walk(*uses) if node not in here and node not in reductions for x in node.children]
        kept: dict[Scalar, Scalar] = {}
        order = [*[var for var in axes if var not in along.loops], *along.loops]
        length = trips(axes)
        for value in dict.fromkeys(uses):
            loaded = [node for node in outside_reductions(value) if isinstance(node, Fetch)]
            is_costly = cost(value) + 2 * len(loaded) > 4
            if value in here and value.leaves.issuperset(axes) and is_costly and self.kept < _KEPT_VALUES:
                size = (length if isinstance(length, int) else _KEPT_ROW) + along.width
                row = self._printer.array("row", value.dtype, size)
                kept[value] = row.at(flatten(order, [var.extent for var in order]))
                self.kept += 1
        return kept

    def _loop(
        self,
        axes: tuple[Var, ...],
        roots: Sequence[Scalar],
        along: Vectors | None,
        body: Callable[[list[Piece], Mapping[Var, Index]], None],
    ) -> None:
        plain = slowest_first([var for var in axes if not (along and var in along.loops)], fetches(*roots))
        unrolled: list[Var] = []
        while plain and not along and isinstance(n := trips([plain[-1], *unrolled]), int) and n <= _UNROLLED_TAPS:
            unrolled.insert(0, plain.pop())
        with ExitStack() as loops:
            at = binding(plain, [loops.enter_context(self._printer.loop("k", var.extent)) for var in plain])
            if along:
                along.walk(self._printer, lambda pieces: body(pieces, at))
            for taps in () if along else combinations(*[range(estimate(var.extent)) for var in unrolled]):
                body([Piece()], at | binding(unrolled, taps))
