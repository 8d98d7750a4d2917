"""Kernels for the nodes that hold a program: a recurrence's whole loop over time, and folds of varying length."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TypeAlias

from engine.codegen.algorithms.team import Team
from engine.codegen.cpu.vectors import native_width
from engine.codegen.lanes import floor_power_of_two, lane, width_of
from engine.codegen.phases import accumulate, neutral
from engine.codegen.printer import Printer
from engine.codegen.routine import Routine, Stage
from engine.codegen.skeletons import write_algorithm
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, ceil_div, flatten, minimum, product, unflatten
from engine.ir.nested import STEP, Ragged, Recurrence, placeholders
from engine.ir.rewrite import binding
from engine.ir.scalar import Reduction, Scalar, scalar
from engine.ir.tensor import Contract, Indices, Tensor
from engine.passes.address import Addressing, Memory, Placement
from engine.plan import Target

_VECTORS = 4
_ROWS = 4
"""A CPU's register tile is this many rows of a product, by some vectors."""
_MOST_TRIPS = 1 << 28

_Place: TypeAlias = Callable[[Scalar], Scalar]


def _store_elements(
    printer: Printer, target: Scalar, body: Scalar, places: Sequence[_Place], stops: Sequence[Index] = ()
) -> None:
    """Computes and stores several elements. Those of a reduction share its loops, which `stops` may end."""
    values = [place(body) for place in places]
    if isinstance(body, Reduction):
        totals = [printer.register("total", neutral(body), width_of(place(target))) for place in places]
        with ExitStack() as loops:
            stops = stops or [axis.extent for axis in body.axes]
            inner = Placement(binding(body.axes, [loops.enter_context(printer.loop("k", stop)) for stop in stops]))
            for total, place in zip(totals, places):
                accumulate(printer, body, total, [inner(place(x)) for x in body.arguments])
        values = [printer.current(total) for total in totals]
    for place, value in zip(places, values):
        printer.store(place(target), value)


