"""Writes launches down as a plan's steps, buffers and sources."""

from collections.abc import Hashable, Sequence

from engine.assembly.calls import Call, Storage
from engine.assembly.chaining import Step
from engine.codegen.cpu.chain import chain_source
from engine.codegen.kernel import KernelSource, kernel_source
from engine.dtypes import INT32
from engine.ir.formula import formula
from engine.ir.guards import estimate
from engine.ir.index import total
from engine.passes.memory import assign_slots
from engine.plan import Buffer, KernelStep, Launch


class StepWriter:
    def __init__(self, operators: Sequence[str], outputs: list[Storage], cores: int) -> None:
        self._cores = cores
        self._operators = operators
        self._status = Storage("status", "", INT32, (2,))
        self._positions = {storage: position for position, storage in enumerate(outputs)}
        self._sources: dict[Hashable, KernelSource] = {}

    @property
    def buffers(self) -> list[Buffer]:
        return [Buffer(x.kind, x.key, x.dtype.name, list(map(formula, x.shape))) for x in self._positions]

    @property
    def kernels(self) -> dict[str, str]:
        return {source.name: source.text for source in self._sources.values()}

    def steps(self, steps: list[Step]) -> list[KernelStep]:
        touched = [_touched(calls) for step in steps for calls in step.phases]
        sizes = {x: estimate(x.nbytes) for buffers in touched for x in buffers if x.kind == "scratch"}
        for storage, slot in assign_slots(touched, sizes).items():
            storage.key = str(slot)
        return [self._step(step) for step in steps]

    def _step(self, step: Step) -> KernelStep:
        calls = [call for phase in step.phases for call in phase]
        nodes = sorted({node for call in calls for node in call.nodes})
        operators = tuple(dict.fromkeys(self._operators[node] for node in nodes))
        classes = [self._launch(step, size_class, operators) for size_class in range(len(calls[0].stage))]
        moved = total(storage.nbytes for phase in step.phases for storage in _touched(phase))
        operations = total(call.operations for call in calls)
        return KernelStep(classes, nodes, calls[-1].reason, formula(moved), formula(operations))

    def _launch(self, step: Step, size_class: int, operators: tuple[str, ...]) -> Launch:
        phases = tuple(tuple(call.stage[size_class] for call in phase) for phase in step.phases)
        work = tuple(total(call.operations for call in phase) for phase in step.phases) if step.counters else ()
        if (source := self._sources.get((phases, work, operators))) is None:
            source = chain_source(phases, work, operators, self._cores) if work else kernel_source(phases[0], operators)
            self._sources[phases, work, operators] = source
        calls = [(call, call.stage[size_class]) for phase in step.phases for call in phase]
        buffers = [call.storage[parameter.memory] for call, routine in calls for parameter in routine.parameters]
        buffers += [step.counters] if step.counters else []
        buffers += [self._status] * any(routine.reports for _, routine in calls)
        return Launch(
            source.name,
            [self._positions.setdefault(storage, len(self._positions)) for storage in buffers],
            [formula(size) for size in source.sizes],
            self._cores if step.counters else formula(total(routine.groups for routine in phases[0])),
            phases[0][0].group_size,
            formula(phases[0][0].when),
        )


def _touched(calls: list[Call]) -> list[Storage]:
    return list(dict.fromkeys(storage for call in calls for storage in call.reads + call.writes))
