"""A team is the threads that share a row. It folds their partial results in a fixed order, and all get the whole."""

from dataclasses import dataclass
from functools import reduce

from engine.codegen.gpu.features import SHUFFLES, WARP
from engine.codegen.gpu.group import Group
from engine.codegen.lanes import lane, width_of
from engine.codegen.phases import combine
from engine.codegen.types import register_type
from engine.ir.scalar import Reduction, Scalar

_FAN_IN = 8
_SHUFFLE = """uint exchange(uint x, int distance) {
    uint other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(x), "r"(distance));
    return other;
}"""


@dataclass(frozen=True)
class Team:
    group: Group
    size: int
    spacing: int = 1
    """How far apart its members are, in the numbering of the group's threads."""
    start: int = 0
    """The first byte of local memory that it may use."""

    def fold(self, reduction: Reduction, partial: Scalar) -> Scalar:
        distance, end = self.spacing, self.spacing * self.size
        shuffles = SHUFFLES in self.group.target.features and width_of(partial) == 1 and partial.dtype.itemsize == 4
        while shuffles and distance < min(end, WARP):
            partial = self._by_shuffle(reduction, partial, distance)
            distance *= 2
        while distance < end:
            count = min(_FAN_IN, end // distance)
            partial = self._through_local_memory(reduction, partial, distance, count)
            distance *= count
        return partial

    def _by_shuffle(self, reduction: Reduction, partial: Scalar, distance: int) -> Scalar:
        group = self.group
        exchanged = f"{group.helper(_SHUFFLE)}(as_uint({group.value(partial).text}), {distance})"
        other = group.expression(f"as_{register_type(partial.dtype)}({exchanged})", partial.dtype)
        return combine(reduction, partial, group.register("other", other))

    def _through_local_memory(self, reduction: Reduction, partial: Scalar, distance: int, count: int) -> Scalar:
        group, width = self.group, width_of(partial)
        parts = group.local("parts", partial.dtype, group.size * width, self.start)
        group.store(parts.at(group.thread * width + lane(width)), partial)
        group.barrier()
        first = group.thread // (distance * count) * (distance * count) + group.thread % distance
        values = [parts.at((first + member * distance) * width + lane(width)) for member in range(count)]
        total = group.register("total", reduce(lambda a, b: combine(reduction, a, b), values), width)
        group.barrier()
        return total
