"""The CPU's skeletons against the interpreter, at the vector widths of AVX-512, AVX2 and NEON, on 2 to 64 cores."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from engine.api import Engine, RunOptions
from engine.plan import Target
from tests.gpu.cases import Case, random
from tests.runtime.graphs import graph, node

SAME = {"pads": [1, 1, 1, 1]}
MACHINES = {"native": None, "avx512-2-cores": (64, 2), "avx2-64-cores": (32, 64), "neon-3-cores": (16, 3)}


@pytest.fixture(scope="module", params=MACHINES.values(), ids=MACHINES)
def cpu_engine(request, engine):
    cpu = next((device for device in engine.devices.values() if device.kind == "cpu"), None)
    if cpu is None:
        pytest.skip("no CPU device")
    features = cpu.target.features & {"clang"}
    target = request.param and Target("cpu", request.param[1], request.param[0], 32 * 1024, 1, features)
    with Engine(device=cpu.id, target=target) as chosen:
        yield chosen


def convolution(shape, filters, open_axes=0, window=3, **attributes):
    weights = {"w": random(filters, shape[1] // attributes.get("group", 1), window, window), "b": random(filters)}
    nodes = [node("Conv", ["x", "w", "b"], "c", **attributes), node("Relu", ["c"], "y")]
    return Case(nodes, {"x": random(*shape)}, weights, open_axes=open_axes)


def after_pointwise(case):
    """Gives a convolution an input whose channels are last."""
    channels = case.inputs["x"].shape[1]
    case.nodes[0]["inputs"][0] = "mixed"
    case.nodes.insert(0, node("Conv", ["x", "mix"], "mixed"))
    case.nodes += [node("GlobalMaxPool", ["y"], "peak"), node("Sub", ["y", "peak"], "z")]
    case.constants["mix"] = random(channels, channels, 1, 1)
    return case


def one(op, *inputs, open_axes=0, **attributes):
    arrays = {f"x{n}": x for n, x in enumerate(inputs) if isinstance(x, np.ndarray)}
    operands = [f"x{n}" if isinstance(x, np.ndarray) else x for n, x in enumerate(inputs)]
    return Case([node(op, operands, "y", **attributes)], arrays, open_axes=open_axes)


def bytes_product(op, x, w, **attributes):
    constants = {"w": w, "p": random(dtype=x.dtype), "q": random(w.shape[op == "MatMulInteger"], dtype=w.dtype)}
    return Case([node(op, ["x", "w", "p", "q"], "y", **attributes)], {"x": x}, constants, open_axes=1, tolerance=0)


def after_moving(op, *operands, **attributes):
    case = convolution((1, 32, 30, 28), 32, **SAME)
    case.nodes[0]["inputs"][0] = "moved"
    case.nodes.insert(0, node(op, ["x", *operands], "moved", **attributes))
    return case


def open_image(case):
    """Leaves the batch, the height and the width open: the weights settle the channels."""
    return replace(case, open_axes=4)


def resize(x, *sizes, **attributes):
    return one("Resize", x, "", "", list(sizes), **attributes)


def with_weights(x, w, open_axes):
    return Case([node("MatMul", ["x", "w"], "y")], {"x": x}, {"w": w}, open_axes=open_axes)


DISTANCES = [node("Sub", ["a", "b"], "d"), node("Abs", ["d"], "e"), node("ReduceSum", ["e", [2]], "y")]
CASES = {
    "winograd-ragged": ("winograd", convolution((2, 32, 29, 23), 48, open_axes=1, **SAME)),
    "winograd-open-image": ("winograd", after_pointwise(convolution((1, 32, 19, 21), 32, open_axes=0))),
    "winograd-small-image": ("winograd", after_pointwise(convolution((1, 128, 7, 7), 128, **SAME))),
    "winograd-open-sides": ("winograd", open_image(convolution((2, 32, 5, 9), 32, **SAME))),
    "winograd-after-upsampling": ("winograd", after_moving("Resize", "", [1, 1, 2, 2])),
    "winograd-after-reflection": ("winograd", after_moving("Pad", [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")),
    "three-filters": ("contraction", open_image(convolution((2, 16, 9, 13), 3, **SAME))),
    "narrow-groups": ("contraction", after_pointwise(convolution((1, 16, 9, 50), 16, group=4, **SAME))),
    "lines-shorter-than-a-tile": ("contraction", open_image(convolution((2, 3, 5, 2), 32, **SAME))),
    "one-row-of-many": ("contraction", with_weights(random(1, 516), random(516, 130), open_axes=1)),
    "two-rows-of-many": ("contraction", with_weights(random(2, 516), random(516, 130), open_axes=1)),
    "a-few-queries": ("rows", one("Gemm", random(3, 70), random(100, 70), transB=1)),
    "depthwise-wide": ("rows", after_pointwise(convolution((1, 32, 9, 10), 32, window=7, group=32, pads=[3] * 4))),
    "growing": ("map", resize(random(2, 11, 37), 2, 17, 90, mode="linear")),
    "growing-open": ("map", resize(random(2, 11, 37), 2, 17, 90, mode="cubic", open_axes=3)),
    "shrinking": ("map", resize(random(2, 40, 131), 2, 17, 50, mode="linear")),
    "nearest-bytes": ("map", resize(random(9, 31, 3, dtype="u1"), 20, 47, 3)),
    "strided-padding": ("contraction", after_pointwise(convolution((2, 16, 11, 9), 24, 1, strides=[2, 2], **SAME))),
    "grouped-dilated": ("contraction", convolution((1, 12, 13, 13), 36, group=3, dilations=[2, 2], **SAME)),
    "three-channels": ("contraction", convolution((1, 3, 70, 66), 64, window=7, pads=[3, 3, 3, 3])),
    "depthwise": ("rows", after_pointwise(convolution((1, 48, 9, 10), 48, group=48, **SAME))),
    "depthwise-planes": ("rows", convolution((1, 4, 9, 45), 4, group=4, **SAME)),
    "two-inputs": ("contraction", one("MatMul", random(3, 50, 37), random(3, 37, 21), open_axes=3)),
    "few-rows": ("contraction", one("Gemm", random(2, 70), random(100, 70), open_axes=1, transB=1)),
    "distances": ("contraction", Case(DISTANCES, {"a": random(30, 1, 20), "b": random(1, 40, 20)})),
    "bytes": ("contraction", bytes_product("MatMulInteger", random(9, 63, dtype="u1"), random(63, 50, dtype="i1"))),
    "bytes-padded": (
        "contraction",
        bytes_product("ConvInteger", random(2, 8, 6, 5, dtype="i1"), random(16, 8, 3, 3, dtype="u1"), **SAME),
    ),
    "attention-grouped": (
        "attention",
        one("Attention", random(2, 4, 150, 24), random(2, 2, 150, 24), random(2, 2, 150, 20), is_causal=1),
    ),
    "attention-one-query": (
        "attention",
        one("Attention", random(1, 2, 1, 16), random(1, 2, 9, 16), -random(1, 2, 9, 16), random(1, 9), open_axes=3),
    ),
    "attention-two-queries": (
        "attention",
        one("Attention", random(2, 2, 2, 40), random(2, 2, 171, 40), -random(2, 2, 171, 40), is_causal=1),
    ),
    "transpose": ("transpose", one("Transpose", random(2, 70, 83), perm=[0, 2, 1])),
    "transpose-too-small": ("map", one("Transpose", random(70, 3), open_axes=2)),
    "channels-last": ("map", one("Transpose", random(3, 10, 21, dtype="u1"), perm=[1, 2, 0])),
    "reflection": ("map", one("Pad", random(5, 50), [1, 2, 3, 4], mode="reflect")),
    "concat": ("map", one("Concat", random(3, 20), random(3, 1), random(3, 33), axis=1)),
    "interleaving": ("map", one("Concat", random(9, 15, 1), random(9, 15, 2), axis=2, open_axes=1)),
    "four-columns": ("rows", with_weights(random(10, 70), random(70, 4), open_axes=1)),
    "wide-pool": ("rows", one("MaxPool", random(1, 3, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)),
    "wide-pool-narrow-image": ("rows", one("AveragePool", random(1, 3, 9, 11), kernel_shape=[7, 7], pads=[3] * 4)),
    "short-rows": ("rows", one("Softmax", random(2001, 21), open_axes=1)),
    "covariance": ("contraction", one("Gemm", random(40_000, 9), random(40_000, 20), transA=1)),
    "long-row": ("rows", one("Softmax", random(3, 5001), open_axes=2)),
    "split-sum": ("rows", one("ReduceL2", random(401, 701))),
}


@pytest.mark.parametrize("name", CASES)
def test_skeleton(cpu_engine, name):
    skeleton, case = CASES[name]
    assert any(f"void {skeleton}_" in source for source in case.check(cpu_engine))


def test_winograd_is_redone_the_direct_way_after_an_infinity(cpu_engine):
    case = CASES["winograd-ragged"][1]
    x = case.inputs["x"].copy()
    x[0, 0, 5, 5] = np.inf
    got, wanted = (
        cpu_engine.run(case.graph(), {"x": x}, RunOptions(device=d)).outputs["y"] for d in (None, "reference")
    )
    assert 0 < np.isinf(wanted).sum() <= 9 * 48
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def test_quantized_weights_stay_in_bytes(engine):
    x, w = random(4, 512, dtype="u1"), random(512, 768, dtype="i1")
    subject = graph({"x": ("uint8", [4, 512])}, node("MatMulInteger", ["x", "w"], "y"), w=w)
    assert engine.plan(subject, {"x": x.shape}, RunOptions())["bytes_moved"] < 1.1 * w.nbytes


@pytest.mark.parametrize(
    ("op", "exact", "units"), [("Exp", np.exp, 1.5), ("Tanh", np.tanh, 6), ("Erf", np.vectorize(math.erf), 6)]
)
def test_approximations_over_every_magnitude(cpu_engine, op, exact, units):
    every_exponent = np.arange(0, 1 << 32, 20011, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 88.72283, 88.72284, -87.33655, -103.97208, -104.0]
    x = np.concatenate([every_exponent, np.linspace(-105, 90, 100_001), edges], dtype=np.float32)
    got = cpu_engine.run(graph({"x": ["n"]}, node(op, ["x"], "y")), {"x": x}).outputs["y"]
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
        rounded = wanted.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.signbit(got) == np.signbit(rounded))[finite].all()
    assert (abs(got[finite] - wanted[finite]) <= units * np.spacing(abs(rounded[finite]))).all()
    assert op == "Exp" or abs(got[finite]).max() == 1


def test_sigmoid_keeps_its_digits_in_both_tails(cpu_engine):
    x = np.append(np.linspace(-87, 120, 50_001), [np.inf, -np.inf, -200, np.nan]).astype(np.float32)
    got = cpu_engine.run(graph({"x": ["n"]}, node("Sigmoid", ["x"], "y")), {"x": x}).outputs["y"]
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-x.astype(np.float64))), rtol=3e-7, atol=1e-45)


@pytest.mark.parametrize("cores", [1, 2, 64])
def test_a_chain_of_phases_runs_again_and_again(engine, cores):
    """With more work-items than the machine has cores, some begin only after the others have done everything."""
    native = engine.default_device.target
    if "clang" not in native.features:
        pytest.skip("chains are for CPUs")
    nodes = []
    for layer in range(10):
        nodes += [node("MatMul", [f"x{layer}", "w"], f"p{layer}"), node("LogSoftmax", [f"p{layer}"], f"x{layer + 1}")]
    subject = graph({"x0": ["n", 96]}, *nodes, outputs=["x10"], w=random(96, 96) / 9)
    with Engine(device=engine.default_device.id, target=msgspec.structs.replace(native, cores=cores)) as chaining:
        for rows in [1, 700, 33] * 5:
            x = {"x0": random(rows, 96)}
            result = chaining.run(subject, x)
            assert result.stats.kernels < 10
            wanted = engine.run(subject, x, RunOptions(device="reference")).outputs["x10"]
            np.testing.assert_allclose(result.outputs["x10"], wanted, rtol=1e-4, atol=1e-4)
