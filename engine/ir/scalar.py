"""Scalar expressions: the value of one element of a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from engine.dtypes import BOOL, INT64, Array, DType
from engine.ir.functions import FUNCTIONS, call
from engine.ir.index import Atom, Condition, Expr, Index, Size, Truth, Var, atoms, leaves, within
from engine.ir.interned import Interned

if TYPE_CHECKING:
    from engine.ir.tensor import Tensor


class Arithmetic:
    """Python's operators, for scalars and tensors alike. `==` stays identity: compare with `eq`."""

    def apply(self, op: str, *operands: Any) -> Self:
        """The function `op` of `operands`, among which is `self`."""
        raise NotImplementedError

    def call(self, op: str, *others: Any) -> Self:
        return self.apply(op, self, *others)

    def __add__(self, other: Any) -> Self:
        return self.call("add", other)

    def __radd__(self, other: Any) -> Self:
        return self.apply("add", other, self)

    def __sub__(self, other: Any) -> Self:
        return self.call("sub", other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.call("mul", other)

    def __rmul__(self, other: Any) -> Self:
        return self.apply("mul", other, self)

    def __truediv__(self, other: Any) -> Self:
        return self.call("div", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply("div", other, self)

    def __neg__(self) -> Self:
        return self.call("neg")

    def __abs__(self) -> Self:
        return self.call("abs")

    def __and__(self, other: Any) -> Self:
        return self.call("and", other)

    def __or__(self, other: Any) -> Self:
        return self.call("or", other)

    def __invert__(self) -> Self:
        return self.call("not")

    def __lt__(self, other: Any) -> Self:
        return self.call("lt", other)

    def __le__(self, other: Any) -> Self:
        return self.call("le", other)

    def __gt__(self, other: Any) -> Self:
        return self.apply("lt", other, self)

    def __ge__(self, other: Any) -> Self:
        return self.apply("le", other, self)

    def eq(self, other: Any) -> Self:
        return self.call("eq", other)

    def ne(self, other: Any) -> Self:
        return self.call("ne", other)

    def where(self, then: Any, otherwise: Any) -> Self:
        return self.call("where", then, otherwise)


class Scalar(Interned, Arithmetic):
    leaves: frozenset[Atom]
    """The symbols and free loop variables that the value depends on."""

    def __post_init__(self) -> None:
        found = frozenset[Atom]().union(*[x.leaves for x in self.operands], *map(leaves, self.indices))
        vars(self)["leaves"] = found.difference(self.axes) if isinstance(self, Reduction) else found

    @property
    def dtype(self) -> DType:
        """Always a type that is computed in, never a storage type."""
        raise NotImplementedError

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    @cached_property
    def children(self) -> tuple[Scalar, ...]:
        """The operands, and the values that its indices load."""
        loaded = [atom.value for index in self.indices for atom in atoms(index) if isinstance(atom, Loaded)]
        return (*self.operands, *loaded)

    def apply(self, op: str, *operands: Operand) -> Any:
        return apply(op, *operands)

    def cast(self, to: DType) -> Scalar:
        """Converts to `to`. A storage type rounds the value, which is then held in the type computed in."""
        return self if to is self.dtype else build("cast", to, (self,))

    def bitcast(self, to: DType) -> Scalar:
        return self if to is self.dtype else build("bitcast", to, (self,))

    def as_index(self, extent: Size, *, checked: bool) -> Index:
        """This integer as an index, clamped to `[0, extent)`. If `checked`, a value outside fails the run."""
        value = self.cast(INT64)
        known = int(value.value) if isinstance(value, Const) else value.index if isinstance(value, Position) else None
        if known is not None and all(truth is True for truth in within(known, extent)):
            return known
        return Loaded(value, extent, checked)


Operand: TypeAlias = Scalar | float | Expr | Condition
"""Numbers and indices take the type of the scalars beside them."""


@dataclass(frozen=True, eq=False)
class Const(Scalar):
    type: DType
    bits: bytes

    @property
    def dtype(self) -> DType:
        return self.type

    @cached_property
    def value(self) -> Array:
        return np.frombuffer(self.bits, self.type.numpy).reshape(())


@dataclass(frozen=True, eq=False)
class Position(Scalar):
    """An index as a value."""

    index: Expr

    @property
    def dtype(self) -> DType:
        return INT64

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Test(Scalar):
    """A condition on indices as a value."""

    condition: Condition

    @property
    def dtype(self) -> DType:
        return BOOL

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.condition.slack,)


@dataclass(frozen=True, eq=False)
class Load(Scalar):
    """An element of a tensor, or zero where the index is out of range. So no load can stray."""

    tensor: Tensor
    index: tuple[Index, ...]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype.compute

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.index

    @cached_property
    def guards(self) -> tuple[Truth, ...]:
        """What remains to be checked for the index to be in range."""
        truths = [truth for i, size in zip(self.index, self.tensor.shape) for truth in within(i, size)]
        return tuple(dict.fromkeys(truth for truth in truths if truth is not True))


@dataclass(frozen=True, eq=False)
class Apply(Scalar):
    op: str
    type: DType
    arguments: tuple[Scalar, ...]

    @property
    def dtype(self) -> DType:
        return self.type.compute

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Reduction(Scalar):
    """One argument folded over `axes` with add, mul, max or min; or with `dot`, the sum of two arguments' products.

    A pass may also make `attend`: the second argument weighted by the softmax of the first. `attend_or_zero` gives 0
    where that softmax is NaN.
    """

    op: str
    axes: tuple[Var, ...]
    arguments: tuple[Scalar, ...]

    @property
    def dtype(self) -> DType:
        return self.arguments[0].dtype

    @property
    def attends(self) -> bool:
        return self.op.startswith("attend")

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False, repr=False)
class Loaded(Atom):
    """An index that comes from data: see `Scalar.as_index`."""

    value: Scalar
    extent: Size
    checked: bool

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return self.value.leaves | leaves(self.extent) | {self}

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        return 0, self.extent - 1

    def __repr__(self) -> str:
        return f"loaded<{self.extent}>"


