"""A recurrence's whole loop over time, in one kernel."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from engine.codegen.algorithms.elements import VECTORS, Tiles, store_elements
from engine.codegen.algorithms.team import Team
from engine.codegen.cpu.vectors import native_width
from engine.codegen.routine import Routine, Stage
from engine.codegen.skeletons import write_algorithm
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, ceil_div, flatten, minimum, product, unflatten
from engine.ir.nested import STEP, Recurrence, placeholders
from engine.ir.scalar import Reduction, Scalar, scalar
from engine.ir.tensor import Contract, Tensor
from engine.passes.address import Addressing, Memory
from engine.plan import Target

_ROWS = 4
"""The rows of a product that a CPU holds in registers at once."""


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
        self._homes: dict[Tensor, Memory] = {node: memories[node]}
        self._homes |= {x: Memory(f"stage{number}", x.dtype, x.size) for number, x in enumerate(node.stages)}
        self._group: Index = 0
        self._first: Index = 0
        self._rows: Index = 1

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
        printer = self._printer
        address = f"{printer.pointer(self._homes[tensor], write=True).name} + {printer.named(start).text}"
        return printer.view("part", "global", tensor.dtype, tensor.size, address)

    def _copy(self, tensor: Tensor, source: Memory, target: Memory) -> None:
        offset = flatten(tensor.axes, tensor.shape)
        self._compute(tensor, target, source.at(offset))

    def _compute(self, tensor: Tensor, memory: Memory, body: Scalar, backward: Index = 0) -> None:
        """A CPU walks a product's weights `backward` at every other step, to start with those still in cache."""
        is_sum, target = isinstance(body, Reduction), self._team.target
        height = self._tile if is_sum else 1
        has_room = height == 1 or native_width(target) == 16
        tiles = Tiles(tensor.shape[2:], (VECTORS if has_room else VECTORS // 2) if is_sum else 1, target)
        with ExitStack() as loops:
            if is_sum:  # its weights stay in cache while the rows pass by
                tile, rows = self._each_tile(loops, tiles, backward), self._each_row(loops, tensor, height)
            else:
                rows, tile = self._each_row(loops, tensor, height), self._each_tile(loops, tiles, 0)
            places = [place for row in rows for place in tiles.places(tensor.axes, (self._group, row), tile)]
            store_elements(self._printer, memory.at(flatten(tensor.axes, tensor.shape)), body, places)

    def _each_tile(self, loops: ExitStack, tiles: Tiles, backward: Index) -> Sequence[Index]:
        if self._team.on_gpu:
            return unflatten(loops.enter_context(self._team.each("tile", product(tiles.shape))), tiles.shape)
        *outer, last = [loops.enter_context(self._printer.loop("tile", size)) for size in tiles.shape]
        count = tiles.shape[-1]
        return [*outer, self._printer.variable("column", count, last + backward * (count - 1 - 2 * last))]

    def _each_row(self, loops: ExitStack, tensor: Tensor, height: int) -> list[Index]:
        """Takes `height` rows at a time. A short last block repeats its last row."""
        block = loops.enter_context(self._printer.loop("row", ceil_div(self._rows, height)))
        numbers = [self._first + minimum(block * height + k, self._rows - 1) for k in range(height)]
        return [self._printer.variable("r", tensor.shape[1], number) for number in numbers]
