"""Picks how a contraction runs on a GPU, and packs its constant operand in the order that it is read."""

from dataclasses import replace

from engine.codegen.gpu.matrices import Matrices, Operand
from engine.codegen.gpu.rows import rows
from engine.codegen.gpu.size_classes import stage_of
from engine.codegen.gpu.tile_schedules import tile_schedules
from engine.codegen.gpu.tiles import TiledContraction
from engine.codegen.packing import in_panels
from engine.codegen.routine import Stage
from engine.passes.address import Fetch
from engine.passes.nest import Nest
from engine.plan import Options, Target

_PANEL = 32


def contraction(nest: Nest, target: Target, options: Options) -> list[Stage]:
    matrices = Matrices(nest)
    right, packing = _in_panels(matrices.right, target)
    classes = tile_schedules(matrices, target)
    return [*packing, stage_of(classes, lambda tile: TiledContraction(matrices, right, tile, target).write())]


def _in_panels(right: Operand, target: Target) -> tuple[Operand, list[Stage]]:
    if not (right.is_constant and isinstance(right.value, Fetch)):
        return right, []
    panels, copy = in_panels(right.value, "packed", right.batch, right.depth, right.side, _PANEL)
    return replace(right, value=panels, runs_along_side=True), [rows(copy, target)]
