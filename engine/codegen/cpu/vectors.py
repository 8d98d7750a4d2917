"""Walks loops in whole vectors and a tail."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from engine.codegen.lanes import floor_power_of_two, lane
from engine.codegen.phases import placed, spread
from engine.codegen.printer import Printer
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Truth, Var, ceil_div, flatten, stride, total
from engine.ir.scalar import Reduction, Scalar, walk
from engine.passes.address import Fetch, Placement
from engine.passes.boundaries import stretches
from engine.passes.nest import Store, trips
from engine.plan import Target

_WORTH_CUTTING = 40
"""A shorter line under a window is quicker with masks than with its edges taken apart."""
WIDEST = 16
"""OpenCL's longest vector. Where it takes several registers their instructions alternate, which hides their latency."""


def native_width(target: Target) -> int:
    return min(WIDEST, target.vector_bytes // 4)


def register_count(target: Target) -> int:
    """AVX2 has 16 vector registers, and AVX-512 and NEON have 32."""
    return 16 if target.vector_bytes == 32 else 32


@dataclass(frozen=True)
class Piece:
    """One vector's worth of some loops."""

    values: Mapping[Var, Index] = field(default_factory=dict)
    active: tuple[Truth, ...] = ()
    """The lanes that are within the loops."""
    counts: tuple[Truth, ...] = ()
    """The lanes that no earlier piece has covered. A tail may step back over those, which only a reduction minds."""

    def placement(self, others: Mapping[Var, Index] | None = None) -> Placement:
        return Placement({**self.values, **(others or {})}, self.active)


@dataclass(frozen=True)
class Vectors:
    """`length` positions of some loops flattened into one, taken `unroll` vectors of `width` lanes at a step."""

    loops: tuple[Var, ...]
    width: int
    unroll: int
    start: int
    length: Size

    @classmethod
    def over(cls, loops: Sequence[Var], width: int, unroll: int = 1) -> Vectors:
        return cls(tuple(loops), width, unroll, 0, trips(loops))

    @property
    def steps(self) -> Size:
        return self.length // (self.width * self.unroll)

    @property
    def position(self) -> Index:
        return flatten(self.loops, [var.extent for var in self.loops])

    @property
    def has_tail(self) -> bool:
        return self.length != self.steps * self.width * self.unroll

    def reads_whole(self, fetch: Fetch) -> bool:
        """Whether `fetch` is one vector in memory, or the same in every lane."""
        moved = total(var * (stride(fetch.offset, var) or 0) for var in self.loops)
        return fetch.leaves.isdisjoint(self.loops) or moved == self.position

    def unrolled(self, times: int) -> Vectors:
        """Takes up to `times` vectors a step, where that leaves no long tail."""
        vectors = ceil_div(self.length, self.width)
        if self.unroll > 1:
            return self
        if not isinstance(vectors, int):
            return replace(self, unroll=min(times, 4))
        even = [n for n in range(2, times + 1) if vectors % n == 0]
        return replace(self, unroll=times if vectors > 4 * times else max(even, default=1))

    def widened(self) -> Vectors:
        """Takes the widest vectors if the walk is long, and as many fewer at a step."""
        is_long = estimate(self.length, typical=1) >= 8 * WIDEST
        if not is_long or self.width < 4 or (len(self.loops) > 1 and self.unroll * self.width % WIDEST):
            return self
        return replace(self, width=WIDEST, unroll=max(1, self.unroll * self.width // WIDEST))

    def segments(self, roots: Sequence[Scalar]) -> list[Vectors]:
        """Cuts the walk at the boundaries of pads and concats, so that most of it checks nothing. Longest first."""
        each = trips(self.loops[1:]) if self.width > 1 else None
        least = _WORTH_CUTTING if any(isinstance(node, Reduction) for node in walk(*roots)) else 1.5 * self.width
        if not (isinstance(self.length, int) and isinstance(each, int)) or self.length < least:
            return [self]
        parts = [(first * each, count * each) for first, count in stretches(roots, self.loops[0])]
        return [
            replace(self, width=min(self.width, floor_power_of_two(length)), start=start, length=length)
            for start, length in sorted(parts, key=lambda part: -part[1])
        ]

    def piece(self, start: Index, active: Sequence[Truth] = (), counts: Sequence[Truth] = ()) -> Piece:
        return Piece(spread(self.loops, self.start + start + lane(self.width)), tuple(active), (*active, *counts))

    def step(self, number: Index) -> list[Piece]:
        return [self.piece((number * self.unroll + part) * self.width) for part in range(self.unroll)]

    def tail(self, printer: Printer, body: Callable[[list[Piece]], None]) -> None:
        length, width = self.length, self.width
        done = self.steps * self.unroll
        if isinstance(length, int) and isinstance(done, int):
            starts = range(done * width, length, width)
            backs = [max(0, start + width - length) for start in starts]
            body([self.piece(start - back, counts=[lane(width) >= back]) for start, back in zip(starts, backs)])
            return
        with printer.loop("rest", ceil_div(length, width), start=done) as number:
            body([self.piece(number * width, [number * width + lane(width) < length])])

    def walk(self, printer: Printer, body: Callable[[list[Piece]], None]) -> None:
        if self.steps != 0:
            with printer.loop("j", self.steps) as number:
                body(self.step(number))
        if self.has_tail:
            self.tail(printer, body)

    def store(self, printer: Printer, stores: Sequence[Store], at: Mapping[Var, Index]) -> None:
        def body(pieces: list[Piece]) -> None:
            for store in [store for piece in pieces for store in placed(stores, piece.placement(at))]:
                printer.store(store.target, store.value)

        self.walk(printer, body)