def const(value: float | Array, dtype: DType) -> Const:
    with np.errstate(all="ignore"):
        return Const(dtype.compute, np.asarray(value, dtype.numpy).astype(dtype.compute.numpy).tobytes())


def scalar(operand: Operand, dtype: DType | None = None) -> Scalar:
    """An operand as a scalar. A number or an index takes `dtype`, which is int64 by default."""
    if isinstance(operand, Scalar):
        return operand
    if isinstance(operand, Condition):
        return Test(operand)
    if isinstance(operand, Expr):
        return Position(operand).cast(dtype or INT64)
    return const(operand, dtype or (BOOL if isinstance(operand, bool) else INT64))


def apply(op: str, *operands: Operand) -> Scalar:
    selector = (scalar(operands[0], BOOL),) if op == "where" else ()
    values = operands[len(selector) :]
    dtype = next((value.dtype for value in values if isinstance(value, Scalar)), None)
    arguments = tuple(scalar(value, dtype) for value in values)
    dtype = arguments[0].dtype
    assert all(argument.dtype is dtype for argument in arguments), f"{op} of {[x.dtype for x in arguments]}"
    return build(op, BOOL if FUNCTIONS[op].compares else dtype, selector + arguments)


def where(condition: Operand, then: Operand, otherwise: Operand) -> Scalar:
    return apply("where", condition, then, otherwise)


def all_of(truths: Iterable[Operand]) -> Scalar:
    return reduce(lambda a, b: a & b, truths, scalar(True))


def build(op: str, dtype: DType, arguments: tuple[Scalar, ...]) -> Scalar:
    """An `Apply`, after the simplifications that change no bit of any result."""
    if all(isinstance(argument, Const) for argument in arguments):
        return const(call(op, dtype, [x.value for x in arguments if isinstance(x, Const)]), dtype.compute)
    match op, arguments:
        case "where", (Const() as choice, then, otherwise):
            return then if choice.value else otherwise
        case "where", (_, then, otherwise) if then is otherwise:
            return then
        case "and" | "or", (Const() as known, other) | (other, Const() as known) if dtype is BOOL:
            return other if bool(known.value) == (op == "and") else known
        case ("mul", (Const() as one, x)) | ("mul" | "div" | "pow", (x, Const() as one)) if one.value == 1:
            return x
        case "pow", (x, Const() as exponent) if exponent.value == 2:
            return x * x
        case "div", (x, Const() as divisor) if dtype.is_float and _has_exact_reciprocal(divisor.value):
            return x * const(1 / divisor.value, dtype)
    return Apply(op, dtype, arguments)


def _has_exact_reciprocal(value: Array) -> bool:
    mantissa, exponent = np.frexp(value)
    return bool(abs(mantissa) == 0.5 and abs(exponent) < 100)


def reduction(op: str, axes: Iterable[Var], arguments: tuple[Scalar, ...]) -> Scalar:
    if axes := tuple(axes):
        return Reduction(op, axes, arguments)
    return apply("mul", *arguments) if op == "dot" else arguments[0]


def walk(*roots: Scalar) -> Iterator[Scalar]:
    """Each scalar under `roots` once, children first."""
    seen: set[Scalar] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend([(child, False) for child in reversed(node.children)])


def loads(*roots: Scalar) -> list[Load]:
    return [node for node in walk(*roots) if isinstance(node, Load)]


def variables(*parts: Scalar | Index) -> list[Var]:
    """The free loop variables of some scalars and indices, by name."""
    found = {leaf for part in parts if not isinstance(part, int) for leaf in part.leaves if isinstance(leaf, Var)}
    return sorted(found, key=lambda var: (len(var.name), var.name, var.order))
