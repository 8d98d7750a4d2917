"""Maps and reductions on a CPU: the outer loops, and how they are shared among cores."""

from contextlib import ExitStack
from dataclasses import replace

from engine.codegen.cpu.choice import ACCUMULATORS, UNROLLED_TAPS, has_long_reduction, is_repackable, lanes_across
from engine.codegen.cpu.row import KEPT_ROW, RowWriter
from engine.codegen.cpu.transpose import as_transposition, transpose
from engine.codegen.cpu.vectors import Piece, Vectors
from engine.codegen.cpu.work import item_count, own_units
from engine.codegen.packing import in_order
from engine.codegen.phases import fetches, placed, replaced, slowest_first
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine, Stage
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Var, ceil_div, maximum, minimum, nonnegative, product, stride, unflatten
from engine.ir.rewrite import binding
from engine.ir.scalar import Scalar, const, variables
from engine.passes.address import Fetch, Memory
from engine.passes.nest import Nest, Store, trips
from engine.plan import Target

_UNIT = 1 << 15
"""Operations that make a unit of work, enough to pay for finding its indices."""
_SHORT_ROW = 64
_NEIGHBOURS = (4, 7, 5, 3, 2)


def rows(nest: Nest, target: Target) -> list[Stage]:
    across = lanes_across(nest, target)
    stages: list[Stage] = []
    packing: dict[Scalar, Scalar] = {}
    for fetch in nest.scalars:
        if across and isinstance(fetch, Fetch) and is_repackable(fetch, nest) and not across.reads_whole(fetch):
            loops = [var for var in variables(fetch) if var not in across.loops]
            loops += [var for var in across.loops if var in fetch.leaves]
            packing[fetch], copy = in_order(fetch, f"packed{len(stages)}", loops)
            stages += rows(copy, target)
    return [*stages, _size_classes(replace(nest, stores=tuple(replaced(nest.stores, packing))), across, target)]


def zeros(memory: Memory, target: Target) -> list[Stage]:
    at = Var("i", memory.size)
    return rows(Nest((at,), (Store(memory.at(at), const(0, memory.dtype)),)), target)


def write_in_place(printer: Printer, nest: Nest) -> None:
    """Writes a whole nest into the routine at hand, for one core."""
    across = lanes_across(nest, printer.target)
    row = RowWriter(printer, nest, across=across is not None, keep=False)
    plain = [var for var in nest.outer if not (across and var in across.loops)]
    with ExitStack() as loops:
        at = binding(plain, [loops.enter_context(printer.loop("i", var.extent)) for var in plain])
        (across or Vectors.over((), 1)).walk(printer, lambda pieces: row.write(_at_each(nest, pieces, [at])))


def _at_each(nest: Nest, pieces: list[Piece], places: list[dict[Var, Index]]) -> list[Store]:
    return [store for piece in pieces for at in places for store in placed(nest.stores, piece.placement(at))]


def _size_classes(nest: Nest, across: Vectors | None, target: Target) -> Stage:
    if across:
        sources = fetches(*[store.value for store in nest.stores])
        if all(fetch.memory.constant for fetch in sources) and not all(map(across.reads_whole, sources)):
            # It runs once, so building it is most of its cost, and gathering lanes would gain little.
            across = replace(across, width=1, unroll=1)
        view = as_transposition(nest, target) if across.width > 1 else None
        squares = (transpose(nest, view, target),) if view else ()
        if squares and nonnegative(squares[0].when):
            return squares
        return (*squares, _write(nest, across, RowWriter(Printer(target), nest, across=True, keep=False)))
    longest: Size = 0
    for axes in nest.phases:
        longest = maximum(longest, trips(axes))
    keeping = RowWriter(Printer(target), nest, across=False, keep=(longest <= KEPT_ROW) is not False)
    short = _write(nest, None, keeping)
    if not keeping.kept or (longest <= KEPT_ROW) is True:
        return (short,)
    long = _write(nest, None, RowWriter(Printer(target), nest, across=False, keep=False))
    return replace(short, when=KEPT_ROW - longest), long


