"""Inlines movement, which seldom needs a kernel of its own, and turns elements of small constants into literals."""

import operator
from collections import defaultdict
from collections.abc import Set

from engine.dtypes import INT64
from engine.ir.formula import evaluate, formula
from engine.ir.guards import estimate
from engine.ir.index import Binary, Index, atoms, bounds
from engine.ir.program import Program, with_body
from engine.ir.rewrite import Rewriter, inline
from engine.ir.scalar import Apply, Const, Load, Position, Reduction, Scalar, const, loads, scalar, variables
from engine.ir.tensor import Computed, Contract, Indices, Map, Table, Tensor
from engine.passes.layout import WORTH_A_COPY
from engine.passes.nest import trips

_ON_INDICES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "lt": operator.lt, "le": operator.le}


def _is_movement(tensor: Map) -> bool:
    body = tensor.body
    if isinstance(body, Apply) and body.op == "cast" and isinstance(body.arguments[0], Position):
        return True
    if isinstance(body, Load):
        return not body.children and tensor.dtype in (body.tensor.dtype, body.dtype)
    return isinstance(body, Position) or (isinstance(body, Const) and not tensor.dtype.widens_to)


def _bends_a_window(reader: Tensor, element: Scalar, moved: Scalar) -> bool:
    """Whether a large convolution would lose its evenly spaced taps, as it does to a resize or a reflection."""
    if not (isinstance(reader, Contract) and isinstance(body := reader.body, Reduction)):
        return False

    def slides(index: Index) -> bool:
        return {var in body.axes for var in variables(index)} == {True, False}

    def is_bent(node: Scalar) -> bool:
        found = (atom for load in loads(node) for index in load.index for atom in atoms(index))
        return any(isinstance(atom, Binary) and slides(atom) for atom in found)

    is_large = estimate(reader.size * trips(body.axes), typical=1) >= WORTH_A_COPY
    return is_large and any(map(slides, element.indices)) and is_bent(moved) and not is_bent(element)


def _as_index(node: Scalar) -> Index | None:
    if isinstance(node, Const) and node.dtype is INT64:
        return int(node.value)
    return node.index if isinstance(node, Position) else None


class _Positions(Rewriter):
    """Makes arithmetic on ranges into indices, so that a gather at a computed range is movement too."""

    def rebuild(self, node: Scalar) -> Scalar:
        node = super().rebuild(node)
        if not (isinstance(node, Apply) and node.op in _ON_INDICES):
            return node
        a, b = map(_as_index, node.arguments)
        if a is None or b is None or not all(map(_cannot_wrap, (a, b, a * b if node.op == "mul" else 0))):
            return node
        return scalar(_ON_INDICES[node.op](a, b), node.dtype)


def _cannot_wrap(index: Index) -> bool:
    return all(abs(evaluate(formula(end), defaultdict(lambda: 1 << 30))) < 1 << 61 for end in bounds(index))


def inline_movement(program: Program) -> Program:
    return program.rewrite(_inline_sources)


def _inline_sources(tensor: Tensor, boundaries: Set[Tensor]) -> Tensor:
    def load(source: Tensor, index: Indices) -> Scalar:
        element = source[index]
        if isinstance(source, Table) and isinstance(element, Load) and not element.leaves:
            return const(source.array[tuple(i for i in index if isinstance(i, int))], source.dtype)
        if isinstance(source, Table) and source.dtype.is_integer and not any(source.data):
            return const(0, source.dtype)
        if isinstance(source, Map) and _is_movement(source) and source not in boundaries:
            moved = _Positions(load=load)(inline(source, index))
            return element if _bends_a_window(tensor, element, moved) else moved
        if isinstance(source, Map) and source not in boundaries and source.dtype is INT64 and not element.leaves:
            return entry if _as_index(entry := inline(source, index)) is not None else element  # one of a shape's sizes
        return element

    return with_body(tensor, _Positions(load=load)(tensor.body)) if isinstance(tensor, Computed) else tensor
