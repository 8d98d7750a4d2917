"""Rebuilding expressions with variables substituted and loads replaced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

from engine.dtypes import BOOL
from engine.ir.index import BINARY, Atom, Binary, Index, Var, implies, map_atoms
from engine.ir.scalar import (
    Apply,
    Load,
    Loaded,
    Position,
    Reduction,
    Scalar,
    Test,
    all_of,
    build,
    reduction,
    scalar,
    variables,
    where,
)
from engine.ir.tensor import Computed, Indices, Map, Tensor

LoadHook = Callable[[Tensor, Indices], Scalar]


class Rewriter:
    """Substitutes `values` for variables, all at once, and passes each load through `load`.

    A reduction whose axes are substituted runs over the variables of their replacements.
    """

    def __init__(self, values: Mapping[Var, Index] | None = None, load: LoadHook | None = None) -> None:
        self._values: dict[Atom, Index] = {var: value for var, value in (values or {}).items() if var is not value}
        self._load = load
        self._atoms = dict(self._values)
        self._scalars: dict[Scalar, Scalar] = {}

    def __call__(self, node: Scalar) -> Scalar:
        if node not in self._scalars:
            self._scalars[node] = self.rebuild(node)
        return self._scalars[node]

    def replace(self, old: Scalar, new: Scalar) -> Self:
        """Makes one whole subexpression become `new`."""
        self._scalars[old] = new
        return self

    def replace_atom(self, old: Atom, new: Index) -> None:
        self._atoms[old] = new

    def index(self, x: Index) -> Index:
        if isinstance(x, int) or x.is_size:
            return x
        if x.leaves.isdisjoint(self._values) and not any(isinstance(leaf, Loaded) for leaf in x.leaves):
            return x
        return map_atoms(x, self._atom)

    def indices(self, index: Sequence[Index]) -> Indices:
        return tuple([self.index(i) for i in index])

    def _atom(self, atom: Atom) -> Index:
        if atom not in self._atoms:
            self._atoms[atom] = self.atom(atom)
        return self._atoms[atom]

    def atom(self, atom: Atom) -> Index:
        match atom:
            case Binary(op, left, right):
                return BINARY[op](self.index(left), self.index(right))
            case Loaded(value, extent, checked):
                return self(value).as_index(extent, checked=checked)
        return atom

    def rebuild(self, node: Scalar) -> Scalar:
        match node:
            case Apply(op, dtype, arguments):
                rebuilt = tuple([self(argument) for argument in arguments])
                return node if rebuilt == arguments else build(op, dtype, rebuilt)
            case Load(tensor, index):
                return self._load(tensor, self.indices(index)) if self._load else tensor[self.indices(index)]
            case Position(position):
                return scalar(self.index(position))
            case Test(condition):
                return scalar(self.index(condition.slack) >= 0, BOOL)
            case Reduction(op, axes, arguments):
                return reduction(op, variables(*self.indices(axes)), tuple([self(x) for x in arguments]))
        return node


def binding(axes: Sequence[Index], index: Sequence[Index]) -> dict[Var, Index]:
    return {axis: i for axis, i in zip(axes, index, strict=True) if isinstance(axis, Var)}


def inline(tensor: Computed, index: Indices, inner: Mapping[Var, Index] | None = None) -> Scalar:
    """What `tensor[index]` computes. `inner` renames the axes of its reduction."""
    load = tensor[index]
    if not isinstance(load, Load):
        return load
    value = Rewriter({**binding(tensor.axes, index), **(inner or {})})(tensor.body)
    inner_guards = value.guards if isinstance(value, Load) else ()
    needed = [guard for guard in load.guards if not any(implies(inner, guard) for inner in inner_guards)]
    return where(all_of(needed), value, 0)


def definition(node: Scalar) -> Scalar:
    """Looks through loads of Maps, to the operation that makes a value."""
    while isinstance(node, Load) and isinstance(node.tensor, Map) and not node.guards:
        node = inline(node.tensor, node.index)
    return node
