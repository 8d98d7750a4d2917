"""Size classes: up to three schedules for one kernel, among which a launch chooses by its sizes."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, groupby
from typing import TypeAlias, TypeVar

from engine.codegen.routine import Routine, Stage
from engine.ir.guards import estimate
from engine.ir.index import Size, product

T = TypeVar("T")
Classes: TypeAlias = list[tuple[Size, T]]
"""Schedules, each with its `Routine.when`."""
Sample: TypeAlias = tuple[int, ...]
"""A contraction's batch, rows, columns and depth."""

_GROWTH = 48
_POWERS = 18
_SMALLEST_WEIGHT = 3
"""A batch of one is the commonest, and the one whose latency is watched."""
_MANY_ROWS = 2048
_MANY_RESULTS = 1 << 21
_FEWEST = 12
"""Below this, a tile is no smaller and no quicker."""
_WORTH_A_CLASS = 0.2
"""What another class must save to pay for its build, as a sum over the sampled sizes of the logarithm of the gain."""


def stage_of(classes: Classes[T], write: Callable[[T], Routine]) -> Stage:
    return tuple(replace(write(schedule), when=when) for when, schedule in classes)


def reachable(classes: Classes[T]) -> Classes[T]:
    """Drops the classes that the sizes rule out, and those after one that they settle on."""
    kept: Classes[T] = []
    for when, schedule in classes:
        if (when >= 0) is True:
            return [*kept, (0, schedule)]
        if (when >= 0) is not False:
            kept.append((when, schedule))
    return kept


def fastest(schedules: Sequence[T], shape: Sequence[Size], time: Callable[[T, Sample], float]) -> Classes[T]:
    """The classes that do best, on the whole, as a contraction's batch, rows and columns grow."""
    samples, measure = _samples(shape), product(shape[:3])
    weights = [_SMALLEST_WEIGHT, *[1] * len(samples)]
    losses = [[weight * math.log(time(x, sample)) for weight, sample in zip(weights, samples)] for x in schedules]
    ends = range(len(samples) + 1)
    best = {
        (start, end): min((sum(loss[start:end]), position) for position, loss in enumerate(losses))
        for start, end in combinations_with_replacement(ends, 2)
    }

    def spans(cuts: tuple[int, ...]) -> list[tuple[int, int]]:
        return [(start, end) for start, end in zip((0, *cuts), (*cuts, len(samples))) if start < end]

    chosen = min(
        map(spans, combinations_with_replacement(ends, 2)),
        key=lambda parts: sum(best[span][0] + _WORTH_A_CLASS for span in parts),
    )
    classes: Classes[T] = []
    for position, run in groupby(chosen, key=lambda span: best[span][1]):
        end = list(run)[-1][1]
        sides = [math.prod(sample[:3]) for sample in samples[end - 1 : end + 1]]
        classes.append((math.isqrt(math.prod(sides)) - measure if end < len(samples) else 0, schedules[position]))
    return classes


def _samples(shape: Sequence[Size]) -> list[Sample]:
    """Shapes from the smallest on, with 1, 2, 3, 4, 6, 8, 12 and so on times its results."""

    def at(symbols: int) -> list[int]:
        return [max(1, estimate(size, symbols)) for size in shape]

    growing = [axis for axis in range(3) if not isinstance(shape[axis], int)]
    if not growing:
        return [tuple(max(1, estimate(size)) for size in shape)]
    least, samples = math.prod(at(1)[:3]), []
    for times in sorted({factor << power for power in range(_POWERS) for factor in (1, 3)}):
        sizes = at(bisect_left(range(1 << _POWERS), least * times, 1, key=lambda n: math.prod(at(n)[:3])))
        axis = max(growing, key=sizes.__getitem__)
        sizes[axis] = max(1, sizes[axis] * least * times // math.prod(sizes[:3]))
        if times > _GROWTH and sizes[0] * sizes[1] > _MANY_ROWS and least * times > _MANY_RESULTS:
            break
        samples.append(tuple(sizes))
    return [sample for sample in samples if max(sample[axis] for axis in growing) >= _FEWEST] or samples
