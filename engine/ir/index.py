"""Sizes and indices: integer polynomials over atoms, simplified as they are built.

A *size* is made of symbols, each at least 1. An *index* may also hold loop variables and loaded values. Plain
numbers stay Python integers, so code that handles both reads as ordinary arithmetic. Division rounds down, and a
divisor is always a positive size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Literal, TypeAlias, TypeVar

from engine.ir.interned import Interned, fingerprint

Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"

AnyAtom = TypeVar("AnyAtom", bound="Atom")

_order = attrgetter("order")
_remember = lru_cache(maxsize=1 << 15)


class Expr(Interned):
    """An index that is not a plain number."""

    @cached_property
    def terms(self) -> Terms:
        raise NotImplementedError

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        """The symbols, loop variables and loaded values in it."""
        raise NotImplementedError

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        """The least and the greatest value that it may take, as sizes."""
        raise NotImplementedError

    @cached_property
    def is_size(self) -> bool:
        return all(isinstance(leaf, Symbol) for leaf in self.leaves)

    def __add__(self, other: Index) -> Index:
        return _add(self, other) if isinstance(other, (int, Expr)) else NotImplemented

    def __mul__(self, other: Index) -> Index:
        return _multiply(self, other) if isinstance(other, (int, Expr)) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other if isinstance(other, (int, Expr)) else NotImplemented

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Size) -> Index:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Index:
        return _modulo(self, other)

    def __rmod__(self, other: Index) -> Index:
        return _modulo(other, self)

    def __ge__(self, other: Index) -> Truth:
        return at_least_zero(self - other)

    def __gt__(self, other: Index) -> Truth:
        return at_least_zero(self - other - 1)

    def __le__(self, other: Index) -> Truth:
        return at_least_zero(other - self)

    def __lt__(self, other: Index) -> Truth:
        return at_least_zero(other - self - 1)


Index: TypeAlias = int | Expr
Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]


class Atom(Expr):
    """A factor that polynomial arithmetic does not look into."""

    @cached_property
    def terms(self) -> Terms:
        return (((self,), 1),)

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return frozenset([self])


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(Atom):
    """A size that is known only at the run."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Var(Atom):
    """A loop variable, from 0 up to its extent."""

    name: str
    extent: Size

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        return 0, self.extent - 1

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Binary(Atom):
    op: Literal["//", "%", "min", "max"]
    left: Index
    right: Index

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return leaves(self.left) | leaves(self.right)

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        if self.op == "%":
            return 0, self.right - 1
        low, high = map(BINARY[self.op], bounds(self.left), bounds(self.right))
        return low, high

    def __repr__(self) -> str:
        if self.op in ("min", "max"):
            return f"{self.op}({self.left}, {self.right})"
        left, right = (f"({side})" if isinstance(side, Sum) else side for side in (self.left, self.right))
        return f"({left} {self.op} {right})"


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Expr):
    summands: Terms

    @cached_property
    def order(self) -> int:  # type: ignore[override]
        return fingerprint(self.summands)

    @cached_property
    def terms(self) -> Terms:
        return self.summands

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return frozenset().union(*[atom.leaves for monomial, _ in self.terms for atom in monomial])

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        lows, highs = [], []
        for monomial, size in _by_varying_part(self).items():
            low = high = size
            for atom in monomial:
                low, high = _multiply_bounds(low, high, *atom.bounds)
            lows.append(low)
            highs.append(high)
        return total(lows), total(highs)

    def __repr__(self) -> str:
        return format_sum(self, repr)


@dataclass(frozen=True, eq=False, repr=False)
class Condition(Interned):
    """That an index is zero or more, where its bounds don't settle it."""

    slack: Expr

    def __invert__(self) -> Truth:
        return self.slack < 0

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is known only at the run: use holds(), require() or where()")

    def __repr__(self) -> str:
        return f"{self.slack} >= 0"


Truth: TypeAlias = bool | Condition


def terms(x: Index) -> Terms:
    if isinstance(x, Expr):
        return x.terms
    return (((), x),) if x else ()


def leaves(x: Index) -> frozenset[Atom]:
    return x.leaves if isinstance(x, Expr) else frozenset()


