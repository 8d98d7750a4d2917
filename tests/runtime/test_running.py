import itertools
import threading
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from msgspec import structs

from engine.api import RunOptions
from engine.compiler import compile_plan
from engine.errors import DeviceLost, IndexOutOfRange, InvalidRequest, InvalidTensor
from engine.plan import Buffer, KernelStep, Launch
from engine.runtime import compilation
from tests.runtime.graphs import graph, lookup, node, ones, plus

PAIR = graph({"a": ["n", 2], "b": ["n", 1]}, node("Add", ["a", "b"], "y"), node("Neg", ["a"], "z"), outputs="yz")
A, B = np.ones((3, 2), np.float32), np.ones((3, 1), np.float32)


@pytest.mark.parametrize(
    ("inputs", "pointer", "message"),
    [
        ({"a": A}, "/inputs", "input 'b' is missing"),
        ({"a": A, "b": B, "A": A}, "/inputs/A", "no input 'A'; did you mean 'a'?"),
        ({"a": A.astype(np.float64), "b": B}, "/inputs/a", "is float64, and the graph declares float32"),
        ({"a": A.astype(">f4"), "b": B}, "/inputs/a", "is >f4, and the graph declares float32"),
        ({"a": A[0], "b": B}, "/inputs/a", "has shape [2], and the graph declares [n, 2]"),
        ({"a": B, "b": B}, "/inputs/a", "has shape [3, 1], and the graph declares [n, 2]"),
        ({"a": A, "b": B[:1]}, "/inputs/b", "dimension 'n' is 3 in input 'a' and 1 in 'b'"),
    ],
)
def test_bad_inputs_are_refused_even_when_warm(engine, inputs, pointer, message):
    engine.run(PAIR, {"a": A, "b": B})
    with pytest.raises(InvalidTensor) as caught:
        engine.run(PAIR, inputs)
    (problem,) = caught.value.problems
    assert problem.pointer == pointer
    assert message in problem.message


def test_names_that_are_hints_may_disagree(engine):
    hinted = replace(PAIR, id="hinted", names_bind=False)
    np.testing.assert_array_equal(engine.run(hinted, {"a": A, "b": B[:1]}).outputs["y"], A + 1)


def test_every_device_runs_some_outputs_and_keeps_others(engine):
    previous = A
    for device in engine.devices:
        options = RunOptions(device=device)
        assert engine.run(PAIR, {"a": A, "b": B}, options, outputs=["z"]).outputs.keys() == {"z"}
        result = engine.run(PAIR, {"a": previous, "b": B}, options, keep=["y"])
        assert (result.stats.device, list(result.outputs)) == (device, ["z"])
        previous = result.kept["y"]
    np.testing.assert_array_equal(previous.numpy(), A + len(engine.devices))


def test_unknown_outputs_and_devices_are_named(engine):
    with pytest.raises(InvalidRequest, match="no output 'Y'; did you mean 'y'"):
        engine.run(PAIR, {"a": A, "b": B}, outputs=["Y"])
    with pytest.raises(InvalidRequest, match="did you mean 'reference'"):
        engine.run(PAIR, {"a": A, "b": B}, RunOptions(device="referenc"))


def test_an_output_never_aliases_an_input(each_engine):
    same = graph({"x": ["n"]}, node("Identity", ["x"], "y"), outputs="xy")
    for inputs in (ones(0), ones(3), ones(20_000)):
        outputs = each_engine.run(same, inputs).outputs
        inputs["x"][:] = 5
        outputs["x"][:] = 6
        np.testing.assert_array_equal(outputs["y"], np.ones_like(inputs["x"]))


def test_a_shape_that_is_an_input_is_compiled_for_by_value(engine):
    reshape = graph({"x": [6], "shape": ("int64", [2])}, node("Reshape", ["x", "shape"], "y"))
    for shape in ((2, 3), (3, 2), (2, 3)):
        assert engine.run(reshape, {**ones(6), "shape": np.array(shape)}).outputs["y"].shape == shape


