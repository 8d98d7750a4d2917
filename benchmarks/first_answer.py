"""How long a first answer takes, and what memory is held. Each measurement has a new process, set up as a server is."""

import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import median

import numpy as np

from benchmarks import report, worker
from benchmarks.contest import LOADERS, OURS, new_process
from benchmarks.engines.runner import Setup
from benchmarks.workloads.models import models
from benchmarks.workloads.text import written
from benchmarks.workloads.workload import Workload, draw, normal

Figures = Iterator[tuple[str, float]]
WORKERS = 2
REQUESTS = 100_000


def chain(nodes: int, seed: int) -> Workload:
    """A random graph in which each node reads the one before it and another close by."""
    random, lines = Random(seed), []
    for node in range(nodes):
        op = random.choice(["Add", "Sub", "Mul", "Max", "Tanh", "Sigmoid", "Softmax"])
        other = f", v{max(0, node - random.randrange(4))}" if op in ("Add", "Sub", "Mul", "Max") else ""
        lines.append(f"v{node + 1} = {op}(v{node}{other})")
    return written("first/chain", "\n".join(lines), {"v0": normal(64, 256)})


def _ms(function: Callable, *arguments) -> float:
    started = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - started) * 1e3


def _resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


class Session:
    """An engine whose workers have started. Its methods are the measurements."""

    def __init__(self, setup: Setup, folder: Path):
        from engine.api import Engine

        self.engine = Engine(cache_dir=folder, device=setup.device, workers=WORKERS)
        self.models, self.folder = models(setup.random_weights), folder
        with ThreadPoolExecutor(WORKERS) as pool:
            list(pool.map(lambda _: self.engine.in_worker(time.sleep, 1), range(WORKERS)))
        self.small = self.open(chain(3, seed=0))
        self.engine.run(*self.small)

    def open(self, workload: Workload):
        from engine.graph.onnx_import import import_onnx

        return import_onnx(workload.onnx()), draw(workload.inputs)

    def first(self, workload: Workload) -> float:
        """From the ONNX file's bytes to the outputs."""
        from engine.graph.onnx_import import import_onnx

        model, inputs = workload.onnx(), draw(workload.inputs)
        return _ms(lambda: self.engine.run(import_onnx(model), inputs))

    def new_graph(self) -> Figures:
        yield "a new 10-node graph, ms", median(self.first(chain(10, seed)) for seed in range(7))

    def growth(self) -> Figures:
        few, many = self.first(chain(100, seed=1)), self.first(chain(1000, seed=2))
        yield "100 nodes, ms", few
        yield "1,000 nodes, as a multiple of that", many / few

    def cold(self, name: str) -> Figures:
        from engine.graph.storage import save

        workload = _usual(self.models[name])
        yield f"{name}, empty cache, ms", self.first(workload)
        save(self.open(workload)[0], self.folder / name)

    def restarted(self, name: str) -> Figures:
        from engine.graph.storage import load

        stored, inputs = self.folder / name, draw(_usual(self.models[name]).inputs)
        results, idle = [], _resident_mb()
        ms = _ms(lambda: results.append(self.engine.run(load(stored), inputs)))
        yield f"{name}, after a restart, ms", ms
        yield "  programs built", results[0].stats.builds
        yield "  memory, as a multiple of the weights", (_resident_mb() - idle) * 1e6 / stored.stat().st_size

    def new_shapes(self) -> Figures:
        model, random = self.models["minilm"], Random(0)
        graph, inputs = self.open(_usual(model))
        self.engine.run(graph, inputs)
        extra, stats, memory = [], [], []
        for length in random.sample(range(2, 127), 100):
            inputs = draw(model.inputs(random.randint(1, 4), length))
            first = _ms(lambda x: stats.append(self.engine.run(graph, x).stats), inputs)
            extra.append(first - _ms(self.engine.run, graph, inputs))
            memory.append(_resident_mb())
        yield "minilm at 100 new shapes, median extra ms", median(extra)
        yield "  worst extra ms", max(extra)
        yield "  programs built", sum(each.builds for each in stats)
        yield "  MB gained over the last 50", memory[-1] - memory[49]

    def while_compiling(self) -> Figures:
        def request() -> float:
            """Counts from when it was due, since a server's wake-up can be late too."""
            return _ms(lambda: (time.sleep(0.001), self.engine.run(*self.small))) - 1

        other = self.open(_usual(self.models["minilm"]))
        quiet, busy = [request() for _ in range(500)], []
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(self.engine.prepare, *other)
            while not busy or not compiling.done():
                busy.append(request())
            compiling.result()
        yield "warm p99 during a compile, extra ms", np.percentile(busy, 99) - np.percentile(quiet, 99)

    def memory(self) -> Figures:
        levels = []
        for _ in range(10):
            for _ in range(REQUESTS // 10):
                self.engine.run(*self.small)
            levels.append(_resident_mb())
        yield f"MB gained over {REQUESTS:,} runs", levels[-1] - levels[0]


def _usual(model) -> Workload:
    return model.workload(model.name, *model.sizes[0])


def _measure(setup: Setup, folder: Path, method: str, *arguments: str) -> list[tuple[str, float]]:
    session = Session(setup, folder)
    with session.engine:
        return list(getattr(session, method)(*arguments))


def _peer(peer: str, setup: Setup, name: str | None) -> float:
    """From the model in memory to the outputs, in a process that has imported the peer's module."""
    workload = _usual(models(setup.random_weights)[name]) if name else chain(10, seed=0)
    model, module = workload.onnx(), workload.torch() if LOADERS[peer].startswith("pytorch") else None
    loader = "ort:load_for_any_shape" if peer == "ort" else LOADERS[peer]
    worker.call(loader, _warm_up(), setup).run()
    ready = replace(workload, onnx=lambda: model, torch=lambda: module)
    return _ms(lambda: worker.call(loader, ready, setup).run())


def _warm_up() -> Workload:
    return written("first/warm-up", "y = Relu(x)", {"x": normal(8)}, torch=lambda x: x.relu())


ROWS = {
    "first/new-graph": [("new_graph",)],
    "first/resnet50": [("cold", "resnet50"), ("restarted", "resnet50")],
    "first/minilm": [("cold", "minilm"), ("restarted", "minilm")],
    "first/new-shapes": [("new_shapes",)],
    "first/while-compiling": [("while_compiling",)],
    "first/growth": [("growth",)],
    "first/memory": [("memory",)],
}


def run(names: list[str], peers: list[str], setup: Setup) -> None:
    report.header("First answer and memory", OURS, *peers)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for method, *arguments in ROWS[name]:
                figures = _alone(_measure, setup, Path(folder), method, *arguments)
                compared = method == "cold" or (method == "new_graph" and not setup.on_gpu)
                theirs = [_alone(_peer, peer, setup, *arguments or [None]) if compared else None for peer in peers]
                for label, value in figures:
                    report.line(label, *map(report.figure, [value, *theirs]))


def _alone(function: Callable, *arguments):
    """Runs in a new process, in which the peers' and the drivers' own disk caches are empty."""
    with tempfile.TemporaryDirectory() as folder, new_process() as process:
        process.submit(_move_caches, folder).result()
        return process.submit(function, *arguments).result()


def _move_caches(folder: str) -> None:
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, TRITON_CACHE_DIR=folder, CUDA_CACHE_PATH=folder, CACHELEVEL="0")
