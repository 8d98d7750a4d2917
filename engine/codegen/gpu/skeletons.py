"""Picks the skeleton that writes a kernel for a GPU."""

from engine.codegen.gpu.contraction import contraction
from engine.codegen.gpu.rows import rows
from engine.codegen.routine import Stage
from engine.passes.nest import Nest
from engine.plan import Options, Target


def write_for_gpu(nest: Nest, target: Target, options: Options) -> list[Stage]:
    return contraction(nest, target, options) if nest.columns else [rows(nest, target)]
