"""Binds the stages that skeletons wrote to the buffers of a program."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pybase64 import b64encode_as_string

from engine.codegen.routine import Stage
from engine.dtypes import DType
from engine.ir.index import Shape, Size, product
from engine.ir.program import Program
from engine.ir.tensor import Input, Table, Tensor, Weight
from engine.passes.address import Memory
from engine.passes.fuse import Fused
from engine.plan import BufferKind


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
    nodes: frozenset[int]
    reason: str
    operations: Size

    @cached_property
    def reads(self) -> list[Storage]:
        return self._buffers(written=False)

    @cached_property
    def writes(self) -> list[Storage]:
        return self._buffers(written=True)

    def _buffers(self, *, written: bool) -> list[Storage]:
        found = [p.memory for routine in self.stage for p in routine.parameters if p.written == written]
        return list(dict.fromkeys(self.storage[memory] for memory in found))


class Binder:
    def __init__(self, program: Program) -> None:
        self._origins = program.origins
        self._storage = {x: Storage("output", name, x.dtype, x.shape) for name, x in program.outputs.items()}
        self.outputs = list(self._storage.values())

    def calls(self, kernel: Fused, stages: list[Stage], memories: Mapping[Tensor, Memory]) -> list[Call]:
        storage = {memory: self._storage_of(tensor) for tensor, memory in memories.items()}
        for memory in (parameter.memory for stage in stages for routine in stage for parameter in routine.parameters):
            storage.setdefault(memory, Storage("scratch", "", memory.dtype, (memory.size,)))
        nodes = frozenset(node for member in kernel.members for node in self._origins.get(member, ()))
        calls = [Call(stage, storage, nodes, "it prepares data for the next kernel", 0) for stage in stages[:-1]]
        return calls + [Call(stage, storage, nodes, kernel.reason, kernel.work.operations) for stage in stages[-1:]]

    def _storage_of(self, tensor: Tensor) -> Storage:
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
        return self._storage.setdefault(tensor, Storage(kind, key, tensor.dtype, tensor.shape))
