"""Inlines movement, which never needs a kernel of its own, and turns elements of small constants into literals."""

from collections.abc import Set

from engine.ir.program import Program, with_body
from engine.ir.rewrite import Rewriter, inline
from engine.ir.scalar import Apply, Const, Load, Position, Scalar, const
from engine.ir.tensor import Computed, Indices, Map, Table, Tensor


def _is_movement(tensor: Map) -> bool:
    body = tensor.body
    if isinstance(body, Apply) and body.op == "cast" and isinstance(body.arguments[0], Position):
        return True
    if isinstance(body, Load):
        return not body.children and tensor.dtype in (body.tensor.dtype, body.dtype)
    return isinstance(body, Position) or (isinstance(body, Const) and not tensor.dtype.widens_to)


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
            return Rewriter(load=load)(inline(source, index))
        return element

    return with_body(tensor, Rewriter(load=load)(tensor.body)) if isinstance(tensor, Computed) else tensor
