"""Turns a nest's loads into offsets in anonymous memory, after which equal kernels of different layers are equal."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass

from engine.dtypes import DType
from engine.ir.index import Atom, Condition, Index, Size, Truth, Var, flatten, implies, leaves
from engine.ir.interned import Interned
from engine.ir.rewrite import Rewriter
from engine.ir.scalar import Apply, Const, Load, Loaded, Scalar, Test, all_of, const, where
from engine.ir.tensor import Tensor
from engine.passes.layout import Layouts
from engine.passes.loops import merge_loops
from engine.passes.nest import Nest


@dataclass(frozen=True, eq=False)
class Memory(Interned):
    """A buffer, as one kernel's skeleton sees it."""

    name: str
    dtype: DType
    size: Size
    constant: bool = False
    of: "Memory | None" = None
    """The memory whose bytes it reads as another type."""

    def seen_as(self, dtype: DType) -> "Memory":
        return Memory(self.name, dtype, self.size * self.dtype.itemsize // dtype.itemsize, self.constant, self)

    def at(self, offset: Index, guards: Iterable[Truth] = ()) -> Scalar:
        """The element at `offset` if all of `guards` hold, and otherwise zero. Nothing else checks the offset."""
        truths = list(dict.fromkeys(guards))
        if any(truth is False for truth in truths):
            return const(0, self.dtype)
        conditions = [truth for truth in truths if isinstance(truth, Condition)]
        needed = [a for a in conditions if not any(b is not a and implies(b, a) for b in conditions)]
        return Fetch(self, offset, tuple(needed))


@dataclass(frozen=True, eq=False)
class Fetch(Scalar):
    memory: Memory
    offset: Index
    guards: tuple[Condition, ...]

    @property
    def dtype(self) -> DType:
        return self.memory.dtype.compute

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset, *[guard.slack for guard in self.guards])


class Placement(Rewriter):
    """Substitutes loop variables in addressed code.

    Where the new values may pass the loops' ends, `active` says when they don't. Elsewhere nothing is then read or
    written, and no index is reported as out of range.
    """

    def __init__(self, values: Mapping[Var, Index] | None = None, active: Iterable[Truth] = ()) -> None:
        super().__init__(values)
        self.active = tuple(truth for truth in active if truth is not True)
        self._placed = frozenset(values or ())

    def rebuild(self, node: Scalar) -> Scalar:
        if not isinstance(node, Fetch):
            return super().rebuild(node)
        guards = [self.index(guard.slack) >= 0 for guard in node.guards]
        moves = not node.leaves.isdisjoint(self._placed)
        return node.memory.at(self.index(node.offset), [*guards, *(self.active if moves else ())])

    def atom(self, atom: Atom) -> Index:
        if isinstance(atom, Loaded) and atom.checked and self.active and not leaves(atom).isdisjoint(self._placed):
            return where(all_of(self.active), self(atom.value), 0).as_index(atom.extent, checked=True)
        return super().atom(atom)


def _conditions(mask: Scalar) -> list[Condition] | None:
    if isinstance(mask, Test):
        return [mask.condition]
    if isinstance(mask, Apply) and mask.op == "and":
        a, b = map(_conditions, mask.arguments)
        return a + b if a and b else None
    return None


class Addressing(Rewriter):
    """Gives each tensor of one kernel a `Memory`, named by the order in which they are met."""

    def __init__(self, layouts: Layouts, constants: Set[Tensor]) -> None:
        super().__init__()
        self._layouts = layouts
        self._constants = constants
        self.memories: dict[Tensor, Memory] = {}

    def memory(self, tensor: Tensor) -> Memory:
        fresh = Memory(f"m{len(self.memories)}", tensor.dtype, tensor.size, tensor in self._constants)
        return self.memories.setdefault(tensor, fresh)

    def nest(self, nest: Nest) -> Nest:
        return merge_loops(nest.rewrite(self), Placement)

    def rebuild(self, node: Scalar) -> Scalar:
        if isinstance(node, Load):
            order = self._layouts.get(node.tensor, range(node.tensor.rank))
            offset = flatten([node.index[axis] for axis in order], [node.tensor.shape[axis] for axis in order])
            guards = [self.index(guard.slack) >= 0 for guard in node.guards if isinstance(guard, Condition)]
            return self.memory(node.tensor).at(self.index(offset), guards)
        match node := super().rebuild(node):
            case Apply("where", _, (mask, Fetch() as fetch, Const() as other)) if not any(other.bits):
                if conditions := _conditions(mask):
                    return fetch.memory.at(fetch.offset, [*fetch.guards, *conditions])
        return node
