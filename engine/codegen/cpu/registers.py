"""The parts of a register tile that contraction and Winograd share."""

from engine.codegen.cpu.tiles import Tile
from engine.codegen.lanes import Register, at_lane, lane
from engine.codegen.printer import Printer
from engine.ir.index import Index, Size, ceil_div, minimum
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch, Memory

_CACHE_LINE = 64


def accumulators(printer: Printer, tile: Tile, initial: Scalar) -> list[list[Register]]:
    return [[printer.register("total", initial, tile.width) for _ in range(tile.vectors)] for _ in range(tile.rows)]


def spill(printer: Printer, totals: list[list[Register]], memory: Memory, start: Index, row_stride: int) -> None:
    for row, registers in enumerate(totals):
        for vector, total in enumerate(registers):
            printer.store(memory.at(start + row * row_stride + vector * total.width + lane(total.width)), total)


def prefetch_next_panel(
    printer: Printer, fetch: Fetch, tile: Tile, done: Index, depth: Size, turn: Index, turns: Size
) -> None:
    """While `turns` tiles take their turns at one panel, spreads the loading of the next panel over all their steps.

    `fetch` reads the panel at step `done` of `depth`.
    """
    if "clang" not in printer.target.features:
        return
    each_step = printer.variable(
        "ahead", _CACHE_LINE + 1, minimum(ceil_div(tile.columns, turns), _CACHE_LINE // fetch.memory.dtype.itemsize)
    )
    next_panel = at_lane(fetch.offset, 0) + (depth - done) * tile.columns
    address = printer.index(next_panel + (turn * depth + done) * each_step)
    printer.line(f"__builtin_prefetch({printer.pointer(fetch.memory).name} + ({address.text}), 0, 1);")
