"""Scatters: a copy of the data, and then the updates in order.

Each element has one owner, which alone applies the updates to it. So there are no races and no float atomics.
"""

from collections.abc import Mapping

from engine.codegen.algorithms.team import Team
from engine.codegen.cpu.vectors import native_width
from engine.codegen.lanes import floor_power_of_two, lane
from engine.codegen.routine import Routine, Stage
from engine.codegen.skeletons import write_algorithm, write_nest
from engine.ir.algorithms import Scatter
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, ceil_div, clamp, variable
from engine.ir.scalar import apply, variables
from engine.ir.tensor import Tensor
from engine.passes.address import Memory
from engine.passes.nest import Nest, Store
from engine.plan import Options, Target

_WORTH_AN_OWNER = {"cpu": 1 << 16, "gpu": 1 << 10}
_OWNERS_A_CORE = {"cpu": 1, "gpu": 4}


@write_algorithm.register
def scatter(node: Scatter, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    i = variable("i", node.size)
    copy = Nest(tuple(variables(i)), (Store(memories[node].at(i), memories[node.operands[0]].at(i)),))
    return [*write_nest(copy, target, Options()), (_Updates(node, memories, target).write(),)]


class _Updates:
    """Each part's rows are dealt out among some teams, all of which read all of that part's targets."""

    def __init__(self, node: Scatter, memories: Mapping[Tensor, Memory], target: Target) -> None:
        self._node = node
        self._team = Team(target)
        self._targets, self._updates, self._result = (memories[x] for x in (*node.operands[1:], node))
        self._count = node.operands[1].size // node.parts
        most = ceil_div(_OWNERS_A_CORE[target.family] * target.cores, node.parts)
        self._owners: Size = clamp(self._count * node.width // _WORTH_AN_OWNER[target.family], 1, most)
        if target.family == "cpu" and estimate(node.width) < native_width(target):
            self._owners = 1  # choosing costs as much as a short row does

    def write(self) -> Routine:
        node, team = self._node, self._team
        with team.units(node.parts * self._owners, self._updates.size * 4) as unit:
            walk = self._in_chunks if team.on_gpu else self._one_by_one
            walk(unit // self._owners * self._count, unit % self._owners)
        return team.finish("scatter", team.size // 8 + 4 if team.on_gpu else 0)

    def _row(self, update: Index) -> Index:
        rows = self._node.size // self._node.width
        return self._targets.at(update).as_index(rows, checked=False)

    def _owns(self, owner: Index, update: Index) -> str:
        printer = self._team.printer
        return f"{printer.index(self._row(update) % self._owners).text} == {printer.index(owner).text}"

    def _apply(self, update: Index, column: Index) -> None:
        node, printer = self._node, self._team.printer
        result = printer.view("result", "global", node.dtype, node.size, printer.pointer(self._result, write=True).name)
        old = result.at(self._row(update) * node.width + column, [column < node.width])
        new = self._updates.at(update * node.width + column, [column < node.width])
        printer.store(old, new if node.op == "set" else apply(node.op, old, new))

    def _one_by_one(self, first: Index, owner: Index) -> None:
        printer, width = self._team.printer, self._node.width
        lanes = min(native_width(self._team.target), floor_power_of_two(estimate(width)))
        with (
            printer.loop("u", self._count) as number,
            printer.block(f"if ({self._owns(owner, first + number)})"),
            printer.loop("j", ceil_div(width, lanes)) as j,
        ):
            self._apply(first + number, j * lanes + lane(lanes))

    def _in_chunks(self, first: Index, owner: Index) -> None:
        """The members mark which of a chunk's updates are the team's, and then all go through those."""
        team, printer, width = self._team, self._team.printer, self._node.width
        words, member = -(-team.size // 32), printer.index(team.member).text
        printer.line("local uint* marks = (local uint*)shared;")
        with printer.loop("chunk", ceil_div(self._count, team.size)) as chunk:
            printer.line(f"if ({member} < {words}) marks[{member}] = 0;")
            team.sync()
            with printer.when(chunk * team.size + team.member < self._count):
                mine = first + printer.variable("u", self._count, chunk * team.size + team.member)
                printer.line(f"if ({self._owns(owner, mine)}) atomic_or(marks + {member} / 32, 1u << {member} % 32);")
            team.sync()
            with (
                printer.loop("word", words) as word,
                printer.block(f"for (uint left = marks[{printer.index(word).text}]; left; left &= left - 1)"),
            ):
                bit = printer.variable("bit", 32, "31 - clz(left & -left)")
                update = first + printer.variable("u", self._count, chunk * team.size + word * 32 + bit)
                start = (team.member - self._row(update) * width) % team.size
                with printer.loop("column", width, start=start, step=team.size) as column:
                    self._apply(update, column)
            team.sync()
