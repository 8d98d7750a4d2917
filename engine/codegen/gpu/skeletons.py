"""Picks the skeleton that writes a kernel for a GPU."""

from engine.codegen.gpu.attention import attention
from engine.codegen.gpu.constants import packed_rows
from engine.codegen.gpu.contraction import contraction
from engine.codegen.gpu.formats import has_tensor_cores
from engine.codegen.routine import Stage
from engine.passes.attention import attention_of
from engine.passes.nest import Nest
from engine.plan import Options, Target


def write_for_gpu(nest: Nest, target: Target, options: Options) -> list[Stage]:
    if view := attention_of(nest):
        return [attention(nest, view, target, options)]
    return contraction(nest, target, options) if nest.columns else packed_rows(nest, target)


def fuses_attention(target: Target, options: Options) -> bool:
    return target.family == "cpu" or (has_tensor_cores(target) and not options.direct)
