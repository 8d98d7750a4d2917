"""Tensor nodes, and the few ways to build them that all operators are written in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from engine.dtypes import BY_NUMPY, Array, DType
from engine.ir.functions import identity
from engine.ir.guards import require, same
from engine.ir.index import Index, Shape, Size, Symbol, flatten, product, total, unflatten, variable
from engine.ir.interned import Interned
from engine.ir.scalar import Arithmetic, Load, Operand, Scalar, apply, const, loads, reduction, scalar, variables

Indices: TypeAlias = tuple[Index, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Interned, Arithmetic):
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Size:
        return product(self.shape)

    @cached_property
    def axes(self) -> Indices:
        """The index that the tensor's own definition is written in."""
        return axes_of(self.shape)

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        """The tensors that it is computed from."""
        return ()

    def __getitem__(self, index: Index | Sequence[Index]) -> Scalar:
        """One element, or zero where the index is out of range."""
        load = Load(self, tuple(index) if isinstance(index, Sequence) else (index,))
        assert len(load.index) == self.rank, f"{load.index} into {self}"
        if self.size == 0 or any(guard is False for guard in load.guards):
            return const(0, self.dtype)
        return load

    def broadcast_at(self, index: Sequence[Index]) -> Scalar:
        """The element that broadcasting puts at `index`."""
        return self[[0 if size == 1 else i for size, i in zip(self.shape, index[len(index) - self.rank :])]]

    def apply(self, op: str, *operands: Tensor | Operand) -> Any:
        return elementwise(lambda *values: apply(op, *values), *operands)

    def reindex(self, shape: Sequence[Size], source: Callable[[Indices], Sequence[Index]]) -> Tensor:
        """Movement: each element of the result is the one at `source(index)`."""
        return tabulate(shape, lambda index: 0 if 0 in shape else self[source(index)], self.dtype)

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        return self.reindex(shape, lambda index: unflatten(flatten(index, shape), self.shape))

    def transpose(self, order: Sequence[int]) -> Tensor:
        places = [order.index(axis) for axis in range(self.rank)]
        return self.reindex([self.shape[axis] for axis in order], lambda index: [index[place] for place in places])

    def cast(self, to: DType) -> Tensor:
        return tabulate(self.shape, lambda index: self[index].cast(to), to) if to is not self.dtype else self

    def stored_as(self, dtype: DType) -> Tensor:
        """Labels a result with its storage type. Unlike a cast, it rounds only where the tensor is stored."""
        return tabulate(self.shape, lambda index: self.body if isinstance(self, Map) else self[index], dtype)

    def reduce(self, op: str, axes: Iterable[int], *, keepdims: bool = True) -> Tensor:
        """Folds some axes with add, mul, max or min."""
        folded = sorted(axes)
        kept = [axis for axis in range(self.rank) if axis not in folded]

        def element(index: Indices, inner: Indices) -> Scalar:
            at = dict(zip(kept + folded, index + inner))
            return self[[at[axis] for axis in range(self.rank)]]

        result = fold(op, [self.shape[axis] for axis in kept], [self.shape[axis] for axis in folded], element)
        if not keepdims:
            return result
        shape = [1 if axis in folded else size for axis, size in enumerate(self.shape)]
        return result.reindex(shape, lambda index: [index[axis] for axis in kept])

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, eq=False, repr=False)
class Input(Tensor):
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Weight(Tensor):
    """A large constant, which the compiler knows only by its digest."""

    digest: str


@dataclass(frozen=True, eq=False, repr=False)
class Table(Tensor):
    """A small constant, whose values the compiler may read."""

    data: bytes

    @cached_property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype.numpy).reshape([n for n in self.shape if isinstance(n, int)])


@dataclass(frozen=True, eq=False, repr=False)
class Computed(Tensor):
    """A tensor whose element at `axes` is `body`."""

    body: Scalar

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(load.tensor for load in loads(self.body)))


class Map(Computed):
    """Elementwise arithmetic and all movement: a body with no reduction."""


@dataclass(frozen=True, eq=False, repr=False)
class Copy(Map):
    """A Map that is distinct from an equal one, because each output needs a buffer of its own."""

    number: int


class Reduce(Computed):
    """A body that is one reduction."""


