"""The loop pass: splits loops at divisions, so that indices become affine, and merges loops that run as one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import permutations

from engine.ir.guards import estimate
from engine.ir.index import (
    Binary,
    Index,
    Size,
    Var,
    atoms,
    divide,
    flatten,
    leaves,
    nonnegative,
    stride,
    substitute,
    terms,
    total,
)
from engine.ir.rewrite import Rewriter
from engine.ir.scalar import Load, Loaded, variables
from engine.passes.nest import Nest, trips

Rewriting = Callable[[Mapping[Var, Index]], Rewriter]


def find_split(indices: Iterable[Index]) -> dict[Var, Index]:
    """One variable, written as two digits so that a division or a remainder of it goes away; or nothing."""
    for atom in dict.fromkeys(atom for index in indices for atom in atoms(index)):
        if not (isinstance(atom, Binary) and atom.op in ("//", "%")):
            continue
        for var in variables(atom.left):
            step = stride(atom.left, var)
            if step is None or not nonnegative(step - 1):
                continue
            low, uneven = divide(atom.right, step)
            if uneven != 0 or low == 1:
                continue
            high, left_over = divide(var.extent, low)
            if left_over == 0 and high != 1:
                digits = {var: Var(f"{var.name}a", high) * low + Var(f"{var.name}b", low)}
                if len(variables(substitute(atom, digits))) <= len(variables(atom)):
                    return digits
    return {}


def split_loops(nest: Nest) -> Nest:
    while digits := find_split(index for node in nest.scalars for index in node.indices):
        nest = nest.rewrite(Rewriter(digits))
    return nest


def merge_loops(nest: Nest, rewriting: Rewriting) -> Nest:
    while pair := _find_merge(nest):
        outer, inner = pair
        nest = nest.rewrite(rewriting({outer: 0, inner: Var(outer.name, outer.extent * inner.extent)}))
    return nest


def _find_merge(nest: Nest) -> tuple[Var, Var] | None:
    indices = list(dict.fromkeys(without_loaded(index) for node in nest.scalars for index in node.indices))
    loops = [nest.outer, nest.columns, *nest.phases]
    for outer, inner in dict.fromkeys(pair for group in loops for pair in permutations(group, 2)):
        if all((outer in group) == (inner in group) for group in loops) and all(
            (step := stride(index, inner)) is not None and stride(index, outer) == step * inner.extent
            for index in indices
        ):
            return outer, inner
    return None


def without_loaded(index: Index) -> Index:
    """The terms of `index` that are not a loaded value."""
    if not any(isinstance(leaf, Loaded) for leaf in leaves(index)):
        return index
    loaded = [atom for monomial, _ in terms(index) for atom in monomial if isinstance(atom, Loaded)]
    return index - total(divide(index, atom)[0] * atom for atom in dict.fromkeys(loaded))


def visits_once(load: Load, loops: Sequence[Var]) -> bool:
    """Whether `load` is always in range, and reads another element at each point of `loops`."""
    if load.guards or any(isinstance(leaf, Loaded) for leaf in load.leaves):
        return False
    index = [*load.index, *loops]
    while digits := find_split(index):
        index = [substitute(i, digits) for i in index]
    position = flatten(index[: load.tensor.rank], load.tensor.shape)
    steps: list[tuple[Size, Size]] = []
    for var in variables(*index):
        if (step := stride(position, var)) is None:
            return False
        steps.append((step if nonnegative(step) else -step, var.extent))
    span: Size = 1
    for step, extent in sorted(steps, key=lambda pair: estimate(pair[0])):
        if not nonnegative(step - span):
            return False
        span = span + step * (extent - 1)
    return True


def covers(load: Load, loops: Sequence[Var]) -> bool:
    """Whether `load` reads every element of its tensor exactly once."""
    return trips(loops) == load.tensor.size and visits_once(load, loops)
