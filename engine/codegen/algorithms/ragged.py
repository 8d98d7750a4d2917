"""Folds whose lengths are data. A tile's elements share their trip counts."""

from collections.abc import Mapping

from engine.codegen.algorithms.elements import VECTORS, Tiles, store_elements
from engine.codegen.algorithms.team import Team
from engine.codegen.routine import Stage
from engine.codegen.skeletons import write_algorithm
from engine.ir.index import ceil_div, flatten, product, unflatten
from engine.ir.nested import Ragged, placeholders
from engine.ir.tensor import Tensor
from engine.passes.address import Addressing, Memory
from engine.plan import Target

_MOST_TRIPS = 1 << 28


@write_algorithm.register
def ragged(node: Ragged, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    team, addressing = Team(target), Addressing({}, set())
    addressing.memories = {inner: memories[x] for inner, x in zip(placeholders(node.operands), node.operands)}
    tiles = Tiles(node.shape, VECTORS, target)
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
        store_elements(printer, result, addressing(node.reduction.body), places, stops)
    return [(team.finish("ragged"),)]
