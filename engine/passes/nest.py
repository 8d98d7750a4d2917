"""A loop nest: what one kernel computes, before any skeleton gives it a shape."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from engine.ir.functions import FUNCTIONS
from engine.ir.index import Size, Var, product, total
from engine.ir.rewrite import Rewriter
from engine.ir.scalar import Apply, Reduction, Scalar, variables, walk


@dataclass(frozen=True)
class Store:
    target: Scalar
    """The element written, in the form that would read it."""
    value: Scalar


@dataclass(frozen=True)
class Nest:
    """For each point of `outer`, a *row*: its reductions in order, then its stores.

    A reduction depends on no variable but `outer` and its own axes. A store runs over the variables of its target.
    Loops of one row that have the same variable follow each other, and never nest.
    """

    outer: tuple[Var, ...]
    stores: tuple[Store, ...]
    columns: tuple[Var, ...] = ()
    """If the nest is a contraction worth tiling, the N axes of its one reduction."""

    @cached_property
    def scalars(self) -> list[Scalar]:
        return list(walk(*[part for store in self.stores for part in (store.value, store.target)]))

    @cached_property
    def reductions(self) -> list[Reduction]:
        return [node for node in self.scalars if isinstance(node, Reduction)]

    def inner(self, store: Store) -> tuple[Var, ...]:
        return tuple(var for var in variables(store.target) if var not in self.outer)

    @cached_property
    def phases(self) -> list[tuple[Var, ...]]:
        """The variables of each inner loop."""
        loops = [node.axes for node in self.reductions] + [self.inner(store) for store in self.stores]
        return [axes for axes in dict.fromkeys(loops) if axes]

    @cached_property
    def operations(self) -> Size:
        """About how many additions' worth of work it is."""
        work = [trips(node.axes) * (1 + cost(*node.arguments)) for node in self.reductions]
        work += [trips(self.inner(store)) * (1 + cost(store.value)) for store in self.stores]
        return trips(self.outer) * total(work)

    def rewrite(self, rewriter: Rewriter) -> Nest:
        return Nest(
            tuple(variables(*rewriter.indices(self.outer))),
            tuple(Store(rewriter(store.target), rewriter(store.value)) for store in self.stores),
            tuple(variables(*rewriter.indices(self.columns))),
        )


def trips(loops: Iterable[Var]) -> Size:
    return product(var.extent for var in loops)


def outside_reductions(*roots: Scalar) -> list[Scalar]:
    """The scalars under `roots`, without looking into reductions."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        node = pending.pop()
        if not isinstance(node, Reduction):
            fresh = [child for child in node.children if child not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
    return list(found)


def cost(*roots: Scalar) -> int:
    """The arithmetic of one evaluation, in additions, given the reductions that it uses."""
    functions = [FUNCTIONS.get(node.op) for node in outside_reductions(*roots) if isinstance(node, Apply)]
    return sum(function.cost if function else 1 for function in functions)
