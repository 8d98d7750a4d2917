"""Maps and reductions on a GPU.

A team of threads takes each row. Neighbouring threads and their vector lanes run either *along* a row or *across*
rows, whichever memory does. A short row is written out in full, so that its later phases find its values in registers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from engine.codegen.gpu.group import Group
from engine.codegen.gpu.row_schedules import RowSchedule, Walk, row_schedules
from engine.codegen.gpu.size_classes import stage_of
from engine.codegen.gpu.teams import Team
from engine.codegen.lanes import lane, width_of
from engine.codegen.phases import accumulate, across_lanes, neutral, next_reductions, placed, replaced, spread
from engine.codegen.routine import Routine, Stage
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, Truth, Var, ceil_div
from engine.ir.scalar import Reduction, Scalar, variables
from engine.passes.address import Fetch, Placement
from engine.passes.nest import Nest, Store, trips
from engine.plan import Target


def rows(nest: Nest, target: Target) -> Stage:
    return stage_of(row_schedules(nest, target), lambda schedule: _Rows(nest, schedule, target).write())


@dataclass(frozen=True)
class _Piece:
    """One thread's vector of some loops. One that is not `wanted` repeats another thread's, and must have no effect."""

    placement: Placement
    wanted: tuple[Truth, ...]


def _vectors(walk: Walk) -> Size:
    return ceil_div(trips(walk.loops), walk.width)


class _Rows:
    def __init__(self, nest: Nest, schedule: RowSchedule, target: Target) -> None:
        self._nest = nest
        self._schedule = schedule
        self._teams = schedule.threads // schedule.team
        self._group = group = Group(target, schedule.threads, self._group_count())
        if schedule.along:
            self._slot, self._member = group.digits(group.thread, slot=self._teams, member=schedule.team)
        else:
            self._member, self._slot = group.digits(group.thread, member=schedule.team, slot=self._teams)
        self._team = Team(group, schedule.team, 1 if schedule.along else self._teams)
        self._kept: dict[Walk, list[_Piece]] = {}

    def _group_count(self) -> Size:
        schedule = self._schedule
        if patch := schedule.patch:
            across, down = patch.groups(schedule.outer)
            return trips(schedule.outer.loops[:-2]) * across * down
        return ceil_div(_vectors(schedule.outer), self._teams * schedule.repeats)

    def write(self) -> Routine:
        pieces = self._patch() if self._schedule.patch else self._run()
        finished = [(piece, self._reduce_all(placed(self._nest.stores, piece.placement))) for piece in pieces]
        self._store_rows(finished)
        return self._group.routine("rows" if self._nest.phases else "map")

    def _run(self) -> list[_Piece]:
        """The group takes rows that follow each other."""
        repeats = self._schedule.repeats
        numbers = [(self._group.number * repeats + turn) * self._teams + self._slot for turn in range(repeats)]
        channels = self._schedule.channels
        each = [spread(channels, position) for position in range(estimate(trips(channels)))]
        return [piece for number in numbers for piece in self._pieces(self._schedule.outer, number, each)]

    def _patch(self) -> list[_Piece]:
        """The group takes a rectangle, so that both sides of a transpose move whole runs of memory."""
        group, outer, patch = self._group, self._schedule.outer, self._schedule.patch
        assert patch
        *others, read, written = outer.loops
        across, down = patch.groups(outer)
        rest, y, x = group.digits(group.number, rest=trips(others), y=down, x=across)
        high, column, low = group.digits(self._slot, high=patch.rows // patch.run, column=patch.vectors, low=patch.run)
        wanted_row = y * patch.rows + high * patch.run + low
        at = spread(others, rest) | {read: group.clamped("row", wanted_row, read.extent)}
        pieces = []
        for turn in range(patch.repeats):
            number = (x * patch.repeats + turn) * patch.vectors + column
            (piece,) = self._pieces(Walk((written,), outer.width), number, [at])
            pieces.append(_Piece(piece.placement, (*piece.wanted, wanted_row < read.extent)))
        return pieces

    def _pieces(self, walk: Walk, number: Index, others: Sequence[Mapping[Var, Index]] = ({},)) -> list[_Piece]:
        """One vector, at each of some values of other loops."""
        position = self._group.clamped("vector", number, _vectors(walk)) * walk.width + lane(walk.width)
        active = [position < trips(walk.loops)] if trips(walk.loops) % walk.width != 0 else []
        at = spread(walk.loops, position)
        return [_Piece(Placement({**at, **other}, active), (number < _vectors(walk),)) for other in others]

    def _walk(self, walk: Walk, body: Callable[[list[_Piece]], None]) -> None:
        """Shares a phase's vectors among the team."""
        team = self._schedule.team
        steps = self._schedule.steps(walk)
        if steps is None:
            with self._group.loop("j", _vectors(walk), self._member, team, pragma="unroll 4") as number:
                body(self._pieces(walk, number))
            return
        if walk not in self._kept:
            self._kept[walk] = [x for step in range(steps) for x in self._pieces(walk, step * team + self._member)]
        body(self._kept[walk])

    def _reduce_all(self, stores: list[Store]) -> list[Store]:
        while reductions := next_reductions(stores):
            stores = replaced(stores, self._reduce(reductions))
        return stores

    def _reduce(self, reductions: list[Reduction]) -> dict[Scalar, Scalar]:
        group, walk = self._group, self._schedule.walk(reductions[0].axes)
        totals = [group.register("total", neutral(node), max(walk.width, width_of(node))) for node in reductions]

        def body(pieces: list[_Piece]) -> None:
            for piece in pieces:
                counts = [*piece.wanted, *piece.placement.active]
                for node, total in zip(reductions, totals):
                    accumulate(group, node, total, [piece.placement(x) for x in node.arguments], counts)

        self._walk(walk, body)
        return {
            node: self._team.fold(node, across_lanes(group, node, total, walk.width))
            for node, total in zip(reductions, totals)
        }

    def _store_rows(self, finished: list[tuple[_Piece, list[Store]]]) -> None:
        inner = {var for axes in self._nest.phases for var in axes}
        whole_rows = []
        for row, stores in finished:
            by_loops: dict[tuple[Var, ...], list[Store]] = {}
            for store in stores:
                by_loops.setdefault(tuple(var for var in variables(store.target) if var in inner), []).append(store)
            whole_rows.append(((*row.wanted, self._member < 1), by_loops.pop((), [])))
            for axes, together in by_loops.items():
                self._store_along(self._schedule.walk(axes), row, together)
        self._store(whole_rows)

    def _store_along(self, walk: Walk, row: _Piece, stores: list[Store]) -> None:
        self._walk(
            walk, lambda pieces: self._store([(row.wanted + x.wanted, placed(stores, x.placement)) for x in pieces])
        )

    def _store(self, batches: Sequence[tuple[tuple[Truth, ...], list[Store]]]) -> None:
        """All loads come before the first store, so that they are in flight together."""
        group = self._group
        for store in (store for _, stores in batches for store in stores):
            if not (isinstance(store.value, Fetch) and store.value.memory.dtype.widens_to):
                group.value(store.value)
        for wanted, stores in batches:
            with group.when(*wanted if stores else ()):
                for store in stores:
                    group.store(store.target, store.value)
