"""Writes launches down as a plan's steps, buffers and sources."""

from collections.abc import Sequence

from engine.assembly.calls import Call, Storage
from engine.codegen.kernel import KernelSource, kernel_source
from engine.codegen.routine import Routine
from engine.dtypes import INT32
from engine.ir.formula import formula
from engine.ir.guards import estimate
from engine.ir.index import total
from engine.passes.memory import assign_slots
from engine.plan import Buffer, KernelStep, Launch


class StepWriter:
    def __init__(self, operators: Sequence[str], outputs: list[Storage]) -> None:
        self._operators = operators
        self._status = Storage("status", "", INT32, (2,))
        self._positions = {storage: position for position, storage in enumerate(outputs)}
        self._sources: dict[tuple[tuple[Routine, ...], tuple[str, ...]], KernelSource] = {}

    @property
    def buffers(self) -> list[Buffer]:
        return [Buffer(x.kind, x.key, x.dtype.name, list(map(formula, x.shape))) for x in self._positions]

    @property
    def kernels(self) -> dict[str, str]:
        return {source.name: source.text for source in self._sources.values()}

    def steps(self, launches: list[list[Call]]) -> list[KernelStep]:
        touched = [list(dict.fromkeys(x for call in calls for x in call.reads + call.writes)) for calls in launches]
        sizes = {x: estimate(x.nbytes) for buffers in touched for x in buffers if x.kind == "scratch"}
        for storage, slot in assign_slots(touched, sizes).items():
            storage.key = str(slot)
        return [self._step(calls, buffers) for calls, buffers in zip(launches, touched)]

    def _step(self, calls: list[Call], touched: list[Storage]) -> KernelStep:
        nodes = sorted({node for call in calls for node in call.nodes})
        operators = tuple(dict.fromkeys(self._operators[node] for node in nodes))
        classes = [self._launch(calls, routines, operators) for routines in zip(*[call.stage for call in calls])]
        moved, operations = total(storage.nbytes for storage in touched), total(call.operations for call in calls)
        return KernelStep(classes, nodes, calls[-1].reason, formula(moved), formula(operations))

    def _launch(self, calls: list[Call], routines: tuple[Routine, ...], operators: tuple[str, ...]) -> Launch:
        if (routines, operators) not in self._sources:
            self._sources[routines, operators] = kernel_source(routines, operators)
        source = self._sources[routines, operators]
        buffers = [call.storage[p.memory] for call, routine in zip(calls, routines) for p in routine.parameters]
        buffers += [self._status] * any(routine.reports for routine in routines)
        return Launch(
            source.name,
            [self._positions.setdefault(storage, len(self._positions)) for storage in buffers],
            [formula(size) for size in source.sizes],
            formula(total(routine.groups for routine in routines)),
            routines[0].group_size,
            formula(routines[0].when),
        )
