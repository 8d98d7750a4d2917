"""Picks the CPU skeleton that writes a nest."""

from engine.codegen.cpu.attention import attention
from engine.codegen.cpu.contraction import contraction
from engine.codegen.cpu.convolution import as_convolution, choose_transform
from engine.codegen.cpu.rows import rows
from engine.codegen.cpu.winograd import winograd
from engine.codegen.routine import Stage
from engine.passes.attention import attention_of
from engine.passes.nest import Nest
from engine.passes.product import product_of
from engine.plan import Options, Target


def write_for_cpu(nest: Nest, target: Target, options: Options) -> list[Stage]:
    if view := attention_of(nest):
        return [attention(nest, view, target)]
    if not nest.columns:
        return rows(nest, target)
    convolution = None if options.direct else as_convolution(product_of(nest), target)
    if convolution and (transform := choose_transform(convolution)):
        return winograd(nest, convolution, transform, target)
    return contraction(nest, target)
