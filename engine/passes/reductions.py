"""Splits a few long reductions into many short ones and a small second step, so that every core has work."""

import math
from collections.abc import Set

from engine.ir.functions import identity
from engine.ir.guards import estimate, holds
from engine.ir.index import Size, ceil_div, flatten, unflatten
from engine.ir.program import Program
from engine.ir.rewrite import Rewriter, binding
from engine.ir.scalar import Reduction, Scalar, where
from engine.ir.tensor import Computed, Indices, Tensor, contract, fold
from engine.passes.nest import trips
from engine.passes.product import is_tiled
from engine.plan import Target

_LONG_ROW = 1 << 17
_PIECE = 1 << 13


def starves(rows: Size, length: Size, target: Target) -> bool:
    """Whether giving each row to one core would leave most of the device idle for long."""
    few = estimate(rows, typical=1 if isinstance(length, int) else 64) < 2 * target.cores
    return few and not holds(length < _LONG_ROW)


def split_long_reductions(program: Program, target: Target) -> Program:
    def rule(tensor: Tensor, _: Set[Tensor]) -> Tensor:
        if not (isinstance(tensor, Computed) and isinstance(body := tensor.body, Reduction)):
            return tensor
        if starves(tensor.size, trips(body.axes), target) and not is_tiled(tensor, program.constants):
            return _in_pieces(tensor, body).stored_as(tensor.dtype)
        return tensor

    return program.rewrite(rule)


def _in_pieces(tensor: Computed, body: Reduction) -> Tensor:
    extents = [axis.extent for axis in body.axes]
    length = trips(body.axes)
    piece = math.gcd(length, _PIECE) if isinstance(length, int) and length % 1024 == 0 else _PIECE
    pieces = ceil_div(length, piece)

    def arguments(index: Indices, inner: Indices) -> list[Scalar]:
        position = flatten((index[0], inner[0]), (pieces, piece))
        at = Rewriter(binding(tensor.axes, index[1:]) | binding(body.axes, unflatten(position, extents)))
        return [where(position < length, at(x), identity(body.op, body.dtype)) for x in body.arguments]

    shape = (pieces, *tensor.shape)
    if body.op == "dot":
        partial = contract(
            shape, [piece], lambda index, inner: (arguments(index, inner)[0], arguments(index, inner)[1])
        )
        return partial.reduce("add", [0], keepdims=False)
    partial = fold(body.op, shape, [piece], lambda index, inner: arguments(index, inner)[0])
    return partial.reduce(body.op, [0], keepdims=False)