class Contract(Computed):
    """A body that is one sum of products. Which factor depends on an axis makes it a batch, M or N axis."""


@dataclass(frozen=True, eq=False, repr=False)
class Opaque(Tensor):
    """A tensor with an algorithm of its own. It fuses with nothing, and its operands and result are row-major."""

    operands: tuple[Tensor, ...]

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        return self.operands

    @property
    def operations(self) -> Size:
        """About how many additions' worth of work it is."""
        return self.size + total(operand.size for operand in self.operands)

    def evaluate(self, sizes: Mapping[str, int], *operands: Array) -> Array:
        """Its meaning, in NumPy."""
        raise NotImplementedError


def axes_of(shape: Sequence[Size], prefix: str = "i") -> Indices:
    return tuple(variable(f"{prefix}{axis}", size) for axis, size in enumerate(shape))


def table(array: Array) -> Tensor:
    return Table(array.shape, BY_NUMPY[array.dtype], array.tobytes())


def tabulate(shape: Sequence[Size], element: Callable[[Indices], Operand], dtype: DType | None = None) -> Tensor:
    """The tensor whose element at each index is `element(index)`."""
    shape, index = tuple(shape), axes_of(shape)
    body = scalar(element(index), dtype)
    dtype = dtype or body.dtype
    assert body.dtype is dtype.compute, f"{body.dtype} stored as {dtype}"
    if isinstance(body, Load) and (body.index, body.tensor.shape, body.tensor.dtype) == (index, shape, dtype):
        return body.tensor
    return Map(shape, dtype, const(0, dtype) if 0 in shape else body)


def _reduced(
    op: str, shape: Sequence[Size], extents: Sequence[Size], arguments: Callable[[Indices, Indices], tuple[Scalar, ...]]
) -> Tensor:
    inner = axes_of(extents, "k")
    values = arguments(axes_of(shape), inner)
    dtype = values[0].dtype
    if 0 in extents or 0 in shape:
        return tabulate(shape, lambda _: identity(op, dtype), dtype)
    body = reduction(op, variables(*inner), values)
    if product(extents) == 1:
        return tabulate(shape, lambda _: body)
    return (Contract if op == "dot" else Reduce)(tuple(shape), dtype, body)


def fold(
    op: str, shape: Sequence[Size], extents: Sequence[Size], element: Callable[[Indices, Indices], Scalar]
) -> Tensor:
    """At each `index`, `element(index, inner)` folded with add, mul, max or min over every `inner` in `extents`."""
    return _reduced(op, shape, extents, lambda index, inner: (element(index, inner),))


def contract(
    shape: Sequence[Size], extents: Sequence[Size], factors: Callable[[Indices, Indices], tuple[Scalar, Scalar]]
) -> Tensor:
    """At each `index`, the sum over every `inner` in `extents` of the product of `factors(index, inner)`."""
    return _reduced("dot", shape, extents, factors)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            known = result[axis]
            if size in (1, known):
                continue
            agree = known == 1 or same(known, size) or same(size, 1) or same(known, 1)
            require(agree, f"shapes don't broadcast: {' and '.join(str(list(shape)) for shape in shapes)}")
            # Of two equal sizes, the one that is not a bare symbol says more about how the axis divides.
            is_better = isinstance(size, int) or (isinstance(known, Symbol) and not isinstance(size, Symbol))
            result[axis] = size if known == 1 or is_better else known
    return tuple(result)


def elementwise(function: Callable[..., Operand], *operands: Tensor | Operand) -> Tensor:
    """Applies a function of scalars to tensors, which broadcast, and to numbers, which are passed on."""
    shape = broadcast_shapes(*[operand.shape for operand in operands if isinstance(operand, Tensor)])
    return tabulate(
        shape, lambda index: function(*[x.broadcast_at(index) if isinstance(x, Tensor) else x for x in operands])
    )


def in_order(roots: Iterable[Tensor], known: Mapping[Tensor, object] | frozenset[Tensor] = frozenset()) -> list[Tensor]:
    """The tensors that `roots` need, sources first, short of those already `known`."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        tensor, expanded = stack.pop()
        if expanded:
            order.append(tensor)
        elif tensor not in seen and tensor not in known:
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend([(source, False) for source in reversed(tensor.sources)])
    return order
