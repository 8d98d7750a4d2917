"""Contractions on a CPU: a tile of accumulators in registers, over packed panels of the right operand.

Weights are packed once, ahead of all runs. Any other right operand is packed by each work-item, a panel at a time.
"""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from engine.codegen.cpu.bytes import accumulate_words, in_words, packed_part
from engine.codegen.cpu.registers import Prefetcher, accumulators, spill
from engine.codegen.cpu.rows import rows, zeros
from engine.codegen.cpu.tiles import (
    Tile,
    block_count,
    is_worth_packing,
    keeps_to_lines,
    streams,
    tile_for,
    unrolls_epilogue,
)
from engine.codegen.cpu.vectors import WIDEST
from engine.codegen.cpu.work import item_count, own_units
from engine.codegen.lanes import Register, lane
from engine.codegen.packing import in_panels
from engine.codegen.phases import (
    accumulate,
    combine,
    fetches,
    in_store_order,
    neutral,
    placed,
    replaced,
    slowest_first,
    spread,
)
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine, Stage
from engine.dtypes import INT64
from engine.ir.index import Index, Size, Truth, Var, ceil_div, flatten, minimum, nonnegative, stride, terms, unflatten
from engine.ir.rewrite import binding
from engine.ir.scalar import Scalar, const, scalar, variables
from engine.passes.address import Memory, Placement
from engine.passes.loops import merge_loops
from engine.passes.nest import Nest, trips
from engine.passes.product import Product, product_of
from engine.plan import Target


def contraction(nest: Nest, target: Target) -> list[Stage]:
    product = product_of(nest)
    tile = tile_for(product, in_store_order(nest, product.rows), target)
    words = in_words(nest, product, tile.width, target)
    nest = words or nest
    product, columns = product_of(nest), in_store_order(nest, nest.columns)
    stages: list[Stage] = []
    packing = Placement()
    for part in [packed_part(product.right)] if words else fetches(product.right):
        if _is_constant(product.right) and not part.leaves.isdisjoint(columns):
            panels, copy = in_panels(
                part, f"packed{len(stages)}", product.batch, _depth(product), columns, tile.columns
            )
            packing.replace(part, panels)
            stages += rows(copy, target)
    nest = replace(nest, stores=tuple(replaced(nest.stores, {product.reduction: packing(product.reduction)})))
    writer = _Contraction(merge_loops(nest, Placement), tile, target, words=words is not None)
    routine = writer.write()
    return [*stages, *[stage for x in writer.zeros for stage in zeros(x, target)], (routine,)]


def _is_constant(operand: Scalar) -> bool:
    return all(fetch.memory.constant for fetch in fetches(operand)) and isinstance(trips(variables(operand)), int)


def _depth(product: Product) -> list[Var]:
    """Taps that may fall in the padding come first, so that the innermost loop checks nothing."""
    left = fetches(product.left)
    guarded = {leaf for fetch in left for guard in fetch.guards for leaf in guard.slack.leaves}
    return sorted(slowest_first(product.depth, left), key=lambda var: var not in guarded)


