"""Hand-written plans on a real device, through both kinds of memory."""

import base64
import gc
import linecache
from contextlib import suppress

import ml_dtypes
import numpy as np
import pyopencl as cl
import pytest

from engine.errors import IndexOutOfRange
from engine.plan import Buffer, KernelStep, Launch, Plan
from engine.runtime.workload import NotFinite

KERNELS = {
    "scale": "kernel void scale(global const float *w, global const float *t, global float *p)"
    "{ int i = get_global_id(0); p[i] = w[i] * t[0]; }",
    "add": "kernel void add(global const float *x, global const float *p, global float *s, long n)"
    "{ long i = get_global_id(0); if (i < n) s[i] = x[i] + p[i % 4]; }",
    "few": "kernel void few(global const float *s, global float *y, global int *status, long n)"
    "{ for (long i = 0; i < n; i++) {"
    "  y[i] = s[n - 1 - i]; if (y[i] < 0) status[0] = 1; if (isinf(y[i])) status[1] = 1; } }",
    "many": "kernel void many(global const float *s, global float *y, long n)"
    "{ long i = get_global_id(0); y[i] = s[n - 1 - i]; }",
    "copy": "kernel void copy(global const ushort *x, global ushort *y){ long i = get_global_id(0); y[i] = x[i]; }",
}


def step(*classes):
    return KernelStep(list(classes), [0], "", 0, 0)


def reversal(weight="w"):
    """y is x + 2w, reversed. For up to 8 elements, it flags negative and infinite results."""
    buffers = [
        Buffer("input", "x", "float32", ["n"]),
        Buffer("output", "y", "float32", ["n"]),
        Buffer("weight", weight, "float32", [4]),
        Buffer("table", base64.b64encode(np.float32(2).tobytes()).decode(), "float32", []),
        Buffer("prepared", f"twice {weight}", "float32", [4]),
        Buffer("scratch", "0", "float32", ["n"]),
        Buffer("status", "", "int32", [2]),
    ]
    steps = [
        step(Launch("add", [0, 4, 5], ["n"], ["//", ["+", "n", 3], 4], 4)),
        step(Launch("few", [5, 1, 6], ["n"], 1, 1, ["+", 8, ["*", -1, "n"]]), Launch("many", [5, 1], ["n"], "n", 1)),
    ]
    return Plan({"x": ["n"]}, {}, [], buffers, KERNELS, [step(Launch("scale", [2, 3, 4], [], 4, 1))], steps)


W = np.array([1, 2, 3, 4], np.float32)


def expected(x, w=W):
    return (x + np.resize(2 * w, x.size))[::-1]


@pytest.fixture(scope="module")
def workload(each_engine):
    if each_engine.default_device.kind == "reference":
        pytest.skip("the reference device runs no plans")
    return each_engine.load(reversal(), {"w": W})


def test_sizes_take_turns_on_one_set_of_kernels(workload):
    bounds = {n: workload.bind({"n": n}) for n in (1, 8, 9, 8192, 8193, 700_000)}
    for n in [*bounds, *reversed(bounds)]:
        x = np.arange(n, dtype=np.float32)
        np.testing.assert_array_equal(bounds[n].run({"x": x})[0]["y"], expected(x))


@pytest.mark.parametrize("n", [5, 50_000])
def test_inputs_may_lie_anywhere(workload, n):
    x = np.arange(n, dtype=np.float32)
    misaligned = [np.frombuffer(bytes(offset) + x.tobytes(), np.float32, offset=offset) for offset in (1, 4)]
    for view in (*misaligned, x[::-1], np.broadcast_to(np.float32(3), n)):
        np.testing.assert_array_equal(workload.run({"x": view})["y"], expected(view))


@pytest.mark.parametrize("n", [5, 50_000])
def test_an_output_is_the_callers_while_any_view_of_it_lives(workload, n):
    x = np.ones(n, np.float32)
    part = workload.run({"x": x})["y"][1:]
    gc.collect()
    for _ in range(3):
        workload.run({"x": x * 7})
    np.testing.assert_array_equal(part, expected(x)[1:])