def atoms(x: Index) -> Iterator[Atom]:
    """Every atom in `x`, those inside divisions too."""
    for monomial, _ in terms(x):
        for atom in monomial:
            yield atom
            if isinstance(atom, Binary):
                yield from atoms(atom.left)
                yield from atoms(atom.right)


def is_size(x: Index) -> bool:
    return isinstance(x, int) or x.is_size


def bounds(x: Index) -> tuple[Size, Size]:
    return (x, x) if isinstance(x, int) or x.is_size else x.bounds


def format_sum(x: Index, name: Callable[[Atom], str]) -> str:
    """Writes a polynomial with its largest terms first."""
    written = [
        (not monomial, factor < 0, -len(monomial), -abs(factor), sorted(map(name, monomial)))
        for monomial, factor in terms(x)
    ]
    text = ""
    for constant, negative, _, factor, names in sorted(written):
        factors = [*names, str(-factor)] if constant or factor != -1 else names
        text += (" - " if negative else " + ") + " * ".join(factors)
    return (text[3:] if text.startswith(" + ") else "-" + text[3:]) if text else "0"


# Polynomial arithmetic


def _rank(term: tuple[Monomial, int]) -> tuple[int, list[int]]:
    return len(term[0]), [atom.order for atom in term[0]]


def _polynomial(summands: Iterable[tuple[Monomial, int]]) -> Index:
    factors: dict[Monomial, int] = {}
    for monomial, factor in summands:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    match kept:
        case []:
            return 0
        case [((), number)]:
            return number
        case [((atom,), 1)]:
            return atom
    return Sum(tuple(sorted(kept, key=_rank)))


def total(parts: Iterable[Index]) -> Index:
    return _polynomial([term for part in parts for term in terms(part)])


def product(parts: Iterable[Index]) -> Index:
    result: Index = 1
    for part in parts:
        result = result * part
    return result


@_remember
def _add(a: Index, b: Index) -> Index:
    return total((a, b))


