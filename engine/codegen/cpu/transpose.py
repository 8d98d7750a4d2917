"""Maps that read along one loop and write along another: squares of vectors are transposed in registers."""

from dataclasses import dataclass

from engine.codegen.cpu.vectors import native_width
from engine.codegen.cpu.work import item_count, own_units
from engine.codegen.lanes import Register, floor_power_of_two, lane
from engine.codegen.phases import fetches, placed, slowest_first, spread
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine
from engine.codegen.types import register_type
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Var, ceil_div, maximum, minimum, stride, unflatten
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch, Memory, Placement
from engine.passes.nest import Nest, trips
from engine.plan import Target

_MIN_WIDTH = 8
_SQUARES = 4
"""Side by side in a unit, so that whole runs of cache lines are written."""
_WORTHWHILE = 1 << 12


@dataclass(frozen=True)
class Transposition:
    """Stores are contiguous along `written`, and `sources` along `read`."""

    written: Var
    read: Var
    sources: tuple[Fetch, ...]
    width: int


def as_transposition(nest: Nest, target: Target) -> Transposition | None:
    store = nest.stores[0].target
    if nest.phases or not isinstance(store, Fetch) or estimate(trips(nest.outer)) < _WORTHWHILE:
        return None
    for written in (var for var in nest.outer if stride(store.offset, var) == 1):
        for read in (var for var in nest.outer if var is not written):
            sources = [
                fetch
                for fetch in fetches(*[store.value for store in nest.stores])
                if stride(fetch.offset, read) == 1 and estimate(stride(fetch.offset, written) or 0) >= _MIN_WIDTH
            ]
            shortest = min(estimate(written.extent), estimate(read.extent), native_width(target))
            if 0 < len(sources) <= 4 and shortest >= min(_MIN_WIDTH, native_width(target)):
                return Transposition(written, read, tuple(sources), floor_power_of_two(shortest))
    return None


def transposed(printer: Printer, rows: list[Scalar]) -> list[Scalar]:
    """Each round deals the even and the odd lanes of neighbouring rows to the two halves of the square."""
    width, dtype = len(rows), rows[0].dtype
    values = [printer.value(row, width) for row in rows]
    for _ in range(width.bit_length() - 1):
        kind = register_type(dtype, width)
        named = [value if value.text.isidentifier() else printer.name(kind, value) for value in values]
        values = [
            printer.name(kind, a._replace(text=f"({kind})({a.text}.{half}, {b.text}.{half})", depth=printer.depth))
            for half in ("even", "odd")
            for a, b in zip(named[::2], named[1::2])
        ]
    return [Register(value.text, dtype, width, value.depth) for value in values]


def transpose(nest: Nest, view: Transposition, target: Target) -> Routine:
    """Serves extents of at least one vector, and says so in `when`. The last square steps back to stay whole."""
    printer, width, written, read = Printer(target), view.width, view.written, view.read
    others = slowest_first([var for var in nest.outer if var not in (written, read)], view.sources)
    squares = ceil_div(written.extent, width)
    shape = [trips(others), ceil_div(squares, _SQUARES), ceil_div(read.extent, width)]
    units = shape[0] * shape[1] * shape[2]
    items = item_count(units, nest.operations, target)

    def start(stem: str, extent: Size, square: Index) -> Index:
        return printer.variable(stem, maximum(1, extent - width + 1), minimum(square * width, extent - width))

    with own_units(printer, units, items) as unit:
        rest, strip, square = (printer.variable("i", *pair) for pair in zip(shape, unflatten(unit, shape)))
        at, top = spread(others, rest), start("top", read.extent, square)
        count = minimum(_SQUARES, squares - strip * _SQUARES)
        tiles: list[Memory] = [printer.array("tile", x.dtype, width * width * _SQUARES) for x in view.sources]
        with printer.loop("s", count) as s:
            left = start("left", written.extent, strip * _SQUARES + s)
            for source, tile in zip(view.sources, tiles):
                rows = [Placement({**at, read: top + lane(width), written: left + n})(source) for n in range(width)]
                for row, value in enumerate(transposed(printer, rows)):
                    printer.store(tile.at((row * _SQUARES + s) * width + lane(width)), value)
        with printer.loop("r", width) as r, printer.loop("s", count) as s:
            left = start("left", written.extent, strip * _SQUARES + s)
            place = Placement({**at, read: top + r, written: left + lane(width)})
            for source, tile in zip(view.sources, tiles):
                place.replace(source, tile.at((r * _SQUARES + s) * width + lane(width)))
            for store in placed(nest.stores, place):
                printer.store(store.target, store.value)
    return printer.finish("transpose", items, when=minimum(written.extent, read.extent) - width)
