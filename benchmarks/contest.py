"""Times one workload on several engines, which take turns, and checks their outputs."""

import multiprocessing
import sys
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from benchmarks import worker
from benchmarks.engines.runner import Setup
from benchmarks.workloads.workload import Workload

OURS = "fusewire"
LOADERS = {
    OURS: "ours:load",
    "ort": "ort:load",
    "openvino": "openvino:load",
    "eager": "pytorch:eager",
    "graphs": "pytorch:graphed",
    "compile": "pytorch:compiled",
    "tinygrad": "tinygrad:load",
    "float64": "pytorch:exact",
}
TURNS = 5


@dataclass
class Row:
    workload: Workload
    times: dict[str, float] = field(default_factory=dict)
    """Median milliseconds by engine."""
    errors: dict[str, float] = field(default_factory=dict)
    """By relative norm against the oracle, for the worst output."""
    nbytes: int = 0
    """Of the inputs and outputs."""

    @property
    def ratio(self) -> float | None:
        peers = [time for engine, time in self.times.items() if engine != OURS]
        return min(peers) / self.times[OURS] if peers and OURS in self.times else None

    def is_wrong(self, engine: str) -> bool:
        return not self.errors.get(engine, 0.0) <= self.workload.tolerance

    @property
    def failed(self) -> bool:
        return OURS not in self.times or self.is_wrong(OURS)


class Processes:
    """A process for each library, started on first use and again after a crash."""

    def __init__(self) -> None:
        self._pools: dict[str, ProcessPoolExecutor] = {}

    def submit(self, engine: str, function, *arguments) -> Future:
        library = LOADERS[engine].partition(":")[0]
        if library not in self._pools:
            self._pools[library] = new_process()
        try:
            return self._pools[library].submit(function, *arguments)
        except BrokenExecutor:
            del self._pools[library]
            return self.submit(engine, function, *arguments)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(processes: Processes, workload: Workload, peers: list[str], setup: Setup, seconds: float) -> Row:
    """Gives each engine `seconds` in all. One that fails is reported and left out."""
    oracle = "float64" if setup.on_gpu and workload.torch else "ort"
    engines = [engine for engine in [OURS, *peers] if workload.torch or not LOADERS[engine].startswith("pytorch")]
    outputs = _load(processes, workload, list(dict.fromkeys([*engines, oracle])), setup)
    times: dict[str, list[float]] = {engine: [] for engine in engines if engine in outputs}
    for engine in outputs:
        processes.submit(engine, worker.settle).result()
    for _ in range(TURNS):
        for engine, samples in times.items():
            samples += processes.submit(engine, worker.turn, LOADERS[engine], seconds / TURNS).result()
    for engine in outputs:
        processes.submit(engine, worker.unload).result()

    row = Row(workload, {engine: median(samples) for engine, samples in times.items()})
    row.errors = {engine: _worst_error(outputs[engine], outputs.get(oracle)) for engine in times}
    row.nbytes = sum(data.nbytes for data in workload.inputs.values()) + sum(o.nbytes for o in outputs.get(OURS, []))
    return row


def _load(processes: Processes, workload: Workload, engines: list[str], setup: Setup) -> dict[str, list[worker.Output]]:
    def start(engine: str) -> Future:
        future = processes.submit(engine, worker.load, LOADERS[engine], workload.name, setup)
        if setup.on_gpu:  # The peers choose their kernels by timing them, so each needs the GPU to itself.
            future.exception()
        return future

    outputs = {}
    for engine, future in {engine: start(engine) for engine in engines}.items():
        if error := future.exception():
            reason = error.__cause__ or error if engine == OURS else str(error).strip().partition("\n")[0]
            print(f"{workload.name}: {engine} failed: {reason}", file=sys.stderr)
        else:
            outputs[engine] = future.result()
    return outputs


def _worst_error(outputs: list[worker.Output], expected: list[worker.Output] | None) -> float:
    if expected is None or [output.shape for output in outputs] != [output.shape for output in expected]:
        return float("nan")
    return float(np.max([relative_error(got.sample, wanted.sample) for got, wanted in zip(outputs, expected)]))


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    wanted = wanted.astype(np.float64)
    return float(np.sqrt(np.square(got - wanted).sum() / (np.square(wanted).sum() or 1.0)))