def _neighbours(nest: Nest, var: Var) -> int:
    """How many steps of `var` to take at once: several where a small window slides along it, so they share loads."""
    windows = [node for node in nest.reductions if all(estimate(tap.extent) <= UNROLLED_TAPS for tap in node.axes)]
    slides = any(
        (step := stride(fetch.offset, var)) and any(stride(fetch.offset, tap) in (step, step // 2) for tap in node.axes)
        for node in windows
        for fetch in fetches(*node.arguments)
    )
    if not slides or not isinstance(extent := var.extent, int) or len(nest.reductions) > 1:
        return 1
    return min((n for n in _NEIGHBOURS if n <= extent), key=lambda n: -extent % n / extent + 0.2 / n + (n > 4) / 10)


def _short_rows(nest: Nest, var: Var) -> int:
    """How many rows to take at once. Folding one short row's lanes is a chain of waits, which others can fill."""
    is_short = all(isinstance(length, int) and length <= _SHORT_ROW for length in map(trips, nest.phases))
    is_many = estimate(var.extent) >= 16 and estimate(nest.operations) >= 8 * _UNIT
    return 2 if is_short and is_many and len(nest.scalars) < 64 else 1


def _write(nest: Nest, across: Vectors | None, row: RowWriter) -> Routine:
    """The outer loops are flattened into units, one is cut into chunks, and the rest run whole inside a unit."""
    printer = row.printer
    plain = [var for var in nest.outer if not (across and var in across.loops)]
    plain = slowest_first(plain, [node for node in nest.scalars if isinstance(node, Fetch)])
    roots = [part for store in nest.stores for part in (store.value, store.target)]
    main, *edges = across.segments(roots) if across else [Vectors.over((), 1)]
    together = 1
    if plain and not edges and (main.unroll == 1 or len(main.loops) == 1):
        together = _neighbours(nest, plain[-1]) if across else _short_rows(nest, plain[-1])
        main = replace(main, unroll=1) if together > 1 else main
        if across and together == 1 and main.unroll <= 2 and has_long_reduction(nest):
            together = min(ACCUMULATORS, estimate(plain[-1].extent))  # too few sums to hide their latency
    extents = [ceil_div(var.extent, together) if var is plain[-1] else var.extent for var in plain] + [main.steps]
    cut, chunk = _cut(extents, estimate(nest.operations))
    chunks = maximum(1, ceil_div(extents[cut], chunk))
    units = product(extents[:cut]) * chunks
    items = item_count(units, nest.operations, printer.target)

    with own_units(printer, units, items) as unit, ExitStack() as loops:
        *index, part = unflatten(unit, [*extents[:cut], chunks])
        index = [printer.variable("i", extent, i) for extent, i in zip(extents, index)]
        ranges = [(part * chunk, minimum(part * chunk + chunk, extents[cut])), *[(0, n) for n in extents[cut + 1 :]]]
        for (start, stop), extent in zip(ranges[:-1], extents[cut:]):
            index.append(loops.enter_context(printer.loop("i", stop, start=start, extent=extent, pragma="nounroll")))
        places = _neighbouring(printer, plain, index, together)

        def body(pieces: list[Piece]) -> None:
            row.write(_at_each(nest, pieces, places))

        if main.steps != 0:
            with printer.loop("i", ranges[-1][1], start=ranges[-1][0], extent=main.steps, pragma="nounroll") as step:
                body(main.step(step))
        with printer.when(cut < len(plain) or not (main.has_tail or edges) or part >= chunks - 1):
            if main.has_tail:
                main.tail(printer, body)
            row.unrolled_taps = 1  # edges are short, so their code should be too
            for edge in edges:
                edge.walk(printer, body)
    return printer.finish("rows" if nest.phases else "map", items)


def _cut(extents: list[Size], operations: int) -> tuple[int, int]:
    """Which loop to cut into chunks, and their length."""
    cut, work = len(extents) - 1, max(1, operations // max(1, estimate(product(maximum(1, n) for n in extents))))
    while cut and isinstance(extent := extents[cut], int) and work * extent < _UNIT:
        cut, work = cut - 1, work * max(1, extent)
    return cut, max(1, _UNIT // work)


def _neighbouring(printer: Printer, loops: list[Var], index: list[Index], count: int) -> list[dict[Var, Index]]:
    """`count` places that differ in the last loop. At its end they step back to stay within it."""
    if count == 1:
        return [binding(loops, index)]
    last = loops[-1].extent - count
    if not nonnegative(last):
        places = [minimum(index[-1] * count + step, loops[-1].extent - 1) for step in range(count)]
        return [binding(loops, [*index[:-1], printer.variable("i", loops[-1].extent, place)]) for place in places]
    first = printer.variable("i", last + 1, minimum(index[-1] * count, last))
    return [binding(loops, [*index[:-1], first + step]) for step in range(count)]
