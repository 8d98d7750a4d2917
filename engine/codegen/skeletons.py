"""Picks the skeleton that writes a kernel."""

from collections.abc import Mapping
from functools import singledispatch

from engine.codegen.cpu.skeletons import write_for_cpu
from engine.codegen.gpu.skeletons import write_for_gpu
from engine.codegen.routine import Stage
from engine.ir.tensor import Opaque, Tensor
from engine.passes.address import Memory
from engine.passes.nest import Nest
from engine.plan import Options, Target


def write_nest(nest: Nest, target: Target, options: Options) -> list[Stage]:
    return (write_for_gpu if target.family == "gpu" else write_for_cpu)(nest, target, options)


@singledispatch
def write_algorithm(node: Opaque, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    """The stages of a tensor with an algorithm of its own, given its memory and its operands'."""
    raise NotImplementedError(type(node).__name__)
