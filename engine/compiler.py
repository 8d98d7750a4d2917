"""The compiler from end to end: a graph and one run's shapes in, a plan out."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

import engine.codegen.algorithms  # noqa: F401
from engine.assembly.calls import Binder, Call
from engine.assembly.chaining import Step, chain_launches
from engine.assembly.merging import merge_launches
from engine.assembly.setup import split_off_setup
from engine.assembly.steps import StepWriter
from engine.codegen.gpu.skeletons import fuses_attention
from engine.codegen.routine import Stage
from engine.codegen.skeletons import write_algorithm, write_nest
from engine.graph.model import Graph
from engine.ir.formula import formula
from engine.ir.program import Program
from engine.ir.tensor import Computed, Copy, Opaque, Tensor
from engine.lowering.graph import Example, Lowered, lower
from engine.passes.address import Addressing
from engine.passes.attention import rewrite_attention
from engine.passes.fuse import Fused, fuse
from engine.passes.halves import store_halves
from engine.passes.integers import multiply_bytes
from engine.passes.layout import choose_layouts, stage_windows
from engine.passes.loops import split_loops
from engine.passes.movement import inline_movement
from engine.passes.nest import Nest
from engine.passes.product import choose_columns
from engine.passes.reductions import split_long_reductions
from engine.passes.siblings import join_siblings
from engine.passes.signals import typical_sides
from engine.plan import Options, Plan, Target


def compile_plan(graph: Graph, example: Example, options: Options, target: Target) -> Plan:
    lowered = lower(graph, example, fuse=options.fuse)
    with lowered.assumptions.active():
        lowered.assumptions.typical = typical_sides(lowered.program)
        program = optimise(lowered.program, options, target)
        binder = Binder(program)
        setup, calls = split_off_setup(list(_calls(program, binder, options, target)))
        launches = [Step([[call]]) for call in calls]
        if options.fuse:
            clearing, launches = chain_launches(merge_launches(calls, target), target)
            setup += clearing
    writer = StepWriter([node.op for node in graph.nodes], binder.outputs, target.cores)
    setup_steps, steps = writer.steps([Step([[call]]) for call in setup]), writer.steps(launches)
    return structs.replace(
        contract_of(lowered), buffers=writer.buffers, kernels=writer.kernels, setup=setup_steps, steps=steps
    )


def contract_of(lowered: Lowered) -> Plan:
    """A plan with no steps, which serves the inputs that the program does."""
    return Plan(
        signature={
            name: [size if isinstance(size, int) else str(size) for size in shape]
            for name, shape in lowered.signature.items()
        },
        pinned={name: array.tobytes() for name, array in lowered.pinned.items()},
        guards=[formula(guard.slack) for guard in lowered.assumptions.guards],
        buffers=[],
        kernels={},
        setup=[],
        steps=[],
        counts=lowered.counts,
    )


def optimise(program: Program, options: Options, target: Target) -> Program:
    """The passes from tensors to tensors."""
    program = inline_movement(program)
    if options.fuse and fuses_attention(target, options):
        program = rewrite_attention(program)
    program = multiply_bytes(program, target)
    program = split_long_reductions(program, target)
    program = stage_windows(program)
    return _with_own_outputs(program)


def _with_own_outputs(program: Program) -> Program:
    """Copies an output that is an input, a constant or another output."""
    outputs: dict[str, Tensor] = {}
    for name, tensor in program.outputs.items():
        is_fresh = isinstance(tensor, Computed | Opaque) and tensor not in outputs.values()
        outputs[name] = tensor if is_fresh else Copy(tensor.shape, tensor.dtype, tensor[tensor.axes], len(outputs))
    return replace(program, outputs=outputs)


def _kernels(program: Program, options: Options, target: Target) -> list[Fused]:
    kernels = fuse(program, target)
    if options.fuse:
        kernels = join_siblings(kernels, set(program.outputs.values()), program.constants)
    return [
        replace(kernel, work=choose_columns(split_loops(kernel.work), program.constants))
        if isinstance(kernel.work, Nest)
        else kernel
        for kernel in kernels
    ]


def _calls(program: Program, binder: Binder, options: Options, target: Target) -> Iterator[Call]:
    kernels = _kernels(program, options, target)
    if options.precision == "float16" and target.family == "gpu":
        kernels = store_halves(kernels, program)
    layouts = choose_layouts(kernels, set(program.outputs.values()))
    written: dict[Nest, list[Stage]] = {}
    for kernel in kernels:
        addressing = Addressing(layouts, program.constants)
        if isinstance(work := kernel.work, Opaque):
            stages = write_algorithm(work, {x: addressing.memory(x) for x in (*work.operands, work)}, target)
        else:
            nest = addressing.nest(work)
            stages = written[nest] = written.get(nest) or write_nest(nest, target, options)
        yield from binder.calls(kernel, stages, addressing.memories)
