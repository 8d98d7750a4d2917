"""Contractions on a CPU: a tile of accumulators in registers, over packed panels of the right operand."""

import math
from collections.abc import Mapping
from contextlib import ExitStack

from engine.codegen.cpu.bytes import in_words
from engine.codegen.cpu.registers import accumulators, prefetch_next_panel, spill
from engine.codegen.cpu.rows import rows
from engine.codegen.cpu.tiles import Tile, block_tiles, choose_tile, streams
from engine.codegen.cpu.work import item_count, own_units
from engine.codegen.lanes import Register, lane
from engine.codegen.packing import in_panels
from engine.codegen.phases import accumulate, fetches, in_store_order, neutral, placed, replaced, slowest_first, spread
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine, Stage
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Var, bounds, ceil_div, flatten, minimum, nonnegative, stride, terms, unflatten
from engine.ir.rewrite import binding
from engine.ir.scalar import Scalar, const
from engine.passes.address import Fetch, Memory, Placement
from engine.passes.loops import merge_loops
from engine.passes.nest import Nest, Store, trips
from engine.passes.product import Product, product_of
from engine.plan import Target

_WORTH_PACKING_ROWS = 32
_UNPACKED_BYTES = 32 * 1024


def contraction(nest: Nest, target: Target) -> list[Stage]:
    product = product_of(nest)
    nest = in_words(nest, product, _depth_order(product)[-1], target)
    product = product_of(nest)
    tile = choose_tile(trips(product.rows), trips(product.columns), product.reduction.dtype, target)
    columns = in_store_order(nest, product.columns)
    stages: list[Stage] = []
    packing = Placement()
    for fetch in [product.right] if product.reduction.op == "dot_bytes" else fetches(product.right):
        if not fetch.leaves.isdisjoint(columns) and not _is_ready(fetch, product, tile):
            name = f"packed{len(stages)}"
            panel, copy = in_panels(fetch, name, product.batch, _depth_order(product), columns, tile.columns)
            packing.replace(fetch, panel)
            stages += rows(copy, target)
    packed = packing(product.reduction)
    nest = Nest(nest.outer, tuple(replaced(nest.stores, {product.reduction: packed})), nest.columns)
    writer = _Contraction(merge_loops(nest, Placement), tile, target)
    routine = writer.write()
    return [*stages, *[stage for x in writer.zeros.values() for stage in rows(_zeros(x), target)], (routine,)]


def _depth_order(product: Product) -> list[Var]:
    """Taps that may fall in the padding come first, so that the innermost loop checks nothing."""
    left = fetches(product.left)
    guarded = {leaf for fetch in left for guard in fetch.guards for leaf in guard.slack.leaves}
    return sorted(slowest_first(product.depth, left), key=lambda var: var not in guarded)


def _is_ready(fetch: Scalar, product: Product, tile: Tile) -> bool:
    """Whether whole panels can be read where they lie, and copying them would not pay."""
    if not isinstance(fetch, Fetch) or fetch.memory.constant or fetch.guards:
        return False
    if trips(product.columns) % tile.columns != 0:
        return False
    is_small = estimate(trips(product.depth + product.columns)) * fetch.memory.dtype.itemsize <= _UNPACKED_BYTES
    is_contiguous = [stride(fetch.offset, var) for var in product.columns] == [1]
    return is_contiguous and (is_small or estimate(trips(product.rows)) < _WORTH_PACKING_ROWS)


def _zeros(memory: Memory) -> Nest:
    at = Var("i", memory.size)
    return Nest((at,), (Store(memory.at(at), const(0, memory.dtype)),))


