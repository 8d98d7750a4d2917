"""The tuner: times the likeliest schedules of a GPU's contractions at one set of shapes, and keeps the fastest.

Trial `n` is the whole graph with each contraction's `n`th schedule, so kernels are timed beside their real neighbours.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TypeAlias

import numpy as np
from msgspec import structs

from engine.dtypes import BY_NUMPY, Array
from engine.errors import IndexOutOfRange
from engine.runtime.compilation import Compilation, Order
from engine.runtime.device import Value
from engine.runtime.workload import NotFinite, Timing, Workload

_TRIALS = 10
_REPEATS = 7
_WORTH_CHANGING = 0.97
_TOLERANCES = {"float32": 1e-3, "tf32": 2e-2, "float16": 5e-2}
"""By relative norm. A schedule changes only the order of sums, so one that is further off is broken."""
_PROBLEM = re.compile(r"contraction_(\w{8})_")

_Launch: TypeAlias = tuple[str, tuple[int, ...]]
"""A problem, and the graph's nodes that were launched with it."""


@dataclass(frozen=True)
class _Trial:
    workload: Workload
    outputs: Mapping[str, Array]
    times: Mapping[_Launch, float]
    whole: float


def tune(compilation: Compilation, order: Order, untuned: Workload) -> Workload | None:
    """A workload that was measured to be faster, if there is one."""
    if not any(map(_PROBLEM.match, untuned.plan.kernels)):
        return None
    inputs = {name: order.device.upload(_drawn(like)) for name, like in order.inputs.items()}

    def compiled(picks: Mapping[str, int]) -> Workload:
        options = structs.replace(order.options, picks=tuple(sorted(picks.items())))
        return compilation.compile(replace(order, options=options)).workload

    def tried(workload: Workload) -> _Trial:
        return _measured(workload, order, inputs)

    try:
        first = tried(untuned)
        picks: dict[str, int] = {}
        best = {problem: _WORTH_CHANGING for problem, _ in first.times}
        for rank in range(_TRIALS):
            trial = tried(compiled({"": rank}))
            for problem in best if _agrees(trial, first, order) else ():
                if (ratio := _time_ratio(trial, first, problem)) < best[problem]:
                    best[problem], picks[problem] = ratio, rank
        if not picks:
            return None
        last = tried(compiled(picks))
        return last.workload if _agrees(last, first, order) and last.whole < tried(untuned).whole else None
    except (IndexOutOfRange, NotFinite):
        return None  # made-up inputs don't suit this graph


def _drawn(like: Value) -> Array:
    """Integers may be indices, so they are zero. Reals are positive, which suits most functions."""
    if not BY_NUMPY[like.dtype].is_float:
        return np.zeros(like.shape, like.dtype)
    return np.asarray(np.random.default_rng(0).random(like.shape, np.float32)).astype(like.dtype)


def _measured(workload: Workload, order: Order, inputs: Mapping[str, Value]) -> _Trial:
    bound, keep = workload.bind(order.sizes_in(workload.plan) or {}), list(order.graph.outputs)
    times: dict[_Launch, float] = {}
    wholes = []
    with bound.device.lock:
        outputs = bound.run(inputs)[0]
    for _ in range(_REPEATS):
        timings: list[Timing] = []
        with bound.device.lock:
            bound.run(inputs, None, keep, timings)
            started = perf_counter()
            bound.run(inputs, None, keep)
            wholes.append(perf_counter() - started)
        for kernel, nodes, ms in timings:
            if found := _PROBLEM.match(kernel):
                launch = found[1], tuple(nodes)
                times[launch] = min(ms, times.get(launch, ms))
    return _Trial(workload, outputs, times, min(wholes))


def _agrees(trial: _Trial, first: _Trial, order: Order) -> bool:
    for name, expected in first.outputs.items():
        got, wanted = (np.nan_to_num(x.astype(np.float32)).astype(np.float64) for x in (trial.outputs[name], expected))
        if np.linalg.norm(got - wanted) > _TOLERANCES[order.options.precision] * np.linalg.norm(wanted):
            return False
    return True


def _time_ratio(trial: _Trial, first: _Trial, problem: str) -> float:
    """Infinite if the problem shared its launches differently, since the times then don't compare."""
    launches = [launch for launch in first.times if launch[0] == problem]
    before = sum(first.times[launch] for launch in launches)
    return sum(trial.times.get(launch, np.inf) for launch in launches) / max(before, 1e-9)
