"""Splits a few long reductions into many short ones and a small second step, so that every core has work."""

import math
from collections.abc import Set
from functools import partial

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
_TILE = 1024


def starves(rows: Size, length: Size, target: Target) -> bool:
    """Whether giving each row to one core would leave most of the device idle for long."""
    few = estimate(rows, typical=1 if isinstance(length, int) else 64) < 2 * target.cores
    return few and not holds(length < _LONG_ROW)


def split_long_reductions(program: Program, target: Target) -> Program:
    def rule(tensor: Tensor, _: Set[Tensor]) -> Tensor:
        if not (isinstance(tensor, Computed) and isinstance(body := tensor.body, Reduction)):
            return tensor
        length = trips(body.axes)
        if not is_tiled(tensor, program.constants):
            is_split = starves(tensor.size, length, target)
        else:  # a few tiles of a very deep product, such as a covariance
            is_deep = isinstance(length, int) and length >= _LONG_ROW // 4 and _piece(length) is not None
            is_split = is_deep and not body.attends and estimate(tensor.size) <= _TILE * 2 * target.cores
        return _in_pieces(tensor, body).stored_as(tensor.dtype) if is_split else tensor

    return program.rewrite(rule)


def _piece(length: Size) -> int | None:
    """A length that leaves no remainder, in whole vectors if there is one."""
    divisors = [n for n in range(_PIECE, _PIECE // 16, -1) if isinstance(length, int) and length % n == 0]
    return max(divisors, key=lambda n: math.gcd(n, 64), default=None)


def _in_pieces(tensor: Computed, body: Reduction) -> Tensor:
    extents = [axis.extent for axis in body.axes]
    length = trips(body.axes)
    piece = _piece(length) or _PIECE
    pieces = ceil_div(length, piece)

    def argument(number: int, index: Indices, inner: Indices) -> Scalar:
        position = flatten((index[0], inner[0]), (pieces, piece))
        at = Rewriter(binding(tensor.axes, index[1:]) | binding(body.axes, unflatten(position, extents)))
        return where(position < length, at(body.arguments[number]), identity(body.op, body.dtype))

    shape = (pieces, *tensor.shape)
    if body.op == "dot":
        sums = contract(shape, [piece], lambda index, inner: (argument(0, index, inner), argument(1, index, inner)))
        return sums.reduce("add", [0], keepdims=False)
    return fold(body.op, shape, [piece], partial(argument, 0)).reduce(body.op, [0], keepdims=False)
