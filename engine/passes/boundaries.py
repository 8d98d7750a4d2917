"""Finds where a loop crosses the boundary of a pad, a concat or a clamp. Between two of them, indices are simpler."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from engine.ir.index import Binary, Index, Var, atoms, bounds, ceil_div, stride, substitute
from engine.ir.scalar import Scalar, Test, walk
from engine.passes.address import Fetch

_MAX_STRETCHES = 34


def stretches(roots: Sequence[Scalar], var: Var) -> list[tuple[int, int]]:
    """The start and the length of each stretch of a loop with a fixed extent."""
    assert isinstance(var.extent, int)
    slacks = [slack for slack in dict.fromkeys(_slacks(roots)) if not isinstance(slack, int) and var in slack.leaves]
    points = {0, var.extent}
    # A clamp inside another hides the outer one's boundary until its own has been found.
    while found := {x for start, stop in pairwise(sorted(points)) for x in _crossings(slacks, var, start, stop)}:
        if len(points | found) > _MAX_STRETCHES + 1:
            break
        points |= found
    return [(start, stop - start) for start, stop in pairwise(sorted(points))]


def _slacks(roots: Sequence[Scalar]) -> Iterator[Index]:
    """The indices whose signs decide something."""
    for node in walk(*roots):
        if isinstance(node, Test | Fetch):
            yield from node.indices[isinstance(node, Fetch) :]
        for atom in (atom for index in node.indices for atom in atoms(index)):
            if isinstance(atom, Binary) and atom.op in ("min", "max"):
                yield atom.left - atom.right


def _crossings(slacks: Sequence[Index], var: Var, start: int, stop: int) -> Iterator[int]:
    """Where each slack's sign becomes certain, whatever the other variables are."""
    part = Var(var.name, stop - start)
    for slack in slacks if stop - start > 2 else ():
        slack = substitute(slack, {var: part + start})
        if isinstance(step := stride(slack, part), int) and step:
            for rest in bounds(slack - part * step):
                point = ceil_div(-rest, step) if step > 0 else rest // -step + 1
                if isinstance(point, int) and 0 < point < stop - start:
                    yield start + point
