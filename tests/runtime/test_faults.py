"""Workers that hang or swell, disks that are full or shared, and memory that others have used."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine.api import Engine, Limits, RunOptions
from engine.errors import LimitExceeded
from engine.runtime.disk import DiskCache
from engine.runtime.limits import GIB, MIB
from engine.runtime.workers import WorkerLost, Workers
from tests.runtime.graphs import graph, node, ones, plus


def test_the_calls_of_one_compile_share_its_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[-1])
    workers = Workers(0, Limits(compile_s=10), int)
    with workers.allowance(), pytest.raises(LimitExceeded, match="FUSEWIRE_COMPILE_S"):
        for seconds in (6, 12, 18):
            workers.call(now.append, seconds)
    assert now == [0, 6, 12]
    assert workers.call(int) == 0


def test_a_run_whose_every_trip_compiles_shares_that_time_too(new_engine, monkeypatch):
    deeper = {"inputs": dict.fromkeys("icv"), "nodes": [node("Unsqueeze", ["v", [0]], "w")], "outputs": ["c", "w"]}
    g = graph({"x": [1]}, node("Loop", [20, True, "x"], "y", body=deeper))
    clock = iter(range(10**9))
    monkeypatch.setattr("engine.runtime.workers.time", type("Clock", (), {"monotonic": clock.__next__}))
    with pytest.raises(LimitExceeded, match="FUSEWIRE_COMPILE_S"):
        new_engine(compile_s=3).run(g, ones(1))


def swell():
    held = [np.ones(32 * MIB, np.uint8) for _ in range(32)]
    time.sleep(1000)
    return len(held)


def test_a_worker_that_takes_too_much_memory_costs_one_call():
    workers = Workers(1, Limits(compile_bytes=GIB // 2), int)
    try:
        with pytest.raises(LimitExceeded, match="FUSEWIRE_COMPILE_BYTES"):
            workers.call(swell)
        assert workers.call(int, "7") == 7
    finally:
        workers.close()


def test_a_stopped_worker_that_reads_nothing_costs_one_call():
    workers = Workers(1, Limits(compile_s=0.2), int)
    try:
        os.kill(workers.call(os.getpid), signal.SIGSTOP)
        with pytest.raises(LimitExceeded, match="FUSEWIRE_COMPILE_S"):
            workers.call(len, bytes(16 * MIB))
    finally:
        workers.close()


def test_a_worker_that_is_killed_during_a_compile_costs_that_request(new_engine, monkeypatch):
    engine = new_engine(workers=1)
    with monkeypatch.context() as patch, pytest.raises(WorkerLost):
        patch.setattr("engine.runtime.compilation.compile_plan", die)
        engine.run(plus(1), ones(2))
    assert engine.run(plus(1), ones(2)).outputs["y"].tolist() == [2, 2]


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def churn(folder, seed):
    """Writes and reads entries in a folder that is too small for them, and counts the hits."""
    disk, hits = DiskCache(folder, 400_000), 0
    for written, read in np.random.default_rng(seed).integers(0, 60, (300, 2)).tolist():
        disk.put(f"{written % 7}/{written}", bytes([written]) * 12_000)
        value = disk.get(f"{read % 7}/{read}")
        assert value in (None, bytes([read]) * 12_000)
        hits += value is not None
    return hits


def on_a_full_disk(folder, device):
    """Writes fail part of the way through, as they do where space runs out."""
    with Engine(cache_dir=folder, device=device) as engine:
        engine.run(plus(1), ones(2))
        before = sorted(folder.rglob("*.entry*"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (40, resource.RLIM_INFINITY))
        result = engine.run(graph({"z": ["n"]}, node("Add", ["z", 1], "y")), {"z": ones(2)["x"]})
    return result.outputs["y"].tolist(), result.stats.cache, sorted(folder.rglob("*.entry*")) == before


def test_processes_share_a_cache_folder_and_outlast_a_full_disk(tmp_path, device_id):
    workers = Workers(2, Limits(), int)
    try:
        with ThreadPoolExecutor(2) as threads:
            assert all(threads.map(lambda seed: workers.call(churn, tmp_path / "shared", seed), range(2)))
        assert sum(path.stat().st_size for path in (tmp_path / "shared").rglob("*.entry*")) <= 400_000 * (1 + 2 / 8)
        assert workers.call(on_a_full_disk, tmp_path / "full", device_id) == ([2, 2], "miss", True)
    finally:
        workers.close()


@pytest.mark.parametrize("n", [100, 50_000])
def test_memory_that_another_caller_filled_never_shows(each_engine, n):
    """These operators write zeros, or only parts of their results, into buffers that held NaN just before."""
    nodes = [
        node("Pad", ["x", [0, n - 10]], "a"),
        node("ScatterElements", ["a", [3], [5.0]], "b"),
        node("CumSum", ["b", 0], "c", exclusive=1),
    ]
    innocent, x = graph({"x": [10]}, *nodes, outputs="abc"), ones(10)
    nodes = [node("Neg", ["x"], "t"), node("CumSum", ["t", 0], "a"), node("Abs", ["a"], "b"), node("Exp", ["a"], "c")]
    expected = each_engine.run(innocent, x, RunOptions(device="reference")).outputs
    for fetched in ("abc", "c"):
        each_engine.run(graph({"x": ["n"]}, *nodes, outputs="abc"), {"x": np.full(n + 9, np.nan, np.float32)})
        for name, y in each_engine.run(innocent, x, outputs=fetched).outputs.items():
            np.testing.assert_array_equal(y, expected[name])
            assert y.base is None or y.base.nbytes == y.nbytes


def test_indices_past_31_bits(engine):
    """Pages of zeros that are only read take no memory, so the one large cost is the output."""
    rows, width = 2**15 + 1, 2**16
    handle = getattr(engine.default_device, "handle", None)
    if handle is None or min(handle.max_mem_alloc_size, engine.default_device.memory_bytes // 3) < rows * width:
        pytest.skip("needs an OpenCL device with room for two tensors of 2 GiB")
    nodes = [
        node("Add", ["x", 1], "y"),
        node("ReduceMax", ["x", [1]], "tops", keepdims=0),
        node("Reshape", ["x", [-1]], "flat"),
        node("Gather", ["flat", "i"], "picked"),
    ]
    g = graph({"x": ("uint8", ["n", width]), "i": ("int64", [2])}, *nodes, outputs=["y", "tops", "picked"])
    x, i = np.zeros((rows, width), np.uint8), np.array([2**31 + 5, -1])
    x[0, 5], x[-1, 5], x[-1, -1] = 3, 7, 9
    engine.run(g, {"x": x[:2], "i": np.array([0, 1])})  # whose workload must not serve the large input
    outputs = engine.run(g, {"x": x, "i": i}).outputs
    assert (outputs["picked"].tolist(), outputs["tops"][[0, 1, -1]].tolist()) == ([7, 9], [3, 0, 9])
    np.testing.assert_array_equal(outputs["y"][[0, -2, -1]], x[[0, -2, -1]] + 1)
    assert outputs["y"].min() == 1
    del outputs
    engine.default_device.memory.pool.clear()