def test_a_dropped_output_is_reused_and_shows_only_its_own_bytes(workload):
    addresses = {workload.run({"x": np.ones(50_100, np.float32)})["y"].ctypes.data for _ in range(3)}
    y = workload.run({"x": np.ones(50_000, np.float32)})["y"]
    assert y.ctypes.data in addresses
    assert y.base.nbytes == y.nbytes


@pytest.mark.parametrize("n", [5, 50_000])
def test_tensors_stay_on_the_device(workload, n):
    x = np.arange(n, dtype=np.float32)
    bound = workload.bind({"n": n})
    fetched, first = bound.run({"x": bound.device.upload(x)}, keep=["y"])
    _, second = bound.run({"x": first["y"]}, keep=["y"])
    assert fetched == {}
    np.testing.assert_array_equal(second["y"].numpy(), expected(expected(x)))
    np.testing.assert_array_equal(first["y"].numpy(), expected(x))
    np.testing.assert_array_equal(bound.run({"x": x})[0]["y"], expected(x))


@pytest.mark.parametrize(("value", "error"), [(-100, IndexOutOfRange), (np.inf, NotFinite)])
def test_a_status_word_fails_one_run(workload, value, error):
    with pytest.raises(error):
        workload.run({"x": np.full(3, value, np.float32)})
    assert workload.run({"x": np.zeros(1, np.float32)})["y"] == 2


def test_a_failed_run_lets_go_of_its_memory_at_once(workload):
    def fail():
        with suppress(IndexOutOfRange):
            workload.bind({"n": 3}).run({"x": np.full(3, -100, np.float32)}, keep=["y"])
        return workload.device.bytes_in_use

    assert len({fail() for _ in range(20)}) == 1


def test_prepared_buffers_are_shared_and_raw_weights_released(each_engine, workload):
    constants = each_engine.default_device.constants
    assert ("weight", "w") not in constants
    twin = each_engine.load(reversal(), {})
    other = each_engine.load(reversal("v"), {"v": -W})
    x = np.full(20, 50, np.float32)
    np.testing.assert_array_equal(twin.run({"x": x})["y"], expected(x))
    np.testing.assert_array_equal(other.run({"x": x})["y"], expected(x, -W))
    del other
    assert ("prepared", "twice v") not in constants


def test_kernel_objects_leave_no_source_behind_and_still_work_for_others(each_engine, workload):
    before = len(linecache.cache)
    each_engine.load(reversal(), {})
    assert len(linecache.cache) == before

    queue, x = each_engine.default_device.queue, np.array([1, 0], np.uint16)
    source, target = (cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=a) for a in (x, x * 0))
    cl.Kernel(cl.Program(queue.context, KERNELS["copy"]).build(), "copy")(queue, (2,), None, source, target)
    cl.enqueue_copy(queue, y := np.empty_like(x), target)
    np.testing.assert_array_equal(y, x)


def test_a_run_outlives_the_arena(workload):
    x = np.arange(100, dtype=np.float32)
    bound = workload.bind({"n": 100})
    bound.run({"x": x})
    assert bound.device.memory.arena.clear()
    np.testing.assert_array_equal(bound.run({"x": x + 1})[0]["y"], expected(x + 1))


def test_each_step_is_timed(workload):
    timings = []
    x = np.ones(100_000, np.float32)
    np.testing.assert_array_equal(workload.run({"x": x}, timings)["y"], expected(x))
    assert [kernel for kernel, _, _ in timings] == ["add", "many"]
    assert all(ms > 0 for _, _, ms in timings)


@pytest.mark.parametrize("n", [0, 3, 50_000])
def test_bfloat16_and_empty_tensors(each_engine, workload, n):
    buffers = [Buffer("input", "x", "bfloat16", [n]), Buffer("output", "y", "bfloat16", [n])]
    plan = Plan({"x": [n]}, {}, [], buffers, KERNELS, [], [step(Launch("copy", [0, 1], [], n, 1))])
    x = np.arange(n).astype(ml_dtypes.bfloat16)
    bound = each_engine.load(plan, {}).bind({})
    assert bound.kernels == min(n, 1)
    for y in (bound.run({"x": x})[0]["y"], bound.run({"x": bound.device.upload(x)}, keep=["y"])[1]["y"].numpy()):
        assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())
