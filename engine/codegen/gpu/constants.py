"""Reorders the weights of a reduction whose neighbouring threads would read them far apart, as a depthwise filter's."""

from engine.codegen.gpu.row_schedules import row_schedules
from engine.codegen.gpu.rows import rows
from engine.codegen.packing import in_order
from engine.codegen.phases import fetches
from engine.codegen.routine import Stage
from engine.ir.index import stride
from engine.ir.scalar import variables
from engine.passes.address import Placement
from engine.passes.nest import Nest, trips
from engine.plan import Target


def packed_rows(nest: Nest, target: Target) -> list[Stage]:
    schedule = row_schedules(nest, target)[0][1]
    if schedule.along or not schedule.outer.loops:
        return [rows(nest, target)]
    fastest, packing, stages = schedule.outer.loops[-1], Placement(), []
    for position, fetch in enumerate(fetches(*nest.reductions)):
        loops = sorted(variables(fetch), key=lambda var: var is fastest)
        is_plain = fetch.memory.constant and not fetch.children and trips(loops) == fetch.memory.size
        if is_plain and len(loops) > 1 and stride(fetch.offset, fastest) not in (0, 1):
            packed, copy = in_order(fetch, f"packed{position}", loops)
            packing.replace(fetch, packed)
            stages.append(rows(copy, target))
    return [*stages, rows(nest.rewrite(packing), target)]
