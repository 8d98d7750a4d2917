"""Assembles routines into a plan's steps: binds their buffers, moves constant work to the setup, plans memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from pybase64 import b64encode_as_string

from engine.codegen.kernel import kernel_source
from engine.codegen.routine import Routine, Stage
from engine.dtypes import INT32, DType
from engine.ir.formula import formula
from engine.ir.guards import estimate
from engine.ir.index import Shape, Size, product, total
from engine.ir.program import Program
from engine.ir.tensor import Input, Table, Tensor, Weight
from engine.passes.address import Memory
from engine.passes.fuse import Fused
from engine.passes.memory import assign_slots
from engine.plan import Buffer, BufferKind, KernelStep, Launch, Target


@dataclass(eq=False)
class Storage:
    """A buffer whose kind and key may still change."""

    kind: BufferKind
    key: str
    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> Size:
        return product(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Call:
    """A stage with its buffers."""

    stage: Stage
    storage: Mapping[Memory, Storage]
    nodes: tuple[int, ...]
    reason: str
    operations: Size

    def buffers(self, *, written: bool) -> list[Storage]:
        found = [p.memory for routine in self.stage for p in routine.parameters if p.written == written]
        return list(dict.fromkeys(self.storage[memory] for memory in found))


class Assembly:
    def __init__(self, program: Program, operators: Sequence[str], target: Target) -> None:
        self._program = program
        self._operators = operators
        self._target = target
        self._storage = {x: Storage("output", name, x.dtype, x.shape) for name, x in program.outputs.items()}
        self._status = Storage("status", "", INT32, (2,))
        self._positions = {storage: position for position, storage in enumerate(self._storage.values())}
        self._calls: list[Call] = []
        self._sources: dict[str, str] = {}
        self._names: dict[tuple[Routine, tuple[str, ...]], str] = {}

    def _storage_of(self, tensor: Tensor) -> Storage:
        if tensor not in self._storage:
            kind: BufferKind
            match tensor:
                case Input():
                    kind, key = "input", tensor.name
                case Weight():
                    kind, key = "weight", tensor.digest
                case Table():
                    kind, key = "table", b64encode_as_string(tensor.data)
                case _:
                    kind, key = "scratch", ""
            self._storage[tensor] = Storage(kind, key, tensor.dtype, tensor.shape)
        return self._storage[tensor]

    def add(self, kernel: Fused, stages: list[Stage], memories: Mapping[Tensor, Memory]) -> None:
        storage = {memory: self._storage_of(tensor) for tensor, memory in memories.items()}
        for memory in (parameter.memory for stage in stages for routine in stage for parameter in routine.parameters):
            storage.setdefault(memory, Storage("scratch", "", memory.dtype, (memory.size,)))
        nodes = tuple(sorted({node for member in kernel.members for node in self._program.origins.get(member, ())}))
        operations = kernel.work.operations
        for stage in stages[:-1]:
            self._calls.append(Call(stage, storage, nodes, "it prepares data for the next kernel", 0))
        self._calls += [Call(stage, storage, nodes, kernel.reason, operations) for stage in stages[-1:]]

    def finish(self, *, merge: bool) -> tuple[list[Buffer], dict[str, str], list[KernelStep], list[KernelStep]]:
        setup, calls = self._split_off_setup()
        for group in (setup, calls):
            touched = [call.buffers(written=False) + call.buffers(written=True) for call in group]
            sizes = {x: estimate(x.nbytes) for buffers in touched for x in buffers if x.kind == "scratch"}
            for storage, slot in assign_slots(touched, sizes).items():
                storage.key = str(slot)
        setup_steps, steps = [self._step(call) for call in setup], [self._step(call) for call in calls]
        buffers = [Buffer(x.kind, x.key, x.dtype.name, list(map(formula, x.shape))) for x in self._positions]
        return buffers, self._sources, setup_steps, steps

    def _split_off_setup(self) -> tuple[list[Call], list[Call]]:
        """Calls that read only constants run once. What they write is kept if a run needs it."""
        writers = Counter(storage for call in self._calls for storage in call.buffers(written=True))
        recipes = {x: f"{x.kind} {x.key}" for x in self._storage.values() if x.kind in ("weight", "table")}
        setup: list[Call] = []
        calls: list[Call] = []
        for call in self._calls:
            (routine, *others), written = call.stage, call.buffers(written=True)
            is_fixed = not others and not routine.symbols and isinstance(routine.groups, int)
            is_private = all(storage.kind == "scratch" and writers[storage] == 1 for storage in written)
            if is_fixed and is_private and all(storage in recipes for storage in call.buffers(written=False)):
                recipe = [routine.body, *[recipes[storage] for storage in call.buffers(written=False)]]
                for position, storage in enumerate(written):
                    recipes[storage] = sha256(repr((recipe, storage.dtype, position)).encode()).hexdigest()
                setup.append(call)
            else:
                calls.append(call)
        for storage in (storage for call in calls for storage in call.buffers(written=False)):
            if storage.kind == "scratch" and storage in recipes:
                storage.kind, storage.key = "prepared", recipes[storage]
        return setup, calls

    def _step(self, call: Call) -> KernelStep:
        operators = tuple(dict.fromkeys(self._operators[node] for node in call.nodes))
        classes = []
        for routine in call.stage:
            if (routine, operators) not in self._names:
                name, self._sources[name] = kernel_source(routine, operators)
                self._names[routine, operators] = name
            buffers = [call.storage[parameter.memory] for parameter in routine.parameters]
            buffers += [self._status] * routine.reports
            positions = [self._positions.setdefault(storage, len(self._positions)) for storage in buffers]
            sizes = [formula(symbol) for symbol in routine.symbols]
            name = self._names[routine, operators]
            classes.append(
                Launch(name, positions, sizes, formula(routine.groups), routine.group_size, formula(routine.when))
            )
        moved = total(storage.nbytes for written in (False, True) for storage in call.buffers(written=written))
        return KernelStep(classes, list(call.nodes), call.reason, formula(moved), formula(call.operations))
