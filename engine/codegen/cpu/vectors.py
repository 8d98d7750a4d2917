"""Chooses which loops become vector lanes, and walks them in whole vectors and a tail."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from engine.codegen.lanes import floor_power_of_two, is_gathered, lane, lane_in, pattern, windows
from engine.codegen.phases import placed
from engine.codegen.printer import Printer
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Truth, Var, ceil_div, flatten, leaves, stride, total, unflatten
from engine.ir.rewrite import binding
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch, Placement
from engine.passes.nest import Store, cost, outside_reductions, trips
from engine.plan import Target

_MAX_PERIOD = 9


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
    """Loops flattened into one, which takes `unroll` vectors of `width` lanes a step."""

    loops: tuple[Var, ...]
    width: int
    unroll: int = 1

    @property
    def steps(self) -> Size:
        return trips(self.loops) // (self.width * self.unroll)

    @property
    def position(self) -> Index:
        return flatten(self.loops, [var.extent for var in self.loops])

    @property
    def has_tail(self) -> bool:
        return trips(self.loops) != self.steps * self.width * self.unroll

    def reads_whole(self, fetch: Fetch) -> bool:
        """Whether `fetch` is one vector in memory, or the same in every lane."""
        return fetch.leaves.isdisjoint(self.loops) or self.position == total(
            var * (stride(fetch.offset, var) or 0) for var in self.loops
        )

    def piece(self, start: Index, active: Sequence[Truth] = (), counts: Sequence[Truth] = ()) -> Piece:
        index = unflatten(start + lane(self.width), [var.extent for var in self.loops])
        return Piece(binding(self.loops, index), tuple(active), (*active, *counts))

    def step(self, number: Index) -> list[Piece]:
        return [self.piece((number * self.unroll + part) * self.width) for part in range(self.unroll)]

    def tail(self, printer: Printer, body: Callable[[list[Piece]], None]) -> None:
        length, width = trips(self.loops), self.width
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

    def unrolled(self, times: int) -> "Vectors":
        """Takes up to `times` vectors a step, where that leaves no long tail."""
        vectors = ceil_div(trips(self.loops), self.width)
        if self.unroll > 1 or not isinstance(vectors, int):
            return self
        even = [n for n in range(2, times + 1) if vectors % n == 0]
        return Vectors(self.loops, self.width, max(even, default=times if vectors > 4 * times else 1))


def native_width(target: Target) -> int:
    return min(16, target.vector_bytes // 4)


def register_count(target: Target) -> int:
    """AVX2 has 16 vector registers, and AVX-512 and NEON have 32."""
    return 16 if target.vector_bytes == 32 else 32


def candidates(loops: Sequence[Var], anchor: Fetch | None, target: Target) -> list[Vectors]:
    """Each loop alone, and where `anchor`'s fastest loop is too short to fill a vector, that with the next ones."""

    def over(chosen: tuple[Var, ...]) -> Vectors:
        length = trips(chosen)
        width = min(native_width(target), floor_power_of_two(length) if isinstance(length, int) else 16)
        return Vectors(chosen, width, math.lcm(estimate(trips(chosen[1:])), width) // width)

    found = [over((var,)) for var in loops]
    chain: tuple[Var, ...] = ()
    while anchor and isinstance(span := trips(chain), int) and span < native_width(target):
        following = [var for var in loops if stride(anchor.offset, var) == span]
        if not following:
            break
        chain = (following[0], *chain)
        if len(chain) > 1 and over(chain).unroll <= _MAX_PERIOD:
            found.append(over(chain))
    return found


def effort(vectors: Vectors, roots: Sequence[Scalar], free: Collection[Scalar] = ()) -> float:
    """About how many instructions one element of `roots` takes, apart from reductions and `free` loads."""
    place = vectors.piece(Var("step", 1 << 20) * vectors.width * vectors.unroll).placement()
    accesses = [node for node in outside_reductions(*roots) if isinstance(node, Fetch) and node not in free]
    moving = [place.index(fetch.offset) for fetch in accesses if not fetch.leaves.isdisjoint(vectors.loops)]
    length = estimate(trips(vectors.loops))
    each_vector = cost(*roots) / 2 + sum(_access_effort(offset, vectors.width) for offset in moving)
    return each_vector * math.ceil(length / vectors.width) / length


def _access_effort(offset: Index, width: int) -> float:
    if not lane_in(leaves(offset)):
        return 1
    distances = pattern(offset, width)
    if distances is None:
        return (4 if is_gathered(offset) else 3) * width
    return 1 if distances == tuple(range(width)) else min(2 * len(windows(distances)[1]), 2 * width)
