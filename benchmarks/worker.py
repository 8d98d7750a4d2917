"""The process in which one library runs. Libraries share no thread pool, and only one is awake at a time."""

import pkgutil
import time
from dataclasses import dataclass
from statistics import median

import numpy as np

from benchmarks.engines.runner import Runner, Setup
from benchmarks.workloads.catalog import catalog

SAMPLE = 1 << 23
"""Larger outputs are compared at evenly spaced elements."""
LONGEST_SPIN_S = 2.0

_loaded: dict[str, Runner] = {}


@dataclass(frozen=True)
class Output:
    shape: tuple[int, ...]
    nbytes: int
    sample: np.ndarray


def call(function: str, *arguments):
    """Calls a function of benchmarks/engines/, named as `module:function`."""
    return pkgutil.resolve_name(f"benchmarks.engines.{function}")(*arguments)


def load(loader: str, name: str, setup: Setup) -> list[Output]:
    runner = _loaded[loader] = call(loader, catalog(setup.random_weights, setup.seed)[name], setup)
    runner.run()
    arrays = runner.fetch(runner.run())
    return [Output(array.shape, array.nbytes, array.ravel()[:: array.size // SAMPLE | 1].copy()) for array in arrays]


def unload() -> None:
    _loaded.clear()


def turn(loader: str, seconds: float) -> list[float]:
    """Each run's milliseconds. The first fifth of the turn only wakes the threads and fills the caches."""
    run = _loaded[loader].run
    _repeat(run, seconds / 5)
    times = _repeat(run, seconds * 4 / 5)
    settle()
    return times


def _repeat(run, seconds: float) -> list[float]:
    times = []
    end = time.perf_counter() + seconds
    while (started := time.perf_counter()) < end or not times:
        run()
        times.append((time.perf_counter() - started) * 1e3)
    return times


def settle() -> None:
    """Waits until this process's threads have stopped spinning."""
    deadline = time.perf_counter() + LONGEST_SPIN_S
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def profile(name: str, setup: Setup, seconds: float) -> list[tuple[str, list[str], float]]:
    """Each step's name, its nodes and its median time."""
    runner = call("ours:load", catalog(setup.random_weights, setup.seed)[name], setup, True)
    runner.run()
    runs = []
    _repeat(lambda: runs.append(runner.run().stats.profile), seconds)
    return [(step[0].kernel, step[0].nodes, median(timed.ms for timed in step)) for step in zip(*runs)]
