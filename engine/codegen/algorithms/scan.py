"""Running totals. A CPU walks each line in order; a GPU's team cuts it into runs, and combines their totals."""

import math
from collections.abc import Mapping

from engine.codegen.algorithms.team import Lines, Team, ceil_power_of_two
from engine.codegen.cpu.vectors import native_width
from engine.codegen.lanes import floor_power_of_two, lane
from engine.codegen.routine import Routine, Stage
from engine.codegen.skeletons import write_algorithm
from engine.ir.algorithms import Scan
from engine.ir.functions import identity
from engine.ir.guards import estimate
from engine.ir.index import Index, Size, ceil_div, minimum, nonnegative
from engine.ir.scalar import Scalar, all_of, apply, const, where
from engine.ir.tensor import Tensor
from engine.passes.address import Memory
from engine.plan import Target

_VECTORS = 8
_RUN = 8
"""Consecutive elements that one member of a team takes at a time."""
_SHORT = 1024


@write_algorithm.register
def scan(node: Scan, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    source, result, length = memories[node.operands[0]], memories[node], node.shape[node.axis]
    if target.family == "cpu":
        return [(_in_order(node, source, result, target),)]
    if isinstance(length, int):
        return [(_in_runs(node, source, result, target, length),)]
    short = _in_runs(node, source, result, target, estimate(length), when=_SHORT - length)
    return [(short, _in_runs(node, source, result, target, _RUN * _SHORT))]


def _neutral(node: Scan) -> Scalar:
    return const(-math.inf if node.op == "logaddexp" else identity(node.op, node.dtype), node.dtype)


def _combined(node: Scan, a: Scalar, b: Scalar) -> Scalar:
    if node.op != "logaddexp":
        return apply(node.op, a, b)
    return a.call("max", b) + where(a.eq(b), 0, -abs(a - b)).call("exp").call("log1p")


def _in_order(node: Scan, source: Memory, result: Memory, target: Target) -> Routine:
    team, lines = Team(target), Lines.along(node, node.axis)
    printer, inner = team.printer, estimate(lines.inner)
    width = min(native_width(target), floor_power_of_two(inner))
    vectors = min(_VECTORS, -(-inner // width))
    blocks = ceil_div(lines.inner, vectors * width)
    with team.units(lines.outer * blocks, node.operations) as unit:
        totals = [printer.register("total", _neutral(node), width) for _ in range(vectors)]
        first = unit % blocks * vectors * width
        if nonnegative(last := lines.inner - vectors * width):  # the last block steps back to stay whole
            first = printer.variable("first", last + 1, minimum(first, last))
        with printer.loop("i", lines.length) as step:
            position = lines.length - 1 - step if node.reverse else step
            for number, total in enumerate(totals):
                column = first + number * width + lane(width)
                at = (unit // blocks * lines.length + position) * lines.inner + column, [column < lines.inner]
                printer.assign(total, _combined(node, printer.current(total), source.at(*at)))
                printer.store(result.at(*at), printer.current(total))
    return team.finish("scan")


def _in_runs(node: Scan, source: Memory, result: Memory, target: Target, typical: int, when: Size = 0) -> Routine:
    """A team takes a few lines side by side. Neighbouring members read neighbouring memory."""
    team, lines = Team(target), Lines.along(node, node.axis)
    printer, neutral = team.printer, _neutral(node)
    beside = min(ceil_power_of_two(estimate(lines.inner)), 32, team.size)
    runs = min(ceil_power_of_two(-(-typical // _RUN)), team.size // beside)
    together, spacing = team.size // runs, 1 if beside == 1 else team.size // runs
    run, slot = team.member // spacing % runs, team.member // runs if beside == 1 else team.member % together

    def exchanged(value: Scalar) -> Memory:
        """Every member's value."""
        team.sync()
        printer.store(printer.view("mine", "local", node.dtype, team.size, "shared").at(team.member), value)
        team.sync()
        return printer.view("theirs", "local", node.dtype, team.size, "shared")

    def earlier(values: Memory, distance: int) -> Scalar:
        return where(run >= distance, values.at(team.member - distance * spacing, [run >= distance]), neutral)

    with team.units(ceil_div(lines.count, together), node.operations) as unit:
        line, carried = unit * together + slot, printer.register("carried", neutral)
        with printer.loop("tile", ceil_div(lines.length, runs * _RUN)) as tile:
            steps: list[Index] = [(tile * runs + run) * _RUN + k for k in range(_RUN)]
            places = [
                (
                    lines.offset(line, lines.length - 1 - i if node.reverse else i),
                    [line < lines.count, i < lines.length],
                )
                for i in steps
            ]
            partial = [neutral]
            for offset, guards in places:
                partial.append(_combined(node, partial[-1], where(all_of(guards), source.at(offset, guards), neutral)))
            total = printer.register("total", partial[-1])
            for level in range(runs.bit_length() - 1):
                others = exchanged(printer.current(total))
                printer.assign(total, _combined(node, earlier(others, 2**level), printer.current(total)))
            totals, before = exchanged(printer.current(total)), printer.current(carried)
            start = printer.register("start", _combined(node, before, earlier(totals, 1)))
            printer.assign(carried, _combined(node, before, totals.at(team.member + (runs - 1 - run) * spacing)))
            for place, value in zip(places, partial[1:]):
                printer.store(result.at(*place), _combined(node, start, value))
    return team.finish("scan", team.size * node.dtype.itemsize, when)