@_remember
def _multiply(a: Index, b: Index) -> Index:
    return _polynomial([(tuple(sorted(m + n, key=_order)), c * d) for m, c in terms(a) for n, d in terms(b)])


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def divide(x: Index, divisor: Index) -> tuple[Index, Index]:
    """Polynomial long division: `q` and `r` with `x == q * divisor + r`, where no term of `r` can be divided."""
    lead, lead_factor = terms(divisor)[-1]
    quotient: Index = 0
    while True:
        step = _polynomial(
            (rest, factor // lead_factor)
            for monomial, factor in terms(x)
            if factor % lead_factor == 0 and (rest := _without(monomial, lead)) is not None
        )
        if step == 0:
            return quotient, x
        quotient, x = quotient + step, x - step * divisor


def stride(x: Index, var: Atom) -> Size | None:
    """How far `x` moves for each step of `var`, or None if that is not the same everywhere."""
    if var not in leaves(x):
        return 0
    step, rest = divide(x, var)
    return step if is_size(step) and var not in leaves(rest) else None


def _by_varying_part(x: Index) -> dict[Monomial, Size]:
    """Regroups `x` as a sum of varying monomials, each times a size."""
    groups: dict[Monomial, list[tuple[Monomial, int]]] = {}
    for monomial, factor in terms(x):
        varying = tuple([atom for atom in monomial if not atom.is_size])
        groups.setdefault(varying, []).append((tuple([atom for atom in monomial if atom.is_size]), factor))
    return {monomial: _polynomial(group) for monomial, group in groups.items()}


# Proofs


def _multiply_bounds(a: Size, b: Size, c: Size, d: Size) -> tuple[Size, Size]:
    if a == b and nonnegative(a):
        return a * c, a * d
    if a == b and nonnegative(-a):
        return a * d, a * c
    w, x, y, z = a * c, a * d, b * c, b * d
    return minimum(minimum(w, x), minimum(y, z)), maximum(maximum(w, x), maximum(y, z))


@_remember
def _floor(size: Size) -> int | None:
    """A number that a size is never below, if one is evident."""
    if isinstance(size, int):
        return size
    if isinstance(size, Binary):
        left, right = _floor(size.left), _floor(size.right)
        known = [side for side in (left, right) if side is not None]
        match size.op:
            case "//" if left is not None:
                return left // size.right if isinstance(size.right, int) else min(left, 0)
            case "%":
                return 0
            case "min" if len(known) == 2:
                return min(known)
            case "max":
                return max(known, default=None)
        return None
    if isinstance(size, Atom):
        return 1
    # With each atom written as its floor plus something non-negative, no term but the constant may subtract.
    floors = {atom: low for monomial, _ in size.terms for atom in monomial if (low := _floor(atom)) is not None}
    if any(atom not in floors for monomial, _ in size.terms for atom in monomial):
        return None
    shifted = dict(terms(total(c * product(atom + floors[atom] for atom in m) for m, c in size.terms)))
    constant = shifted.pop((), 0)
    return constant if all(factor > 0 for factor in shifted.values()) else None


@_remember
def nonnegative(x: Index) -> bool:
    """Whether `x >= 0` can be proved."""
    low = _floor(bounds(x)[0])
    if low is not None and low >= 0:
        return True
    # Eliminate one rounding, which relates it to the other terms.
    for candidate in dict.fromkeys((x, bounds(x)[0])):
        for monomial, factor in terms(candidate):
            if len(monomial) != 1 or not isinstance(atom := monomial[0], Binary):
                continue
            rest = candidate - factor * atom
            if atom.op == "//" and isinstance(divisor := atom.right, int):
                lost = divisor - 1 if factor > 0 else 0
                if nonnegative(rest * divisor + factor * (atom.left - lost) + divisor - 1):
                    return True
                break
            if atom.op in ("min", "max") and len(terms(candidate)) <= 6:
                needed = all if (atom.op == "min") == (factor > 0) else any
                if needed(nonnegative(rest + factor * side) for side in (atom.left, atom.right)):
                    return True
                break
    return False


def at_least_zero(x: Index) -> Truth:
    if isinstance(x, int):
        return x >= 0
    if nonnegative(x):
        return True
    if nonnegative(-x - 1):
        return False
    for term in x.terms:
        match term:
            case (Binary("//", inner, divisor) as atom,), (1 | -1) as sign if is_size(rest := x - atom * sign):
                return at_least_zero(rest * divisor + (inner if sign > 0 else divisor - 1 - inner))
    return Condition(x)


def implies(given: Truth, wanted: Truth) -> bool:
    if isinstance(given, Condition) and isinstance(wanted, Condition):
        return nonnegative(wanted.slack - given.slack)
    return given is False or wanted is True


def within(x: Index, extent: Size) -> tuple[Truth, Truth]:
    return x >= 0, x < extent


def minimum(a: Index, b: Index) -> Index:
    if nonnegative(b - a):
        return a
    return b if nonnegative(a - b) else Binary("min", a, b)


def maximum(a: Index, b: Index) -> Index:
    if nonnegative(a - b):
        return a
    return b if nonnegative(b - a) else Binary("max", a, b)


def clamp(x: Index, low: Index, high: Index) -> Index:
    return minimum(maximum(x, low), high)


def ceil_div(x: Index, divisor: Size) -> Index:
    return (x + divisor - 1) // divisor


# Division


def _reduce(x: Index, divisor: Size) -> tuple[Index, Index]:
    """Takes out of `x` the multiples of `divisor` that its terms and its bounds show."""
    quotient, rest = divide(rejoin(x), divisor)
    if isinstance(divisor, int):
        low, high = bounds(rest)
        if isinstance(low, int) and isinstance(high, int) and low // divisor == high // divisor:
            whole = low // divisor
        else:
            whole = dict(terms(rest)).get((), 0) // divisor
    else:
        whole = -1 if nonnegative(-rest - 1) and nonnegative(rest + divisor) else 0
    return quotient + whole, rest - whole * divisor


def _below(x: Index, limit: Size) -> bool:
    return nonnegative(x) and nonnegative(limit - 1 - x)


def _common_factor(a: Size, b: Size) -> Size:
    if divide(b, a)[1] == 0 and nonnegative(a - 1):
        return a
    return math.gcd(*[factor for _, factor in terms(a) + terms(b)])


def _digits(x: Index, divisor: Size) -> tuple[Size, Index, Index] | None:
    """A factor `g` of the divisor, with `high` and `low` such that `x == g * high + low` and `0 <= low < g`."""
    for monomial, size in _by_varying_part(x).items():
        if (monomial or is_size(x)) and (factor := _common_factor(size, divisor)) not in (1, divisor):
            high, low = _reduce(x, factor)
            if _below(low, factor):
                return factor, high, low
    return None


@_remember
def _floor_divide(x: Index, divisor: Size) -> Index:
    if divisor == 0:
        return 0  # only an empty tensor is indexed this way
    quotient, rest = _reduce(x, divisor)
    if _below(rest, divisor):
        return quotient
    if digits := _digits(rest, divisor):
        factor, high, _ = digits
        return quotient + high // divide(divisor, factor)[0]
    match rest:
        case Binary("%", inner, modulus) if (ratio := divide(modulus, divisor))[1] == 0:
            return quotient + inner // divisor % ratio[0]
    for term in terms(rest):
        match term:
            case (Binary("//", inner, first) as atom,), 1 if is_size(rest - atom):
                return quotient + (inner + (rest - atom) * first) // (first * divisor)
    return quotient + Binary("//", rest, divisor)


@_remember
def _modulo(x: Index, divisor: Size) -> Index:
    if divisor == 0:
        return 0
    _, rest = _reduce(x, divisor)
    if _below(rest, divisor):
        return rest
    if digits := _digits(rest, divisor):
        factor, high, low = digits
        return high % divide(divisor, factor)[0] * factor + low
    for term in terms(rest):
        match term:
            case (Binary("%", inner, modulus) as atom,), times if divide(modulus * times, divisor)[1] == 0:
                return (rest + (inner - atom) * times) % divisor
    return Binary("%", rest, divisor)


@_remember
def rejoin(x: Index) -> Index:
    """Joins each remainder with its quotient, which is what makes reshapes vanish."""
    parts = {monomial[0]: size for monomial, size in _by_varying_part(x).items() if len(monomial) == 1}
    for low, scale in parts.items():
        if not (isinstance(low, Binary) and low.op == "%"):
            continue
        whole, base = low.left, low.right
        quotient = whole // base
        for high, high_scale in parts.items():
            if high is low or not isinstance(high, Binary):
                continue
            if high.op == "//" and high_scale == scale * base and is_size(quotient - high):
                return rejoin(x + scale * (whole - low - base * quotient))
            if high.op == "%" and high_scale == scale * base and quotient % high.right == high:
                joined = whole % (base * high.right)
                if low not in atoms(joined):
                    return rejoin(x + scale * (joined - low - base * high))
    return x


BINARY: Mapping[str, Callable[[Index, Index], Index]] = {
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "min": minimum,
    "max": maximum,
}


# Whole indices


def map_atoms(x: Index, replace: Callable[[Atom], Index]) -> Index:
    """Rebuilds `x` with `replace` applied to its outermost atoms."""
    if isinstance(x, int):
        return x
    if isinstance(x, Atom):
        return replace(x)
    return rejoin(total([product(map(replace, monomial)) * factor for monomial, factor in x.terms]))


def substitute(x: Index, values: Mapping[AnyAtom, Index]) -> Index:
    """Replaces symbols or variables. To reach inside loaded values too, use a `Rewriter`."""
    known: dict[Atom, Index] = dict(values.items())

    def replace(atom: Atom) -> Index:
        if isinstance(atom, Binary) and not atom.leaves.isdisjoint(known):
            return BINARY[atom.op](map_atoms(atom.left, replace), map_atoms(atom.right, replace))
        return known.get(atom, atom)

    return map_atoms(x, replace)


def variable(name: str, extent: Size) -> Index:
    """A loop variable, or 0 where the loop has one trip."""
    return 0 if extent == 1 else Var(name, extent)


def flatten(index: Sequence[Index], shape: Sequence[Size]) -> Index:
    """The row-major position of an index."""
    position: Index = 0
    for i, size in zip(index, shape, strict=True):
        position = position * size + i
    return rejoin(position)


def unflatten(position: Index, shape: Sequence[Size]) -> tuple[Index, ...]:
    """The index at a row-major position. A position out of range gives a first coordinate out of range."""
    index = []
    for size in reversed(shape[1:]):
        index.append(position % size)
        position = position // size
    return (position, *reversed(index)) if shape else ()