class _Tiles:
    """Cuts a shape into tiles along its last axis: a few vectors on a CPU, and one element on a GPU."""

    def __init__(self, shape: Sequence[Size], vectors: int, target: Target) -> None:
        *self._rest, self._last = shape or [1]
        self._rank, typical = len(shape), estimate(self._last)
        self._width = min(native_width(target), floor_power_of_two(typical)) if target.family == "cpu" else 1
        self._vectors = min(vectors, -(-typical // self._width)) if target.family == "cpu" else 1
        self.shape = [*self._rest, ceil_div(self._last, self._width * self._vectors)]

    def places(self, axes: Indices, lanes: Indices, tile: Sequence[Index]) -> list[_Place]:
        """One for each vector. Only what moves along the last axis is masked past its end."""
        outer = Placement(binding(axes[:-1], (*lanes, *tile)[: len(axes) - 1]))

        def place(vector: int) -> _Place:
            column = (tile[-1] * self._vectors + vector) * self._width + lane(self._width)
            last = Placement(binding(axes[-1:], [column if self._rank else lanes[-1]]), [column < self._last])
            return lambda node: last(outer(node))

        return list(map(place, range(self._vectors)))


@write_algorithm.register
def ragged(node: Ragged, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    team, addressing = Team(target), Addressing({}, set())
    addressing.memories = {inner: memories[x] for inner, x in zip(placeholders(node.operands), node.operands)}
    tiles = _Tiles(node.shape, _VECTORS, target)
    printer, count = team.printer, product(tiles.shape)
    with (
        team.units(ceil_div(count, team.size), node.size * 64) as unit,
        printer.when(unit * team.size + team.member < count),
    ):
        tile = unflatten(printer.variable("tile", count, unit * team.size + team.member), tiles.shape)
        places = tiles.places(node.axes, (), tile)
        counts = [places[0](addressing(x.body)) for x in node.counts]
        stops = [count.as_index(_MOST_TRIPS, checked=False) for count in counts]
        result = memories[node].at(flatten(node.axes, node.shape))
        _store_elements(printer, result, addressing(node.reduction.body), places, stops)
    return [(team.finish("ragged"),)]


@write_algorithm.register
def recurrence(node: Recurrence, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    """Where the rows of a product share their weights, and there are enough, a core takes many at once."""
    groups, rows = node.updates[0].shape[:2]
    shared = any(
        stage.axes[1] not in factor.leaves
        for stage in node.stages
        if isinstance(stage, Contract)
        for factor in stage.body.operands
    )
    cuts = ceil_div(target.cores, groups)
    spare = rows - 2 * cuts if shared and target.family == "cpu" else -1

    def routine(span: Size, tile: int, when: Size = 0) -> Routine:
        return _Steps(node, memories, target, span, tile).write(when)

    if not isinstance(spare, int):
        return [(routine(ceil_div(rows, cuts), _ROWS, spare), routine(1, 1))]
    span = ceil_div(rows, cuts) if spare >= 0 else 1
    return [(routine(span, min(_ROWS, estimate(span))),)]


class _Steps:
    """A team takes `span` rows of one group through every step. The states live in their place in the result."""

    def __init__(self, node: Recurrence, memories: Mapping[Tensor, Memory], target: Target, span: Size, tile: int):
        self._node = node
        self._memories = memories
        self._span = span
        self._tile = tile
        self._team = Team(target, min(1024, max(estimate(product(stage.shape[2:])) for stage in node.stages)))
        self._printer = self._team.printer

    def write(self, when: Size) -> Routine:
        node, team = self._node, self._team
        groups, rows = node.updates[0].shape[:2]
        blocks, inner = ceil_div(rows, self._span), placeholders(node.operands)
        histories, finals = node.pieces[: len(node.emitted)], node.pieces[len(node.emitted) :]
        with team.units(groups * blocks, node.operations) as unit:
            self._group, self._first = unit // blocks, unit % blocks * self._span
            self._rows = minimum(self._span, rows - self._first) if self._span != 1 else 1
            for initial, (start, _) in zip(node.operands, finals):
                self._copy(initial, self._memories[initial], self._view(node, start))
            team.sync()
            with self._printer.loop("step", node.steps) as step:
                addressing = Addressing({}, set())
                addressing.replace(STEP[()], scalar(step))
                addressing.memories = {x: self._memories[operand] for x, operand in zip(inner, node.operands)}
                addressing.memories |= {x: self._view(node, start) for x, (start, _) in zip(inner, finals)}
                for stage in node.stages:
                    addressing.memories[stage] = self._view(stage, 0)
                    self._compute(stage, addressing.memories[stage], addressing(stage.body), step % 2)
                    team.sync()
                for x, (start, _) in zip(node.emitted, histories):
                    self._copy(x, addressing.memories[x], self._view(node, start + step * x.size))
                for update, state in zip(node.updates, inner):
                    self._copy(update, addressing.memories[update], addressing.memories[state])
                team.sync()
        return team.finish("recurrence", when=when)

    def _view(self, tensor: Tensor, start: Index) -> Memory:
        """A fresh name for the result or a stage's scratch, which keeps its loads within the current step."""
        stages, printer = list[Tensor](self._node.stages), self._printer
        memory = (
            self._memories[tensor]
            if tensor is self._node
            else Memory(f"stage{stages.index(tensor)}", tensor.dtype, tensor.size)
        )
        address = f"{printer.pointer(memory, write=True).name} + {printer.named(start).text}"
        return printer.view("part", "global", tensor.dtype, tensor.size, address)

    def _copy(self, tensor: Tensor, source: Memory, target: Memory) -> None:
        offset = flatten(tensor.axes, tensor.shape)
        self._compute(tensor, target, source.at(offset))

    def _compute(self, tensor: Tensor, memory: Memory, body: Scalar, backward: Index = 0) -> None:
        """A CPU walks a product's weights `backward` at every other step, to start with those still in cache."""
        team, printer, is_sum = self._team, self._printer, isinstance(body, Reduction)
        height = self._tile if is_sum else 1
        vectors = 1 if not is_sum else _VECTORS if height == 1 or native_width(team.target) == 16 else _VECTORS // 2
        tiles = _Tiles(tensor.shape[2:], vectors, team.target)
        result = memory.at(flatten(tensor.axes, tensor.shape))
        with ExitStack() as loops:

            def tile_loops() -> Sequence[Index]:
                if team.on_gpu:
                    return unflatten(loops.enter_context(team.each("tile", product(tiles.shape))), tiles.shape)
                *outer, last = [loops.enter_context(printer.loop("tile", size)) for size in tiles.shape]
                mirrored = last + backward * (tiles.shape[-1] - 1 - 2 * last)
                return [*outer, printer.variable("column", tiles.shape[-1], mirrored) if is_sum else last]

            # A product's weights stay in cache while the rows pass by.
            tile = tile_loops() if is_sum else None
            block = loops.enter_context(printer.loop("row", ceil_div(self._rows, height)))
            numbers = [self._first + minimum(block * height + k, self._rows - 1) for k in range(height)]
            rows = [printer.variable("r", tensor.shape[1], number) for number in numbers]
            tile = tile or tile_loops()
            places = [place for row in rows for place in tiles.places(tensor.axes, (self._group, row), tile)]
            _store_elements(printer, result, body, places)
