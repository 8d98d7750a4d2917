"""A whole tensor program, which each pass takes and returns."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from engine.ir.index import Symbol
from engine.ir.rewrite import Rewriter
from engine.ir.scalar import Reduction, Scalar
from engine.ir.tensor import Computed, Contract, Input, Opaque, Reduce, Tensor, in_order, tabulate


@dataclass(frozen=True)
class Program:
    outputs: Mapping[str, Tensor]
    origins: Mapping[Tensor, frozenset[int]]
    """The positions of the graph's nodes that each tensor stands for."""
    boundaries: frozenset[Tensor] = frozenset()
    """Tensors that are stored, whatever fusion would make of them."""

    @cached_property
    def tensors(self) -> list[Tensor]:
        return in_order(self.outputs.values())

    @cached_property
    def constants(self) -> set[Tensor]:
        """The tensors that are the same in every run."""
        found: set[Tensor] = set()
        for tensor in self.tensors:
            symbolic = isinstance(tensor, Computed) and any(isinstance(x, Symbol) for x in tensor.body.leaves)
            fixed = isinstance(tensor.size, int) and not symbolic and not isinstance(tensor, Input)
            if fixed and found.issuperset(tensor.sources):
                found.add(tensor)
        return found

    def rewrite(self, rule: Callable[[Tensor, Set[Tensor]], Tensor]) -> "Program":
        """Applies `rule` to each tensor, sources first. It gets the tensor over its new sources, and the boundaries."""
        new: dict[Tensor, Tensor] = {}
        boundaries: set[Tensor] = set()
        origins: dict[Tensor, frozenset[int]] = {}
        for tensor in self.tensors:
            rebased = over(tensor, new)
            new[tensor] = result = rule(rebased, boundaries)
            if tensor in self.boundaries:
                boundaries.add(result)
            # A source that the rule inlined hands on the nodes that it stood for.
            inlined = [source for source in rebased.sources if source not in result.sources]
            covered = self.origins.get(tensor, frozenset()).union(*[origins[source] for source in inlined])
            for made in in_order([result], origins):
                origins[made] = covered
            if isinstance(result, Computed | Opaque):
                origins[result] |= covered
        outputs = {name: new[tensor] for name, tensor in self.outputs.items()}
        return Program(outputs, origins, frozenset(boundaries))


def with_body(tensor: Tensor, body: Scalar) -> Tensor:
    """A tensor of the same shape and type with another definition."""
    if isinstance(body, Reduction):
        return (Contract if len(body.arguments) == 2 else Reduce)(tensor.shape, tensor.dtype, body)
    return tabulate(tensor.shape, lambda _: body, tensor.dtype)


def over(tensor: Tensor, replacements: Mapping[Tensor, Tensor]) -> Tensor:
    """The same computation on other sources."""
    if all(replacements.get(source, source) is source for source in tensor.sources):
        return tensor
    if isinstance(tensor, Computed):
        return with_body(tensor, Rewriter(load=lambda source, at: replacements.get(source, source)[at])(tensor.body))
    operands = tuple(replacements.get(source, source) for source in tensor.sources)
    values: list[Any] = [operands if f.name == "operands" else getattr(tensor, f.name) for f in fields(tensor)]
    return type(tensor)(*values)