class _Contraction:
    def __init__(self, nest: Nest, tile: Tile, target: Target) -> None:
        self._nest = nest
        self._product = product = product_of(nest)
        self._tile = tile
        self._printer = Printer(target)
        self._rows = in_store_order(nest, product.rows)
        self._columns = in_store_order(nest, product.columns)
        self._streams = streams(trips(product.depth + product.columns), product.right.dtype.itemsize)
        self.zeros: dict[Memory, Memory] = {}
        """For each operand with padding, the zeros that a row in the padding reads instead."""

    def write(self) -> Routine:
        product, tile, printer = self._product, self._tile, self._printer
        height, length = trips(product.rows), trips(product.columns)
        tiles, panels = ceil_div(height, tile.rows), ceil_div(length, tile.columns)
        most = block_tiles(tile, trips(product.depth), product.right.dtype.itemsize) if self._streams else 1
        blocks = ceil_div(tiles, most)
        block = 1 if most == 1 else ceil_div(tiles, blocks)
        units = trips(product.batch) * blocks * panels * block
        items = item_count(units, self._nest.operations // 4, printer.target)

        with own_units(printer, units, items) as unit:
            shape = [trips(product.batch), blocks, panels, block]
            batch, which, panel, within = (printer.variable("i", *pair) for pair in zip(shape, unflatten(unit, shape)))
            with printer.when(most == 1 or which * block + within < tiles):
                top = printer.variable("tile", tiles, which * block + within) * tile.rows
                at = spread(in_store_order(self._nest, product.batch), batch)
                top, tile_rows = self._tile_rows(top, height)
                totals = self._multiply(at, tile_rows, panel, within, block)
                self._finish(at, totals, top, panel)
        return printer.finish("contraction", items)

    def _tile_rows(self, top: Index, height: Size) -> tuple[Index, list[Index]]:
        """The last tile steps back to stay whole; if there may be too few rows for that, it repeats its last one."""
        count, printer = self._tile.rows, self._printer
        if nonnegative(height - count):
            top = printer.variable("top", height - count + 1, minimum(top, height - count))
            return top, [top + row for row in range(count)]
        return top, [printer.variable("row", height, minimum(top + row, height - 1)) for row in range(count)]

    def _multiply(
        self, at: Mapping[Var, Index], tile_rows: list[Index], panel: Index, turn: Index, turns: Size
    ) -> list[list[Register]]:
        product, tile, printer = self._product, self._tile, self._printer
        totals = accumulators(printer, tile, neutral(product.reduction))
        *taps, innermost = depth = _depth_order(product)
        with ExitStack() as loops:
            at = {**at, **binding(taps, [loops.enter_context(printer.loop("tap", var.extent)) for var in taps])}
            lefts = [Placement({**at, **spread(self._rows, row)})(product.left) for row in tile_rows]
            lefts = [self._without_guards(left, innermost) for left in lefts]
            at[innermost] = k = loops.enter_context(printer.loop("k", innermost.extent))
            starts = [panel * tile.columns + vector * tile.width + lane(tile.width) for vector in range(tile.vectors)]
            rights = [Placement(at | spread(self._columns, start))(product.right) for start in starts]
            for left, registers in zip(map(Placement({innermost: k}), lefts), totals):
                for right, total in zip(rights, registers):
                    step = Placement().replace(product.left, left).replace(product.right, right)
                    accumulate(printer, product.reduction, total, [step(x) for x in product.reduction.arguments])
            done = flatten([at[var] for var in depth], [var.extent for var in depth])
            for fetch in fetches(rights[0]) if self._streams else ():
                prefetch_next_panel(printer, fetch, tile, done, trips(depth), turn, turns)
        return totals

    def _without_guards(self, left: Scalar, innermost: Var) -> Scalar:
        """Points each load that is in the padding for a whole innermost loop at zeros."""
        printer, pointing = self._printer, Placement()
        for fetch in fetches(left):
            step = stride(fetch.offset, innermost)
            reach = bounds(innermost * step)[1] + 1 if step and nonnegative(step) else None
            if (
                fetch.guards
                and isinstance(reach, int)
                and step
                and all(innermost not in g.slack.leaves for g in fetch.guards)
            ):
                zeros = Memory(f"zeros_{fetch.memory.name}", fetch.memory.dtype, max(2, reach), True)
                zeros = self.zeros.setdefault(fetch.memory, zeros)
                start = (
                    f"{printer.pointer(fetch.memory).name} + ({printer.index(fetch.offset - innermost * step).text})"
                )
                address = f"{printer.condition(*fetch.guards).text} ? {start} : {printer.pointer(zeros).name}"
                pointing.replace(
                    fetch, printer.view("source", "global", zeros.dtype, reach, address).at(innermost * step)
                )
        return pointing(left)

    def _finish(self, at: Mapping[Var, Index], totals: list[list[Register]], top: Index, panel: Index) -> None:
        """The epilogue is written once, as a loop over the tile."""
        product, tile, printer = self._product, self._tile, self._printer
        results = printer.array("results", product.reduction.dtype, tile.rows * tile.columns)
        spill(printer, totals, results, 0, tile.columns)
        height, length = trips(product.rows), trips(product.columns)
        common = math.gcd(tile.width, *[factor for _, factor in terms(length)])
        width = common if 2 * common >= tile.width else tile.width
        steps = ceil_div(length, width)
        first = panel * (tile.columns // width)
        with printer.loop("r", minimum(tile.rows, height - top)) as r:
            row = printer.variable("row", height, top + r)
            with printer.loop("c", minimum(tile.columns // width, steps - first)) as c:
                column = printer.variable("step", steps, first + c) * width + lane(width)
                place = Placement({**at, **spread(self._rows, row), **spread(self._columns, column)}, [column < length])
                place.replace(product.reduction, results.at(r * tile.columns + c * width + lane(width)))
                for store in placed(self._nest.stores, place):
                    printer.store(store.target, store.value)