def test_a_bad_index_fails_only_its_run(each_engine):
    with pytest.raises(IndexOutOfRange):
        each_engine.run(lookup(), {"i": np.array([0, 3])})
    assert each_engine.run(lookup(), {"i": np.array([0, -1])}).outputs["y"].tolist() == [10, 30]


def test_threads_get_their_own_answers(engine):
    wrong = []

    def work(size):
        for value in range(100):
            y = engine.run(plus(1), {"x": np.full(size, value, np.float32)}).outputs["y"]
            wrong.extend(y[y != value + 1])

    threads = [threading.Thread(target=work, args=[size]) for size in (3, 3, 4, 20_000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_only_known_short_runs_on_an_idle_device_are_quick(new_engine):
    engine, g = new_engine(), plus(1)
    assert engine.ready(g, ones(3)) is None
    assert engine.run_if_quick(g, ones(3), within_s=1e9) is None
    engine.run(g, ones(3))
    assert engine.ready(g, ones(4)) is not None
    assert engine.run_if_quick(g, ones(3), within_s=1e9).outputs["y"].tolist() == [2, 2, 2]
    assert engine.run_if_quick(g, ones(3), within_s=0) is None
    seen = []
    other = threading.Thread(
        target=lambda: seen.extend([engine.default_device.idle, engine.run_if_quick(g, ones(3), within_s=1e9)])
    )
    with engine.default_device.lock:
        other.start()
        other.join()
    assert seen == [False, None]


def test_the_profile_and_the_plan_name_nodes(engine):
    g = graph({"x": ["n"]}, node("Neg", ["x"], "t"), node("Abs", ["t"], "y"))
    (step,) = engine.run(g, ones(5), RunOptions(profile=True)).stats.profile
    assert step.nodes == ["t", "y"]
    assert engine.run(g, ones(5)).stats.profile is None
    assert [step["nodes"] for step in engine.plan(g, {"x": [5]})["steps"]] == [["t", "y"]]


def test_a_run_that_meets_a_non_finite_value_is_redone_directly(new_engine, monkeypatch):
    def with_a_fast_algorithm(graph, example, options, target):
        plan = compile_plan(graph, example, options, target)
        if options.direct:
            return plan
        source = "kernel void check(global float *x, global int *status) { if (isinf(x[0])) status[1] = 1; }"
        buffers = [*plan.buffers, Buffer("status", "", "int32", [2])]
        launch = Launch("check", [[b.kind for b in buffers].index("input"), len(plan.buffers)], [], 1, 1)
        steps = [*plan.steps, KernelStep([launch], [], "", 0, 0)]
        return structs.replace(plan, buffers=buffers, kernels={**plan.kernels, "check": source}, steps=steps)

    monkeypatch.setattr(compilation, "compile_plan", with_a_fast_algorithm)
    engine, infinite = new_engine(), {"x": np.array([np.inf, 1], np.float32)}
    assert engine.run(plus(1), ones(2)).stats.kernels == 2
    assert engine.run_if_quick(plus(1), infinite, within_s=1e9) is None
    result = engine.run(plus(1), infinite)
    assert (result.outputs["y"].tolist(), result.stats.kernels) == ([np.inf, 2], 3)


def test_a_device_that_stops_responding_is_lost(new_engine):
    class DeadQueue(cl.CommandQueue):
        def finish(self):
            super().finish()
            cl.Buffer(self.context, 0, 0)

    engine = new_engine()
    engine.run(plus(1), ones(1 << 19))
    engine.default_device.queue = DeadQueue(engine.default_device.queue.context)
    assert engine.healthy
    for g in (plus(1), plus(2)):
        with pytest.raises(DeviceLost):
            engine.run(g, ones(1 << 20))
    assert not engine.healthy


def test_a_tiny_run_is_quick_however_long_its_first_run_waited(new_engine, monkeypatch):
    engine, subject, inputs = new_engine(), graph({"x": [4]}, node("Neg", ["x"], "y")), {"x": np.ones(4, np.float32)}
    monkeypatch.setattr("engine.runtime.runner.perf_counter", itertools.count().__next__)
    engine.run(subject, inputs)
    assert engine.run_if_quick(subject, inputs).outputs["y"].tolist() == [-1] * 4
