"""Brings a block of an operand into local memory, as the tiles that tensor cores read.

A plain load in the right type is copied in the background, in the largest pieces that are aligned. Anything else is
computed in registers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from engine.codegen.gpu import primitives
from engine.codegen.gpu.formats import LINE_BYTES, Format
from engine.codegen.gpu.group import Group
from engine.codegen.gpu.matrices import Operand, is_one_access
from engine.codegen.lanes import at_lane, lane
from engine.ir.index import Index, Var
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch


def _copied_bytes(operand: Operand, format: Format) -> int:
    """The largest aligned piece in which an operand can be copied as it is, or 0."""
    batch, side, k = (Var(name, 1 << 20) for name in ("batch", "side", "piece"))
    for size in (16, 8, 4):
        width = size // format.storage.itemsize
        probe = operand.at(batch, side, k * width + lane(width))
        if isinstance(probe, Fetch) and probe.memory.dtype is format.storage_of(probe) and is_one_access(probe, width):
            return size
    return 0


def is_copied_in_chunks(operand: Operand, format: Format) -> bool:
    return _copied_bytes(operand, format) == 16


@dataclass(frozen=True, eq=False)
class Staging:
    """`lines` tiles of `rows` rows, one after another."""

    group: Group
    format: Format
    operand: Operand
    rows: int
    lines: int = 1

    @property
    def tile_bytes(self) -> int:
        return self.rows * LINE_BYTES

    @property
    def nbytes(self) -> int:
        return self.lines * self.tile_bytes

    @cached_property
    def _piece(self) -> tuple[int, bool]:
        """How many elements a thread moves at once, and whether they can be copied as they are."""
        if size := _copied_bytes(self.operand, self.format):
            return size // self.format.storage.itemsize, True
        is_long = not self.operand.runs_along_side and self.operand.depth[-1].extent % 4 == 0
        return 4 if is_long else 4 // self.format.storage.itemsize, False

    def fill(self, start: Index, batch: Index, top: Index, first: Index) -> None:
        """Takes the rows from `top` on, and the depth from `first` on. `start` is a byte of local memory."""
        width, is_copy = self._piece
        with self.pieces() as (row, k, place):
            self._put(start, place, self.operand.at(batch, top + row, first + k + lane(width)), is_copy)

    @contextmanager
    def pieces(self) -> Iterator[tuple[Index, Index, Index]]:
        """A loop over this thread's pieces: the row, the depth, and the element of the tiles at which each starts."""
        group, line, width = self.group, self.format.line, self._piece[0]
        across, chunk = self.lines * line // width, line // 8 // width
        count = self.rows * across
        with group.unrolled("turn", -(-count // group.size)) as turn:
            number = turn * group.size + group.thread
            with group.when(number < count):
                number = number if (number < count) is True else group.variable("piece", count, number)
                if self.operand.runs_along_side:
                    row, k = number // chunk % self.rows, number // (chunk * self.rows) * chunk + number % chunk
                else:
                    row, k = number // across, number % across
                yield row, k * width, self._place(row, k * width)

    def _place(self, row: Index, k: Index) -> Index:
        group, line = self.group, self.format.line
        chunk = line // 8
        swizzled = group.variable("chunk", 8, f"{group.named(k // chunk % 8).text} ^ {group.named(row % 8).text}")
        return (k // line * self.rows + row) * line + swizzled * chunk + k % chunk

    def _put(self, start: Index, place: Index, value: Scalar, is_copy: bool) -> None:
        group, storage, width = self.group, self.format.storage_of(self.operand.value), self._piece[0]
        if is_copy and isinstance(value, Fetch):
            source = f"{group.pointer(value.memory).name} + ({group.index(at_lane(value.offset, 0)).text})"
            home, wanted = group.address(start + place * storage.itemsize), group.condition(*value.guards).text
            group.run(primitives.copy(width * storage.itemsize)(group, home, f"(global const char*)({source})", wanted))
        else:
            tile = group.view("tile", "local", storage, self.nbytes // storage.itemsize, group.address(start))
            group.store(tile.at(place + lane(width)), value)
