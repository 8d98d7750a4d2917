import os
import signal
import time

import pytest

from engine.api import Limits, RunOptions
from engine.errors import InvalidTensor, LimitExceeded
from engine.runtime.workers import WorkerLost, Workers, deeply
from tests.runtime.graphs import graph, node, ones, plus


def depth(levels):
    """Recurses through C, as the compiler does."""
    return sum(map(depth, [levels - 1])) + 1 if levels else 0


def test_recursion_goes_deep_and_then_is_refused():
    """Python 3.12 has a fixed limit on recursion through C, which is lower than ours."""
    assert deeply(depth, 2_000) == 2_000
    with pytest.raises(LimitExceeded, match="nests"):
        deeply(depth, 10**6)


def test_a_chain_may_be_longer_than_python_recurses_through_c(engine):
    length = 6_000
    chain = [node("Sub", [1, f"x{at or ''}"], f"x{at + 1}") for at in range(length)]
    result = engine.run(graph({"x": ["n"]}, *chain, outputs=[f"x{length}"]), ones(2))
    assert result.outputs[f"x{length}"].tolist() == [1, 1]


def test_a_worker_that_dies_or_hangs_costs_one_call():
    workers = Workers(2, Limits(compile_s=3), int)
    try:
        before = workers.pids
        with pytest.raises(ValueError, match="invalid literal"):
            workers.call(int, "x")
        assert workers.pids == before
        with pytest.raises(WorkerLost):
            workers.call(os._exit, 1)
        with pytest.raises(LimitExceeded, match="FUSEWIRE_COMPILE_S"):
            workers.call(time.sleep, 1000)
        assert len(set(workers.pids) & set(before)) == 1
        idle = workers.call(os.getpid)
        os.kill(idle, signal.SIGKILL)
        os.waitid(os.P_PID, idle, os.WEXITED | os.WNOWAIT)
        assert workers.call(os.getpid) in set(workers.pids) - {idle}
    finally:
        workers.close()


def test_an_engine_compiles_in_its_workers(new_engine, tmp_path):
    engine = new_engine(tmp_path, workers=1)
    assert engine.in_worker(os.getpid) != os.getpid()
    result = engine.run(plus(1), ones(2))
    assert (result.outputs["y"].tolist(), result.stats.builds) == ([2, 2], 1)
    assert new_engine(tmp_path).run(plus(1), ones(2)).stats.cache == "disk"
    assert engine.validate(plus(1)).outputs["y"].shape == ("n",)
    assert engine.run(plus(1), ones(1), RunOptions(device="reference")).outputs["y"].tolist() == [2]
    with pytest.raises(InvalidTensor) as caught:
        engine.run(graph({"x": ["n"]}, node("Reshape", ["x", [2, 2]], "y")), ones(3))
    assert caught.value.problems[0].node == "y"
