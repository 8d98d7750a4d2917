"""Indices that differ from lane to lane, computed as vectors of `int`. AVX2 is slow with 64-bit lanes."""

from __future__ import annotations

from fractions import Fraction

from engine.codegen.lanes import Lane, is_gathered, lane_in
from engine.codegen.scope import Scope, Value
from engine.ir.guards import holds
from engine.ir.index import Atom, Binary, Index, atoms, bounds, ceil_div, leaves, nonnegative, product, terms, total

_LIMIT = 1 << 31


def moving_part(index: Index) -> Index:
    """The terms of `index` that depend on the lane."""
    return total(product(monomial) * factor for monomial, factor in terms(index) if lane_in(leaves(product(monomial))))


def fits_lanes(index: Index) -> bool:
    """Sums may wrap around on the way, so only the result and what is divided or compared must fit."""
    inner = [atom for atom in atoms(index) if isinstance(atom, Binary) and lane_in(atom.leaves)]
    ranges = [bounds(x) for x in (index, *[side for atom in inner for side in (atom.left, atom.right)])]
    return not is_gathered(index) and all(holds(low > -_LIMIT) and holds(high < _LIMIT) for low, high in ranges)


def in_lanes(scope: Scope, index: Index, width: int) -> Value:
    if not lane_in(leaves(index)):
        same = scope.named(index)
        return Value(f"(int{width})((int){same.text})", same.depth)
    assert not isinstance(index, int)
    if known := scope.recall(index):
        return known
    value = _atom(scope, index, width) if isinstance(index, Atom) else _sum(scope, index, width)
    return scope.remember(index, scope.name(f"int{width}", value, "each"))


def _sum(scope: Scope, index: Index, width: int) -> Value:
    moving = moving_part(index)
    rows: list[list[Index]] = [[*atoms, factor] if factor != 1 else [*atoms] for atoms, factor in terms(moving)]
    products = [[in_lanes(scope, x, width) for x in row] for row in (*rows, [index - moving]) if row != [0]]
    text = " + ".join(" * ".join(f"as_uint{width}({x.text})" for x in factors) for factors in products)
    return Value(f"as_int{width}({text})", max(x.depth for factors in products for x in factors))


def _atom(scope: Scope, atom: Atom, width: int) -> Value:
    if not isinstance(atom, Binary):
        return Value(f"(int{width})({', '.join(map(str, range(width)))})", 0)
    (a, a_depth), (b, b_depth) = in_lanes(scope, atom.left, width), in_lanes(scope, atom.right, width)
    if atom.op in ("min", "max"):
        text = f"{a} {'<' if atom.op == 'min' else '>'} {b} ? {a} : {b}"
    elif isinstance(atom.right, int) and nonnegative(atom.left):
        # Intel's runtime would call a library, even for a constant divisor.
        bits = (atom.right - 1).bit_length()
        inverse = ceil_div(1 << 31 + bits, atom.right)
        text = f"as_int{width}(mul_hi(as_uint{width}({a}), (uint{width})({inverse}u)) >> {bits - 1})"
        text = text if atom.op == "//" else f"{a} - {text} * {b}"
    else:
        text = f"{a} / {b} + ({a} % {b} < 0)" if atom.op == "//" else f"{a} % {b} + ({b} & ({a} % {b} < 0))"
    return Value(text, max(a_depth, b_depth))


def creeps(index: Index) -> bool:
    """Whether each lane's index is that of the lane before it, or one more."""
    slope = _steepest(moving_part(index))
    return slope is not None and slope <= 1


def _steepest(index: Index) -> Fraction | None:
    """How much an index that never falls from lane to lane rises at most, on average. None if it may fall."""
    match terms(moving_part(index)):
        case []:
            return Fraction(0)
        case [((Lane(),), factor)] if factor > 0:
            return Fraction(factor)
        case [((Binary(op, left, right),), 1)] if op != "%":
            a, b = _steepest(left), _steepest(right)
            if a is None or b is None:
                return None
            return max(a, b) if op != "//" else a / right if isinstance(right, int) else None
    return None
