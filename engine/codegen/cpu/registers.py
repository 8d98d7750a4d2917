"""The parts of a register tile that contraction and Winograd share."""

from dataclasses import dataclass

from engine.codegen.cpu.tiles import Tile
from engine.codegen.lanes import Register, at_lane, lane
from engine.codegen.printer import Printer
from engine.dtypes import DType
from engine.ir.index import Index, Size, Truth, ceil_div, minimum
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch, Memory

_CACHE_LINE = 64


def accumulators(printer: Printer, tile: Tile, initial: Scalar) -> list[list[Register]]:
    return [[printer.register("total", initial, tile.width) for _ in range(tile.vectors)] for _ in range(tile.rows)]


def spill(printer: Printer, totals: list[list[Register]], memory: Memory, start: Index, row_stride: int) -> None:
    for row, registers in enumerate(totals):
        for vector, total in enumerate(registers):
            printer.store(memory.at(start + row * row_stride + vector * total.width + lane(total.width)), total)


@dataclass(frozen=True)
class Prefetcher:
    """While `turns` tiles take their turns at one panel, spreads the loading of the next over all their steps."""

    tile: Tile
    depth: Size
    turn: Index
    turns: Size
    lines: int = 1
    """How many it asks for at each step."""

    def keeps_up(self, dtype: DType) -> Truth:
        return self.turns * self.lines * (_CACHE_LINE // dtype.itemsize) >= self.tile.columns

    def step(self, printer: Printer, fetch: Fetch, done: Index) -> None:
        """`fetch` reads the panel at step `done`. Call it before the step's loads."""
        if "clang" not in printer.target.features:
            return
        line = _CACHE_LINE // fetch.memory.dtype.itemsize
        each = printer.variable("ahead", line + 1, minimum(ceil_div(self.tile.columns, self.turns * self.lines), line))
        next_panel = at_lane(fetch.offset, 0) + (self.depth - done) * self.tile.columns
        for number in range(self.lines):
            address = printer.index(next_panel + ((self.turn * self.depth + done) * self.lines + number) * each)
            printer.line(f"__builtin_prefetch({printer.pointer(fetch.memory).name} + ({address.text}), 0, 1);")
