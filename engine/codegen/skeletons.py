"""Picks the skeleton that writes a kernel."""

from collections.abc import Mapping
from functools import singledispatch

from engine.codegen.cpu.attention import attention
from engine.codegen.cpu.contraction import contraction
from engine.codegen.cpu.rows import rows
from engine.codegen.routine import Stage
from engine.ir.tensor import Opaque, Tensor
from engine.passes.address import Memory
from engine.passes.attention import attention_of
from engine.passes.nest import Nest
from engine.plan import Options, Target


def write_nest(nest: Nest, target: Target, options: Options) -> list[Stage]:
    if view := attention_of(nest):
        return [attention(nest, view, target)]
    return contraction(nest, target) if nest.columns else [rows(nest, target)]


@singledispatch
def write_algorithm(node: Opaque, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    """The stages of a tensor with an algorithm of its own, given its memory and its operands'."""
    raise NotImplementedError(type(node).__name__)
