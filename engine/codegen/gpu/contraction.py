"""Picks how a contraction runs on a GPU, and packs its right operand in the order that it is read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from engine.codegen.gpu.constants import packed_rows
from engine.codegen.gpu.core_schedules import CoreTile, core_tiles, core_time
from engine.codegen.gpu.cores import CoreContraction
from engine.codegen.gpu.divisions import without_divisions
from engine.codegen.gpu.formats import TF32, Format, format_for, has_tensor_cores
from engine.codegen.gpu.matrices import Matrices, Operand
from engine.codegen.gpu.rows import rows
from engine.codegen.gpu.size_classes import Classes, Sample, T, fastest, stage_of
from engine.codegen.gpu.staging import is_copied_in_chunks
from engine.codegen.gpu.tile_schedules import tile_time, tiles
from engine.codegen.gpu.tiles import TiledContraction
from engine.codegen.gpu.wide_cores import WideContraction
from engine.codegen.packing import in_panels
from engine.codegen.routine import Routine, Stage
from engine.dtypes import FLOAT32, INT8, INT32, UINT8
from engine.ir.guards import estimate
from engine.ir.index import Var, ceil_div, flatten, product, variable
from engine.ir.scalar import Apply, Scalar, variables, where
from engine.passes.address import Fetch, Memory
from engine.passes.nest import Nest, Store, trips
from engine.plan import Options, Target

_PANEL = 32
_SHALLOW = 16
_WORTH_PACKING_ROWS = 512


def contraction(nest: Nest, target: Target, options: Options) -> list[Stage]:
    matrices = Matrices(nest)
    if has_tensor_cores(target) and matrices.reduction.op == "dot" and estimate(matrices.shape[3]) >= _SHALLOW:
        left, right = _narrow(matrices.left), _narrow(matrices.right)
        if format := format_for([left.value, right.value], options):
            matrices.nest = without_divisions(nest, matrices.reduction)
            return _on_cores(matrices, left, right, format, target, options)
    if not matrices.rows:
        return packed_rows(replace(nest, columns=()), target)
    right, packing = _in_panels(matrices.right, target)
    classes = _classes(matrices, options, tiles(matrices, target), partial(tile_time, target))
    return [*packing, _stage(matrices, classes, lambda tile: TiledContraction(matrices, right, tile, target).write())]


def _narrow(operand: Operand) -> Operand:
    """Bytes, before they are widened."""
    match operand.value:
        case Apply("cast", to, (codes,)) if to is INT32 and codes.dtype in (INT8, UINT8):
            return replace(operand, value=codes)
    return operand


def _on_cores(
    matrices: Matrices, left: Operand, right: Operand, format: Format, target: Target, options: Options
) -> list[Stage]:
    packing = []
    is_reused = estimate(matrices.shape[1]) >= _WORTH_PACKING_ROWS
    if right.is_constant or (is_reused and not is_copied_in_chunks(right, format)):
        right, copy = _in_lines(right, format)
        packing.append(rows(copy, target))

    def write(tile: CoreTile) -> Routine:
        skeleton = WideContraction if tile.is_wide else CoreContraction
        return skeleton(matrices, left, right, format, tile, target).write()

    usable = [x for x in core_tiles(matrices, format, target) if not x.is_wide or is_copied_in_chunks(right, format)]
    classes = _classes(matrices, options, usable, partial(core_time, format, target))
    return [*packing, _stage(matrices, classes, write)]


def _classes(matrices: Matrices, options: Options, usable: list[T], time: Callable[[T, Sample], float]) -> Classes[T]:
    """The schedule that the tuner asks for, by its rank, or else those that should be fastest."""
    picks = dict(options.picks)
    if (rank := picks.get(matrices.problem, picks.get(""))) is not None:
        shape = tuple(max(1, estimate(size)) for size in matrices.shape)
        return [(0, sorted(usable, key=lambda schedule: time(schedule, shape))[rank % len(usable)])]
    return fastest(usable, matrices.shape, time)


def _stage(matrices: Matrices, classes: Classes[T], write: Callable[[T], Routine]) -> Stage:
    return stage_of(classes, lambda schedule: replace(write(schedule), title=f"contraction_{matrices.problem}"))


def _in_panels(right: Operand, target: Target) -> tuple[Operand, list[Stage]]:
    if not (right.is_constant and isinstance(right.value, Fetch)):
        return right, []
    panels, copy = in_panels(right.value, "packed", right.batch, right.depth, right.side, _PANEL)
    return replace(right, value=panels, runs_along_side=True), [rows(copy, target)]


def _in_lines(right: Operand, format: Format) -> tuple[Operand, Nest]:
    """Lays an operand out as [batch, line, column, element of the line], in the format's type."""
    source = replace(right, batch=[var for var in right.batch if var in right.value.leaves])
    shape = [trips(source.batch), ceil_div(trips(right.depth), format.line), trips(right.side), format.line]
    packed = Memory("packed", format.storage_of(right.value), product(shape), right.is_constant)
    batch, line, column, place = (variable(f"p{axis}", size) for axis, size in enumerate(shape))
    value = source.at(batch, column, line * format.line + place)
    target = packed.at(flatten([batch, line, column, place], shape))
    copy = Nest(tuple(variables(target)), (Store(target, _rounded_to_tf32(value) if format is TF32 else value),))

    side, k = Var("side", shape[2]), Var("depth", shape[1] * format.line)
    batch = flatten(source.batch, [var.extent for var in source.batch])
    element = packed.at(flatten([batch, k // format.line, side, k % format.line], shape))
    return Operand(element, right.batch, [side], [k], runs_along_side=False), copy


def _rounded_to_tf32(x: Scalar) -> Scalar:
    return where(x.eq(x), ((x.bitcast(INT32) + 0x1000) & -0x2000).bitcast(FLOAT32), x)
