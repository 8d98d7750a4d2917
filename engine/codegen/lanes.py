"""Vector lanes. A value that depends on a `Lane` variable is a vector, and any other is the same in every lane."""

from dataclasses import dataclass
from functools import lru_cache

from engine.dtypes import DType
from engine.ir.index import Atom, Index, Var, leaves, stride, substitute
from engine.ir.scalar import Loaded, Scalar


class Lane(Var):
    pass


def lane(width: int) -> Index:
    return 0 if width == 1 else Lane("lane", width)


def lane_in(found: frozenset[Atom]) -> Lane | None:
    return next((leaf for leaf in found if isinstance(leaf, Lane)), None)


def width_of(node: Scalar) -> int:
    found = lane_in(node.leaves)
    return found.extent if found and isinstance(found.extent, int) else 1


@dataclass(frozen=True, eq=False)
class Register(Scalar):
    """A C expression that a skeleton manages itself. What is computed from it stays at or below block `depth`."""

    text: str
    type: DType
    width: int
    depth: int
    version: int = 0
    """Tells apart the values that a variable has at different times."""

    @property
    def dtype(self) -> DType:
        return self.type

    @property
    def indices(self) -> tuple[Index, ...]:
        return (lane(self.width),)


def at_lane(index: Index, position: Index) -> Index:
    found = lane_in(leaves(index))
    return substitute(index, {found: position}) if found else index


def is_gathered(index: Index) -> bool:
    """Whether each lane loads its own part of the index."""
    return any(isinstance(leaf, Loaded) and lane_in(leaf.leaves) for leaf in leaves(index))


@lru_cache(maxsize=1024)
def pattern(offset: Index, width: int) -> tuple[int, ...] | None:
    """How far each lane's offset is from the first lane's, if those are fixed numbers."""
    if is_gathered(offset):
        return None
    step = stride(offset, Lane("lane", width))
    if step is not None:
        return tuple(step * position for position in range(width)) if isinstance(step, int) else None
    first = at_lane(offset, 0)
    distances = []
    for position in range(width):
        if not isinstance(distance := at_lane(offset, position) - first, int):
            return None
        distances.append(distance)
    return tuple(distances)


def windows(distances: tuple[int, ...]) -> tuple[int, list[int]]:
    """A width, and the starts of vectors of that width which cover `distances` without passing either end."""
    low, high = min(distances), max(distances)
    width = min(16, floor_power_of_two(high - low + 1), 4 * len(distances))
    starts: list[int] = []
    for distance in sorted(distances):
        if not starts or distance >= starts[-1] + width:
            starts.append(min(distance, high + 1 - width))
    return width, starts


def floor_power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)
