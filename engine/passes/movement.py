"""Inlines movement, which seldom needs a kernel of its own, and turns elements of small constants into literals."""

from collections.abc import Set

from engine.ir.guards import estimate
from engine.ir.index import Binary, Index, atoms
from engine.ir.program import Program, with_body
from engine.ir.rewrite import Rewriter, inline
from engine.ir.scalar import Apply, Const, Load, Position, Reduction, Scalar, const, loads, variables
from engine.ir.tensor import Computed, Contract, Indices, Map, Table, Tensor
from engine.passes.layout import WORTH_A_COPY
from engine.passes.nest import trips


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
            moved = Rewriter(load=load)(inline(source, index))
            return element if _bends_a_window(tensor, element, moved) else moved
        return element

    return with_body(tensor, Rewriter(load=load)(tensor.body)) if isinstance(tensor, Computed) else tensor
