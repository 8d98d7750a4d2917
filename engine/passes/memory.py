"""The memory plan: scratch buffers whose lives don't overlap share a slot of the arena."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def assign_slots(steps: Sequence[Sequence[T]], sizes: Mapping[T, int]) -> dict[T, int]:
    """A slot for each buffer in `sizes`, given the buffers that each step touches.

    A buffer takes the free slot that was released last among those large enough, which is likely still in a cache.
    """
    last_use = {buffer: position for position, step in enumerate(steps) for buffer in step}
    slots: dict[T, int] = {}
    capacities: list[int] = []
    free: list[int] = []
    for position, step in enumerate(steps):
        buffers = [buffer for buffer in dict.fromkeys(step) if buffer in sizes]
        for buffer in sorted((buffer for buffer in buffers if buffer not in slots), key=lambda x: -sizes[x]):
            if not free:
                free.append(len(capacities))
                capacities.append(0)
            fitting = [slot for slot in free if sizes[buffer] <= capacities[slot] <= 8 * sizes[buffer]]
            slots[buffer] = slot = (
                fitting[-1] if fitting else min(free, key=lambda x: abs(capacities[x] - sizes[buffer]))
            )
            capacities[slot] = max(capacities[slot], sizes[buffer])
            free.remove(slot)
        free += [slots[buffer] for buffer in buffers if last_use[buffer] == position]
    return slots
