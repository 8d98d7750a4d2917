"""Attention on a CPU, with an online softmax over blocks of keys.

Lanes run over queries. So keys and values are read one number at a time, in whatever layout they have, and the
softmax needs no step across lanes.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from engine.codegen.cpu.few_queries import weighted_sums
from engine.codegen.cpu.vectors import WIDEST, Vectors, native_width
from engine.codegen.cpu.work import item_count, own_units
from engine.codegen.functions import multiply_add
from engine.codegen.lanes import Register, floor_power_of_two, lane
from engine.codegen.phases import in_store_order, placed, spread
from engine.codegen.printer import Printer
from engine.codegen.routine import Stage
from engine.dtypes import FLOAT32
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Truth, Var, ceil_div, flatten, minimum, unflatten
from engine.ir.scalar import Scalar, const, where
from engine.passes.address import Memory, Placement
from engine.passes.attention import Attention
from engine.passes.nest import Nest, trips
from engine.plan import Target

_KEY_BLOCK = 144
_ZERO = const(0, FLOAT32)


def attention(nest: Nest, view: Attention, target: Target) -> Stage:
    return _Attention(nest, view, target).write()


class _Attention:
    def __init__(self, nest: Nest, view: Attention, target: Target) -> None:
        self._nest = nest
        self._view = view
        self._printer = Printer(target)
        self._rows = in_store_order(nest, view.rows)
        self._columns = in_store_order(nest, view.columns)
        queries = trips(view.rows)
        is_wide = native_width(target) == WIDEST
        self._width = min(WIDEST, floor_power_of_two(2 * estimate(queries) - 1))
        self._vectors = 2 if is_wide and estimate(queries) > self._width else 1
        self._block = self._vectors * self._width
        self._height = 8 if is_wide else 6
        """Keys, or columns of the result, in one tile of accumulators."""

    def write(self) -> Stage:
        view, printer = self._view, self._printer
        shape = [trips(view.batch), ceil_div(trips(view.rows), self._block)]
        items = item_count(shape[0] * shape[1], self._nest.operations // 4, printer.target)
        with own_units(printer, shape[0] * shape[1], items) as unit:
            batch, block = (printer.variable("i", *pair) for pair in zip(shape, unflatten(unit, shape)))
            at, top = spread(in_store_order(self._nest, view.batch), batch), block * self._block
            with printer.cases() as case:
                if case(self._is_few()):
                    with printer.loop("row", trips(view.rows)) as row:
                        query = at | spread(self._rows, row)
                        self._store(query, *weighted_sums(printer, view, query, self._columns, items))
                if case(True):
                    self._attend(at, top)
        return (printer.finish("attention", items),)

    def _is_few(self) -> Truth:
        """Where a text attends to itself, few queries mean few keys, and no time to save."""
        queries = trips(self._view.rows)
        return queries != trips(self._view.keys) and queries <= max(1, native_width(self._printer.target) // 4)

    def _attend(self, at: Mapping[Var, Index], top: Index) -> None:
        view, printer = self._view, self._printer
        queries = self._gather_queries(at, top)
        sums = self._rows_of("sums", estimate(trips(view.columns)))
        with printer.loop("d", sums.size // self._width) as d:
            printer.store(sums.at(d * self._width + lane(self._width)), _ZERO)
        peaks = [printer.register("peak", const(-math.inf, FLOAT32), self._width) for _ in range(self._vectors)]
        totals = [printer.register("total", _ZERO, self._width) for _ in range(self._vectors)]
        with printer.loop("block", ceil_div(trips(view.keys), _KEY_BLOCK)) as number:
            first = number * _KEY_BLOCK
            count = minimum(_KEY_BLOCK, trips(view.keys) - first)
            scores = self._score(at, top, queries, first, count)
            decays = self._exponentiate(scores, count, peaks, totals)
            self._weigh(at, scores, first, count, sums, decays)
        self._finish(at, top, sums, totals)

    def _rows_of(self, stem: str, count: int) -> Memory:
        """A private array with a row of one number a query."""
        return self._printer.array(stem, FLOAT32, (count + self._height) * self._block)

    def _vector(self, memory: Memory, row: Index, vector: int) -> Scalar:
        return memory.at(row * self._block + vector * self._width + lane(self._width))

    def _queries(self, at: Mapping[Var, Index], top: Index, vector: int) -> Placement:
        row = top + vector * self._width + lane(self._width)
        return Placement({**at, **spread(self._rows, row)}, [row < trips(self._rows)])

    def _gather_queries(self, at: Mapping[Var, Index], top: Index) -> Memory | None:
        if (product := self._view.product) is None:
            return None
        printer, depth = self._printer, trips(product.axes)
        queries = self._rows_of("queries", estimate(depth))
        with printer.loop("k", depth) as k:
            for vector in range(self._vectors):
                place = self._queries({**at, **spread(product.axes, k)}, top, vector)
                printer.store(self._vector(queries, k, vector), place(self._view.factors[0]))
        return queries

    def _tile(
        self,
        initial: Callable[[int, int], Scalar],
        depth: Size,
        factors: Callable[[Index], tuple[Sequence[Scalar], Memory]],
    ) -> list[list[Register]]:
        """Accumulates, for each step of `depth`, some single numbers times one row of an array."""
        printer = self._printer
        tile = [
            [printer.register("acc", initial(row, vector), self._width) for vector in range(self._vectors)]
            for row in range(self._height)
        ]
        with printer.loop("k", depth) as k:
            numbers, array = factors(k)
            for number, registers in zip(numbers, tile):
                for vector, acc in enumerate(registers):
                    printer.assign(acc, multiply_add(number, self._vector(array, k, vector), printer.current(acc)))
        return tile

    def _clamped(self, stem: str, first: Index, extent: Size) -> list[Index]:
        rows = [first + row for row in range(self._height)]
        if extent % self._height == 0:
            start = self._printer.variable(stem, extent - self._height + 1, first)
            return [start + row for row in range(self._height)]
        return [self._printer.variable(stem, extent, minimum(row, extent - 1)) for row in rows]

    def _score(self, at: Mapping[Var, Index], top: Index, queries: Memory | None, first: Index, count: Index) -> Memory:
        view, printer = self._view, self._printer
        scores = self._rows_of("scores", _KEY_BLOCK)
        if queries and (product := view.product):
            with printer.loop("t", ceil_div(count, self._height)) as t:
                keys = self._clamped("key", first + t * self._height, trips(view.keys))

                def factors(k: Index) -> tuple[list[Scalar], Memory]:
                    places = [{**at, **spread(view.keys, key), **spread(product.axes, k)} for key in keys]
                    return [Placement(place)(view.factors[1]) for place in places], queries

                for row, registers in enumerate(self._tile(lambda *_: _ZERO, trips(product.axes), factors)):
                    for vector, acc in enumerate(registers):
                        printer.store(self._vector(scores, t * self._height + row, vector), acc)
        with printer.loop("t", count) as t:
            key = printer.variable("key", trips(view.keys), first + t)
            for vector in range(self._vectors):
                place, home = (
                    self._queries({**at, **spread(view.keys, key)}, top, vector),
                    self._vector(scores, t, vector),
                )
                printer.store(home, (place.replace(view.product, home) if view.product else place)(view.score))
        return scores

    def _exponentiate(
        self, scores: Memory, count: Index, peaks: list[Register], totals: list[Register]
    ) -> list[Scalar]:
        """Turns a block's scores into weights. Returns what the sums of earlier blocks shrink by."""
        printer = self._printer
        old = [printer.register("old", printer.current(peak), self._width) for peak in peaks]
        with printer.loop("t", count) as t:
            for vector, peak in enumerate(peaks):
                score, best = self._vector(scores, t, vector), printer.current(peak)
                printer.assign(peak, where(score > best, score, best))
        # While every score so far is -inf, so is the peak, and subtracting that would give NaN too soon.
        shifts = [where(peak.eq(-math.inf), 0, peak) for peak in map(printer.current, peaks)]
        decays: list[Scalar] = [(before - shift).call("exp") for before, shift in zip(old, shifts)]
        for total, decay in zip(totals, decays):
            printer.assign(total, printer.current(total) * decay)
        with printer.loop("t", count) as t:
            for vector, (total, shift) in enumerate(zip(totals, shifts)):
                weight = (self._vector(scores, t, vector) - shift).call("exp")
                printer.store(self._vector(scores, t, vector), weight)
                printer.assign(total, printer.current(total) + weight)
        return decays

    def _weigh(
        self, at: Mapping[Var, Index], weights: Memory, first: Index, count: Index, sums: Memory, decays: list[Scalar]
    ) -> None:
        view, printer = self._view, self._printer
        with printer.loop("d", ceil_div(trips(view.columns), self._height)) as d:
            columns = self._clamped("column", d * self._height, trips(view.columns))
            rows = printer.view("part", "private", FLOAT32, sums.size, printer.pointer(sums).name)

            def home(row: int, vector: int) -> Scalar:
                return self._vector(rows, d * self._height + row, vector)

            def factors(t: Index) -> tuple[list[Scalar], Memory]:
                key = spread(view.keys, printer.variable("key", trips(view.keys), first + t))
                return [Placement({**at, **key, **spread(self._columns, c)})(view.value) for c in columns], weights

            tile = self._tile(lambda row, vector: home(row, vector) * decays[vector], count, factors)
            for row, registers in enumerate(tile):
                for vector, acc in enumerate(registers):
                    printer.store(home(row, vector), acc)

    def _finish(self, at: Mapping[Var, Index], top: Index, sums: Memory, totals: list[Register]) -> None:
        printer = self._printer
        divisors = self._rows_of("divisors", 1)
        for vector, total in enumerate(totals):
            printer.store(self._vector(divisors, 0, vector), printer.current(total))
        column = flatten(self._columns, [var.extent for var in self._columns])
        with printer.loop("r", minimum(self._block, trips(self._rows) - top)) as r:
            row = spread(self._rows, printer.variable("row", trips(self._rows), top + r))
            self._store({**at, **row}, sums.at(column * self._block + r), divisors.at(r))

    def _store(self, query: Mapping[Var, Index], weighted: Scalar, total: Scalar) -> None:
        view, printer = self._view, self._printer
        result = weighted * (1 / total)
        if view.reduction.op == "attend_or_zero":
            result = where(total > 0, result, 0)
        width = min(native_width(printer.target), floor_power_of_two(estimate(trips(view.columns))))
        stores = placed(self._nest.stores, Placement().replace(view.reduction, result))
        Vectors.over(self._columns, width).store(printer, stores, query)
