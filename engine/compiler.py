"""The compiler from end to end: a graph and one run's shapes in, a plan out."""

from dataclasses import replace

from engine.assembly import Assembly
from engine.codegen.routine import Stage
from engine.codegen.skeletons import write_algorithm, write_nest
from engine.graph.model import Graph
from engine.ir.formula import formula
from engine.ir.program import Program
from engine.ir.tensor import Computed, Copy, Opaque, Tensor
from engine.lowering.graph import Example, lower
from engine.passes.address import Addressing
from engine.passes.fuse import Fused, fuse
from engine.passes.layout import choose_layouts, stage_windows
from engine.passes.loops import split_loops
from engine.passes.movement import inline_movement
from engine.passes.nest import Nest
from engine.passes.product import choose_columns
from engine.passes.reductions import split_long_reductions
from engine.passes.siblings import join_siblings
from engine.plan import Options, Plan, Target


def compile_plan(graph: Graph, example: Example, options: Options, target: Target) -> Plan:
    lowered = lower(graph, example, fuse=options.fuse)
    with lowered.assumptions.active():
        program = inline_movement(lowered.program)
        program = stage_windows(split_long_reductions(program, target))
        program = _with_own_outputs(program)
        kernels = _kernels(program, options, target)
        layouts = choose_layouts(kernels, set(program.outputs.values()))

        assembly = Assembly(program, [node.op for node in graph.nodes], target)
        written: dict[Nest, list[Stage]] = {}
        for kernel in kernels:
            addressing = Addressing(layouts, program.constants)
            if isinstance(kernel.work, Opaque):
                memories = {tensor: addressing.memory(tensor) for tensor in (*kernel.work.operands, kernel.work)}
                stages = write_algorithm(kernel.work, memories, target)
            else:
                nest = addressing.nest(kernel.work)
                stages = written[nest] = written.get(nest) or write_nest(nest, target, options)
            assembly.add(kernel, stages, addressing.memories)
        buffers, sources, setup, steps = assembly.finish(merge=options.fuse)
    return Plan(
        {name: [n if isinstance(n, int) else str(n) for n in shape] for name, shape in lowered.signature.items()},
        {name: array.tobytes() for name, array in lowered.pinned.items()},
        [formula(guard.slack) for guard in lowered.assumptions.guards],
        buffers,
        sources,
        setup,
        steps,
    )


def _with_own_outputs(program: Program) -> Program:
    """Copies an output that is an input, a constant or another output."""
    outputs: dict[str, Tensor] = {}
    for name, tensor in program.outputs.items():
        is_fresh = isinstance(tensor, Computed | Opaque) and tensor not in outputs.values()
        outputs[name] = tensor if is_fresh else Copy(tensor.shape, tensor.dtype, tensor[tensor.axes], len(outputs))
    return replace(program, outputs=outputs)


def _kernels(program: Program, options: Options, target: Target) -> list[Fused]:
    def tiled(kernel: Fused) -> Fused:
        if not isinstance(kernel.work, Nest):
            return kernel
        nest = choose_columns(split := split_loops(kernel.work), program.constants)
        return replace(kernel, work=nest) if nest.columns or split is kernel.work else kernel

    kernels = [tiled(kernel) for kernel in fuse(program, target)]
    if options.fuse:
        kernels = join_siblings(kernels, set(program.outputs.values()), program.constants)
    return [replace(k, work=split_loops(k.work)) if isinstance(k.work, Nest) else k for k in kernels]
