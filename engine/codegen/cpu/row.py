"""One row of a nest on a CPU: its reductions, then its stores."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import product as combinations

from engine.codegen.cpu.choice import ACCUMULATORS, UNROLLED_TAPS, lanes_along
from engine.codegen.cpu.vectors import Piece, Vectors
from engine.codegen.lanes import Lane, lane_in, width_of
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
from engine.ir.guards import estimate
from engine.ir.index import Index, Var, flatten, stride
from engine.ir.rewrite import binding
from engine.ir.scalar import Reduction, Scalar, variables, walk
from engine.passes.address import Fetch
from engine.passes.nest import Nest, Store, cost, outside_reductions, trips

KEPT_ROW = 4096
"""The longest row whose values are kept from one loop to the next."""
_KEPT_VALUES = 7
_UNROLLED_LOADS = 200


class RowWriter:
    def __init__(self, printer: Printer, nest: Nest, *, across: bool, keep: bool) -> None:
        self.printer = printer
        self._target = printer.target
        self._nest = nest
        self._across = across
        self._keep = keep
        self.kept = 0
        self.unrolled_taps = UNROLLED_TAPS

    def write(self, stores: list[Store]) -> None:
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
                self.printer.store(store.target, store.value)

        roots = [part for store in stores for part in (store.value, store.target)]
        along = None if self._across or not axes else lanes_along(axes, roots, roots[1::2], self._target).widened()
        self._loop(axes, roots, along, body)

    def _reduce(self, reductions: list[Reduction], stores: list[Store]) -> dict[Scalar, Scalar]:
        """Runs one loop. Returns the reductions' results, and where it kept the values that later loops need."""
        printer, axes = self.printer, reductions[0].axes
        roots = [argument for node in reductions for argument in node.arguments]
        along = None if self._across else lanes_along(axes, roots, (), self._target).unrolled(ACCUMULATORS).widened()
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
                size = (length if isinstance(length, int) else KEPT_ROW) + along.width
                row = self.printer.array("row", value.dtype, size)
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
        # A load that is not one whole vector takes several times the code.
        steps = [stride(fetch.offset, lane_in(fetch.leaves) or Lane("lane", 2)) for fetch in fetches(*roots)]
        most = min(self.unrolled_taps, _UNROLLED_LOADS // (1 + sum(1 if step in (0, 1) else 6 for step in steps)))
        unrolled: list[Var] = []
        while plain and not along and isinstance(n := trips([plain[-1], *unrolled]), int) and n <= most:
            unrolled.insert(0, plain.pop())
        with ExitStack() as loops:
            at = binding(plain, [loops.enter_context(self.printer.loop("k", var.extent)) for var in plain])
            if along:
                along.walk(self.printer, lambda pieces: body(pieces, at))
            for taps in () if along else combinations(*[range(estimate(var.extent)) for var in unrolled]):
                body([Piece()], at | binding(unrolled, taps))
