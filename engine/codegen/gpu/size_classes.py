"""Size classes: up to three schedules for one kernel, among which a launch chooses by its sizes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, groupby
from typing import TypeAlias, TypeVar

from engine.codegen.routine import Routine, Stage
from engine.ir.guards import estimate
from engine.ir.index import Size

T = TypeVar("T")
Classes: TypeAlias = list[tuple[Size, T]]
"""Schedules, each with its `Routine.when`."""

_GROWTH = 64
_LARGEST_SYMBOL = 1 << 14
_WORTH_A_CLASS = 0.25
"""What another class must save to pay for its build, as a sum over the sampled sizes of the logarithm of the gain."""


def stage_of(classes: Classes[T], write: Callable[[T], Routine]) -> Stage:
    return tuple(replace(write(schedule), when=when) for when, schedule in classes)


def fastest(schedules: Sequence[T], measure: Size, large: int, time: Callable[[T, int], float]) -> Classes[T]:
    """The classes that do best as `measure` grows to `large`. `time` takes a value for all symbols."""
    samples = _samples(measure, large)
    losses = [[math.log(time(schedule, sample)) for sample in samples] for schedule in schedules]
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
        sides = [estimate(measure, sample) for sample in samples[end - 1 : end + 1]]
        classes.append((math.isqrt(math.prod(sides)) - measure if end < len(samples) else 0, schedules[position]))
    return classes


def _samples(measure: Size, large: int) -> list[int]:
    """Values for the symbols, at each of which `measure` is about twice what it was."""
    samples, symbol = [1], 1
    limit = max(large, _GROWTH * estimate(measure, 1))
    while not isinstance(measure, int) and symbol < _LARGEST_SYMBOL and estimate(measure, samples[-1]) < limit:
        symbol += max(1, symbol // 8)
        if estimate(measure, symbol) >= max(1, 2 * estimate(measure, samples[-1])):
            samples.append(symbol)
    return samples
