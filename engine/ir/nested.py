"""Nodes that run a small tensor program in a loop of their own: recurrences, and folds whose lengths are data.

The inner program reads the node's operands through placeholders, so passes may replace operands without looking in.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.dtypes import INT64, Array
from engine.ir.formula import evaluate, formula
from engine.ir.functions import identity
from engine.ir.index import Index, Shape, Size, Symbol, flatten, product, total
from engine.ir.interpreter import interpret
from engine.ir.rewrite import Rewriter, inline
from engine.ir.scalar import Load, Reduction, Scalar, all_of, where
from engine.ir.tensor import Computed, Contract, Indices, Input, Map, Opaque, Tensor, fold, in_order, tabulate

STEP = Input((), INT64, "#step")
"""The number of a recurrence's current step."""
_MAP_COST = 16


def placeholders(operands: Sequence[Tensor]) -> list[Input]:
    return [Input(operand.shape, operand.dtype, f"#{position}") for position, operand in enumerate(operands)]


def _enclose(
    roots: Sequence[Tensor], inner: Sequence[Tensor], first: Sequence[Tensor] = ()
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """The operands, which are `first` and what else the `inner` tensors read, and the roots over their placeholders."""
    known = {*inner, *placeholders(first), STEP}
    read = dict.fromkeys(source for tensor in inner for source in tensor.sources if source not in known)
    operands = (*first, *read)
    new: dict[Tensor, Tensor] = dict(zip(read, placeholders(operands)[len(first) :]))
    for tensor in inner:
        assert isinstance(tensor, Computed)
        body = Rewriter(load=lambda source, index: new.get(source, source)[index])(tensor.body)
        new[tensor] = type(tensor)(tensor.shape, tensor.dtype, body)
    return operands, tuple(new.get(root, root) for root in roots)


@dataclass(frozen=True, eq=False, repr=False)
class Recurrence(Opaque):
    """Runs a program `steps` times. The first operands are the initial states, which each step replaces by `updates`.

    The result is flat: what each of `emitted` was at every step, and then the final states. The first two axes of
    every tensor that a step computes number independent lanes, which read no other lane's values.
    """

    steps: Size
    updates: tuple[Tensor, ...]
    emitted: tuple[Tensor, ...]

    @cached_property
    def stages(self) -> list[Computed]:
        """What one step computes, in order."""
        return [tensor for tensor in in_order([*self.updates, *self.emitted]) if isinstance(tensor, Computed)]

    @cached_property
    def pieces(self) -> list[tuple[Size, Shape]]:
        """Where each history and each final state starts in the result, and its shape."""
        shapes = [(self.steps, *x.shape) for x in self.emitted] + [x.shape for x in self.updates]
        return [(total(map(product, shapes[:number])), shape) for number, shape in enumerate(shapes)]

    @property
    def operations(self) -> Size:
        def terms(body: Scalar) -> Size:
            return product(axis.extent for axis in body.axes) if isinstance(body, Reduction) else _MAP_COST

        return self.steps * total(stage.size * terms(stage.body) for stage in self.stages)

    def evaluate(self, sizes: Mapping[str, int], *operands: Array) -> Array:
        names = [placeholder.name for placeholder in placeholders(self.operands)]
        values = dict(zip(names, operands))
        states = len(self.updates)
        history = []
        for step in range(evaluate(formula(self.steps), sizes)):
            results = interpret([*self.updates, *self.emitted], values | {STEP.name: np.array(step)}, sizes=sizes)
            values |= zip(names, results[:states])
            history.append(results[states:])
        pieces = [*map(np.stack, zip(*history)), *(values[name] for name in names[:states])]
        return np.concatenate(pieces, axis=None)


def _stages(roots: Sequence[Tensor], states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The roots, and all that each step must compute for them. Maps are inlined, unless a product would repeat them."""
    factors = {source for tensor in in_order(roots) if isinstance(tensor, Contract) for source in tensor.sources}
    varying: dict[Tensor, Tensor] = {tensor: tensor for tensor in (*states, STEP)}
    stages: list[Tensor] = []

    def load(source: Tensor, index: Indices) -> Scalar:
        tensor = varying.get(source, source)
        if isinstance(tensor, Map) and source in varying and tensor not in stages:
            return inline(tensor, index)
        return tensor[index]

    for tensor in in_order(roots):
        if isinstance(tensor, Computed) and (tensor in roots or not varying.keys().isdisjoint(tensor.sources)):
            varying[tensor] = type(tensor)(tensor.shape, tensor.dtype, Rewriter(load=load)(tensor.body))
            costly = tensor in factors and not isinstance(tensor.body, Load)
            if tensor in roots or costly or not isinstance(tensor, Map):
                stages.append(varying[tensor])
    return [varying[root] for root in roots], stages


Step = Callable[[Index, Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def recur(steps: Size, initial: Sequence[Tensor], step: Step) -> tuple[list[Tensor], list[Tensor]]:
    """The final states, and the histories of what `step(t, states)` returns after the new states.

    Whatever a step reads that depends on neither `t` nor the states is computed once, outside the loop.
    """
    states = placeholders(initial)
    updates, emitted = step(STEP[()].as_index(steps, checked=False), states)
    dtype = initial[0].dtype
    if steps == 0 or any(state.size == 0 for state in states):
        return list(initial), [tabulate((steps, *x.shape), lambda _: 0, dtype) for x in emitted]
    operands, enclosed = _enclose(*_stages([*updates, *emitted], states), initial)
    size = total(x.size for x in updates) + steps * total(x.size for x in emitted)
    node = Recurrence((size,), dtype, operands, steps, enclosed[: len(updates)], enclosed[len(updates) :])

    def piece(start: Size, shape: Shape) -> Tensor:
        return node.reindex(shape, lambda index: [start + flatten(index, shape)])

    pieces = [piece(start, shape) for start, shape in node.pieces]
    return pieces[len(emitted) :], pieces[: len(emitted)]


@dataclass(frozen=True, eq=False, repr=False)
class Ragged(Opaque):
    """A reduction whose extents differ from one element to the next. They don't vary along the last axis."""

    reduction: Computed
    """Its extents are the symbols `trips(axis)`, and its terms are neutral past each element's own counts."""
    counts: tuple[Computed, ...]
    most_terms: Size
    """A bound on the terms of all elements together, whatever the data."""

    @property
    def operations(self) -> Size:
        return self.most_terms

    def evaluate(self, sizes: Mapping[str, int], *operands: Array) -> Array:
        values = {placeholder.name: array for placeholder, array in zip(placeholders(self.operands), operands)}
        counts = interpret(self.counts, values, sizes=sizes)
        longest = {trips(axis).name: int(count.max(initial=1)) for axis, count in enumerate(counts)}
        return interpret([self.reduction], values, sizes={**sizes, **longest})[0]


def trips(axis: int) -> Symbol:
    return Symbol(f"#trips{axis}")


def ragged_fold(
    op: str,
    shape: Shape,
    counts: Sequence[Callable[[Indices], Scalar]],
    element: Callable[[Indices, Indices], Scalar],
    most_terms: Size,
) -> Tensor:
    """As `fold`, where each extent is an int64 that `counts` computes from the index."""

    def term(index: Indices, inner: Indices) -> Scalar:
        value = element(index, inner)
        return where(all_of(count(index) > k for count, k in zip(counts, inner)), value, identity(op, value.dtype))

    reduction = fold(op, shape, [trips(axis) for axis in range(len(counts))], term)
    if reduction.size == 0:
        return reduction
    roots = [reduction, *(Map(shape, INT64, count(reduction.axes)) for count in counts)]
    operands, enclosed = _enclose(roots, roots)
    first, *rest = [tensor for tensor in enclosed if isinstance(tensor, Computed)]
    return Ragged(shape, reduction.dtype, operands, first, tuple(rest), most_terms)
