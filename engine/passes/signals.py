"""Guesses the open sides of images and lengths of signals, which heuristics would otherwise take for batch sizes."""

from engine.ir.guards import estimate
from engine.ir.index import Size, Symbol, leaves, substitute
from engine.ir.program import Program
from engine.ir.scalar import Reduction, loads, variables
from engine.ir.tensor import Computed, Input

_FRAME = 1024
_SIDES = [224 << doublings for doublings in range(10)]
_COARSEST = 7
_MOST_CHANNELS = 4


def typical_sides(program: Program) -> dict[str, int]:
    """An axis that a window slides along is taken to be long enough for the coarsest layer to be of use."""
    sides = {symbol.name: _FRAME for x in program.tensors if isinstance(x, Input) for symbol in _frame(x)}
    slid = _slid_along(program)
    for symbol in {leaf for size in slid for leaf in leaves(size) if isinstance(leaf, Symbol)}:
        layers = [size for size in slid if symbol in leaves(size)]
        fitting = (n for n in _SIDES if all(estimate(substitute(size, {symbol: n})) >= _COARSEST for size in layers))
        sides[symbol.name] = next(fitting, _SIDES[0])
    return sides


def _frame(tensor: Input) -> list[Symbol]:
    """The height and width of a batch of images, with channels first or last."""
    match tensor.shape:
        case (_, int(n), Symbol() as a, Symbol() as b) | (_, Symbol() as a, Symbol() as b, int(n)):
            return [a, b] if 1 < n <= _MOST_CHANNELS else []
    return []


def _slid_along(program: Program) -> set[Size]:
    extents: set[Size] = set()
    for tensor in program.tensors:
        if isinstance(tensor, Computed) and isinstance(body := tensor.body, Reduction):
            for loops in (set(variables(index)) for load in loads(body) for index in load.index):
                if len(loops) == 2 and len(places := loops.difference(body.axes)) == 1:
                    extents.add(places.pop().extent)
    return extents
