"""Winograd's minimal filtering F(m, 3): `m` outputs of a 3-tap filter from `m + 2` products.

Both polynomials are evaluated at 0, at some pairs of opposite points, and at infinity. The pairs 2/3 and 3/2 lose
less to rounding than the customary 1 and 2.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from engine.codegen.functions import multiply_add
from engine.ir.scalar import Scalar, const


def _weighted(weights: Sequence[Fraction | int], values: Sequence[Scalar]) -> Scalar:
    (first_weight, total), *rest = sorted(((w, x) for w, x in zip(weights, values) if w), key=lambda pair: pair[0] != 1)
    total = total * float(first_weight)
    for weight, value in rest:
        total = multiply_add(const(float(weight), value.dtype), value, total)
    return total


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """A monic polynomial's coefficients, lowest first."""
    coefficients = [Fraction(1)]
    for root in roots:
        raised, padded = [Fraction(0), *coefficients], [*coefficients, Fraction(0)]
        coefficients = [low - root * high for low, high in zip(raised, padded)]
    return coefficients


@dataclass(frozen=True)
class Transform:
    pairs: tuple[Fraction, ...]

    @property
    def outputs(self) -> int:
        return 2 * len(self.pairs)

    @property
    def size(self) -> int:
        return self.outputs + 2

    @property
    def _points(self) -> list[Fraction]:
        return [Fraction(0), *[sign * point for point in self.pairs for sign in (1, -1)]]

    def of_inputs(self, inputs: Sequence[Scalar]) -> list[Scalar]:
        points = self._points
        results = [_weighted(_with_roots(points[1:]), inputs)]
        for point in self.pairs:
            shared = _with_roots([other for other in points if abs(other) != point])
            even, odd = _weighted(shared, inputs[1:]), _weighted(shared, inputs)
            results += [_weighted([1, sign * point], [even, odd]) for sign in (1, -1)]
        return [*results, _weighted(_with_roots(points), inputs)]

    def of_taps(self, taps: Sequence[Scalar]) -> list[Scalar]:
        points = self._points
        scales = [math.prod(point - other for other in points if other != point) for point in points]
        return [
            *[_weighted([point**n / scale for n in range(3)], taps) for point, scale in zip(points, scales)],
            taps[2],
        ]

    def of_products(self, products: Sequence[Scalar]) -> list[Scalar]:
        at_zero, *paired, at_infinity = products
        sums = [plus + minus for plus, minus in zip(paired[::2], paired[1::2])]
        differences = [plus - minus for plus, minus in zip(paired[::2], paired[1::2])]
        return [
            _weighted(
                [int(n == 0), int(n == self.outputs - 1), *[point**n for point in self.pairs]],
                [at_zero, at_infinity, *(differences if n % 2 else sums)],
            )
            for n in range(self.outputs)
        ]


F2 = Transform((Fraction(1),))
F4 = Transform((Fraction(2, 3), Fraction(3, 2)))