class _Contraction:
    def __init__(self, nest: Nest, tile: Tile, target: Target, *, words: bool) -> None:
        self._nest = nest
        self._product = product = product_of(nest)
        self._tile = tile
        self._words = words
        self._right = packed_part(product.right) if words else product.right
        self._printer = Printer(target)
        rows = in_store_order(nest, product.rows)
        self._lines = rows[:-1] if keeps_to_lines(product, rows, tile) else []
        """Loops over the rows that no tile straddles."""
        self._rows = rows[len(self._lines) :]
        self._columns = in_store_order(nest, product.columns)
        self._depth = _depth(product)
        is_packed = _is_constant(product.right)
        self._packs = not is_packed and is_worth_packing(product, tile)
        self._prefetches = is_packed and streams(product, target)
        self.zeros: dict[Memory, None] = {}
        """What a row in the padding reads instead of its operand."""

    def write(self) -> Routine:
        """A unit is one tile. A block of tiles, one below another, uses up a panel before the next is taken."""
        product, tile, printer = self._product, self._tile, self._printer
        height = trips(self._rows)
        each_line = ceil_div(height, tile.rows)
        tiles, panels = trips(self._lines) * each_line, ceil_div(trips(product.columns), tile.columns)
        is_blocked = self._packs or streams(product, printer.target)
        blocks = block_count(tiles, tile, product, printer.target) if is_blocked else tiles
        block = ceil_div(tiles, blocks) if is_blocked else 1
        shape = [trips(product.batch), blocks, panels, block]
        # The groups of a convolution share cache lines, so each tile of pixels goes through them all.
        order = [1, 0, 2, 3] if not is_blocked and self._is_interleaved() else [0, 1, 2, 3]
        units = shape[0] * blocks * panels * block
        work = self._nest.operations // 4 + trips(product.batch + product.depth + product.columns)
        items = item_count(units, work, printer.target, one_a_core=self._packs)
        held = printer.register("held", const(-1, INT64)) if self._packs else None

        with own_units(printer, units, items) as unit:
            digits = unflatten(unit, [shape[axis] for axis in order])
            batch, which, panel, turn = (printer.variable("i", size, digits[at]) for size, at in zip(shape, order))
            with printer.when(not is_blocked or which * block + turn < tiles):
                at = spread(in_store_order(self._nest, product.batch), batch)
                packed = self._pack(at, panel, batch * panels + panel, held, items) if held else None
                number = printer.variable("tile", tiles, which * block + turn)
                at |= spread(self._lines, number // each_line)
                top, tile_rows = self._tile_rows(number % each_line * tile.rows, height)
                totals = accumulators(printer, tile, neutral(product.reduction))
                with printer.cases() as case:
                    if self._prefetches and case(not self._lines and height <= 1):
                        self._multiply_one_row(at, totals, panel)
                    for applies, prefetcher in self._prefetchers(turn, block):
                        if case(applies):
                            self._multiply(at, totals, tile_rows, panel, packed, prefetcher)
                self._finish(at, totals, top, panel)
        return printer.finish("contraction", items)

    def _prefetchers(self, turn: Index, turns: Size) -> list[tuple[Truth, Prefetcher | None]]:
        """With few rows it takes two lines a step to keep up. A test inside the loop would cost more than the line."""
        if not self._prefetches:
            return [(True, None)]
        gentle = Prefetcher(self._tile, trips(self._depth), turn, turns)
        return [(gentle.keeps_up(self._right.dtype), gentle), (True, replace(gentle, lines=2))]

    def _is_interleaved(self) -> bool:
        """Whether the rows are farther apart in the result than the batches."""
        return bool(self._rows) and in_store_order(self._nest, [*self._product.batch, self._rows[-1]])[0] in self._rows

    def _starts(self, panel: Index) -> list[Index]:
        tile = self._tile
        return [panel * tile.columns + vector * tile.width + lane(tile.width) for vector in range(tile.vectors)]

    def _pack(self, at: Mapping[Var, Index], panel: Index, number: Index, held: Register, items: Size) -> Memory:
        """This work-item's copy of a panel, which it makes unless it holds that one already."""
        printer = self._printer
        dtype, size = self._right.dtype, trips(self._depth) * self._tile.columns
        copies = printer.pointer(Memory("panels", dtype, items * size), write=True)
        copy = printer.view("panel", "global", dtype, size, f"{copies.name} + group * {printer.named(size).text}")
        with printer.block(f"if ({printer.value(printer.current(held).ne(number)).text})"), ExitStack() as loops:
            printer.assign(held, scalar(number))
            depth = [loops.enter_context(printer.loop("k", var.extent)) for var in self._depth]
            row = flatten(depth, [var.extent for var in self._depth]) * self._tile.columns
            for column, place in zip(self._starts(panel), self._starts(0)):
                values = {**at, **binding(self._depth, depth), **spread(self._columns, column)}
                printer.store(copy.at(row + place), Placement(values, [column < trips(self._columns)])(self._right))
        return copy

    def _tile_rows(self, top: Index, height: Size) -> tuple[Index, list[Index]]:
        """The last tile steps back to stay whole; if there may be too few rows for that, it repeats its last one."""
        count, printer = self._tile.rows, self._printer
        if nonnegative(height - count) or height % count == 0:
            if height % count != 0:
                top = printer.variable("top", height - count + 1, minimum(top, height - count))
            return top, [top + row for row in range(count)]
        return top, [printer.variable("row", height, minimum(top + row, height - 1)) for row in range(count)]

    def _multiply(
        self,
        at: Mapping[Var, Index],
        totals: list[list[Register]],
        tile_rows: list[Index],
        panel: Index,
        packed: Memory | None,
        prefetcher: Prefetcher | None,
    ) -> None:
        product, tile, printer = self._product, self._tile, self._printer
        *taps, innermost = self._depth
        with ExitStack() as loops:
            at = {**at, **binding(taps, [loops.enter_context(printer.loop("tap", var.extent)) for var in taps])}
            lefts = [Placement({**at, **spread(self._rows, row)})(product.left) for row in tile_rows]
            lefts = [self._through_pointers(left, innermost) for left in lefts]
            at[innermost] = k = loops.enter_context(printer.loop("k", innermost.extent))
            done = flatten([at[var] for var in self._depth], [var.extent for var in self._depth])
            if packed:
                rights = [packed.at(done * tile.columns + place) for place in self._starts(0)]
            else:
                rights = [Placement(at | spread(self._columns, x))(self._right) for x in self._starts(panel)]
            if prefetcher:
                prefetcher.step(printer, fetches(rights[0])[0], done)
            for left, registers in zip(map(Placement({innermost: k}), lefts), totals):
                for right, total in zip(rights, registers):
                    self._step(total, left, right)

    def _multiply_one_row(self, at: Mapping[Var, Index], totals: list[list[Register]], panel: Index) -> None:
        """Memory is fastest with no hints and several streams, so the idle accumulators take parts of the depth."""
        printer = self._printer
        parts = max(n for n in (1, 2, 4) if n <= len(totals) and self._depth[0].extent % n == 0)
        first, *others = self._depth
        with ExitStack() as loops:
            k = loops.enter_context(printer.loop("k", first.extent // parts))
            at = {**at, **spread(self._rows, 0)}
            at |= binding(others, [loops.enter_context(printer.loop("k", var.extent)) for var in others])
            for part, registers in enumerate(totals[:parts]):
                at[first] = part * (first.extent // parts) + k
                for column, total in zip(self._starts(panel), registers):
                    place = Placement(at | spread(self._columns, column))
                    self._step(total, place(self._product.left), place(self._right))
        for total, *rest in zip(*totals[:parts]):
            for other in rest:
                printer.assign(total, combine(self._product.reduction, *map(printer.current, (total, other))))

    def _step(self, total: Register, left: Scalar, right: Scalar) -> None:
        product = self._product
        if self._words:
            accumulate_words(self._printer, total, left, right)
        else:
            step = Placement().replace(product.left, left).replace(product.right, right)
            accumulate(self._printer, product.reduction, total, [step(x) for x in product.reduction.arguments])

    def _through_pointers(self, left: Scalar, innermost: Var) -> Scalar:
        """Gives each load a pointer for the whole innermost loop. One that is in the padding points at zeros."""
        printer, pointing = self._printer, Placement()
        for fetch in fetches(left):
            step = stride(fetch.offset, innermost)
            if not (isinstance(step, int) and step > 0) or any(innermost in x.slack.leaves for x in fetch.guards):
                continue
            reach, dtype = step * innermost.extent, fetch.memory.dtype
            address = f"{printer.pointer(fetch.memory).name} + ({printer.index(fetch.offset - innermost * step).text})"
            if fetch.guards:
                if not isinstance(reach, int):
                    continue
                self.zeros[padding := Memory("zeros", dtype, reach, True)] = None
                address = f"{printer.condition(*fetch.guards).text} ? {address} : {printer.pointer(padding).name}"
            pointing.replace(fetch, printer.view("source", "global", dtype, reach, address).at(innermost * step))
        return pointing(left)

    def _finish(self, at: Mapping[Var, Index], totals: list[list[Register]], top: Index, panel: Index) -> None:
        """The epilogue is written once, as a loop over the tile."""
        product, tile, printer = self._product, self._tile, self._printer
        results = printer.array("results", product.reduction.dtype, tile.rows * tile.columns)
        spill(printer, totals, results, 0, tile.columns)
        height, length = trips(self._rows), trips(product.columns)
        width, steps_back = self._epilogue_width()
        steps, first = ceil_div(length, width), panel * (tile.columns // width)
        pragma = "unroll" if unrolls_epilogue(self._nest, product) else ""
        with printer.loop("r", minimum(tile.rows, height - top), pragma=pragma) as r:
            row = top + r if height % tile.rows == 0 else printer.variable("row", height, top + r)
            with printer.loop("c", minimum(tile.columns // width, steps - first), pragma=pragma) as c:
                start, within = printer.variable("step", steps, first + c) * width, c * width
                if steps_back:
                    start = printer.variable("column", length - width + 1, minimum(start, length - width))
                    within = start - panel * tile.columns
                column = start + lane(width)
                place = Placement({**at, **spread(self._rows, row), **spread(self._columns, column)}, [column < length])
                place.replace(product.reduction, results.at(r * tile.columns + within + lane(width)))
                for store in placed(self._nest.stores, place):
                    printer.store(store.target, store.value)

    def _epilogue_width(self) -> tuple[int, bool]:
        """Its lanes, and whether its last vector steps back to stay whole. Otherwise that one may be partly masked."""
        tile, length = self._tile, trips(self._columns)
        if tile.columns % WIDEST == 0 and self._columns[-1].extent % WIDEST == 0:
            return WIDEST, False
        if isinstance(length, int) and len(self._columns) == 1 and length % tile.columns > tile.width:
            return tile.width, length % tile.width != 0
        common = math.gcd(tile.width, *[factor for _, factor in terms(length)])
        return common if 2 * common >= tile.width else tile.width, False
