"""What fuses: counts of kernels and of bytes moved, with every result checked against the interpreter."""

import random as pick

import numpy as np
import pytest

from engine.api import RunOptions
from tests.gpu.cases import random
from tests.runtime.graphs import graph, node


def run(engine, subject, **inputs):
    """Checks a run's outputs, and returns its plan."""
    result = engine.run(subject, inputs)
    for name, wanted in engine.run(subject, inputs, RunOptions(device="reference")).outputs.items():
        np.testing.assert_allclose(result.outputs[name], wanted, rtol=2e-5, atol=2e-5, err_msg=name)
    plan = engine.plan(subject, {name: x.shape for name, x in inputs.items()}, RunOptions())
    assert result.stats.kernels == len(plan["steps"])
    return plan


def layer_norm(x, y):
    return [
        node("ReduceMean", [x, [-1]], "mean"),
        node("Sub", [x, "mean"], "centred"),
        node("Pow", ["centred", 2], "squares"),
        node("ReduceMean", ["squares", [-1]], "variance"),
        node("Add", ["variance", 1e-5], "padded"),
        node("Sqrt", ["padded"], "deviation"),
        node("Div", ["centred", "deviation"], "normal"),
        node("Mul", ["normal", "gain"], "scaled"),
        node("Add", ["scaled", "bias"], y),
    ]


@pytest.mark.parametrize("shape", [[5, 7], ["n", 1000]])
@pytest.mark.parametrize("seed", range(2))
def test_forty_operators_with_diamonds_and_two_outputs(each_engine, seed, shape):
    rng, values, nodes = pick.Random(seed), ["a", "b", "v0"], [node("Add", ["a", "b"], "v0")]
    for number in range(1, 40):
        op = rng.choice(["Add", "Sub", "Mul", "Max", "Tanh", "Sigmoid"])
        operands = [values[-1]] if op in ("Tanh", "Sigmoid") else [values[-1 - (number == 39)], rng.choice(values)]
        nodes.append(node(op, operands, f"v{number}"))
        values.append(f"v{number}")
    subject = graph({"a": shape, "b": shape}, *nodes, outputs=["v38", "v39"])
    a = random(*[300 if size == "n" else size for size in shape])
    plan = run(each_engine, subject, a=a, b=a[::-1].copy())
    assert (len(plan["steps"]), plan["scratch_bytes"], plan["bytes_moved"]) == (1, 0, 4 * a.nbytes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("side", [6, 96])
def test_movement_feeds_tanh(each_engine, mode, side):
    subject = graph(
        {"x": [1, 3, side, side]},
        node("Tile", ["x", [1, 2, 1, 2]], "tiled"),
        node("Reshape", ["tiled", [1, 6, 2 * side, side]], "reshaped"),
        node("Transpose", ["reshaped"], "turned", perm=[0, 1, 3, 2]),
        node("Resize", ["turned", None, [1.0, 1.0, 2.0, 2.0]], "resized", mode=mode),
        node("Tanh", ["resized"], "y"),
    )
    x = random(1, 3, side, side)
    plan = run(each_engine, subject, x=x)
    assert (len(plan["steps"]), plan["bytes_moved"]) == (1, 17 * x.nbytes)


@pytest.mark.parametrize(("shape", "axis"), [([9, 100], -1), (["n", "m"], -1), ([9, "m"], 0), ([9, 100], 0)])
def test_softmax(each_engine, shape, axis):
    x = random(9, 100)
    plan = run(each_engine, graph({"x": shape}, node("Softmax", ["x"], "y", axis=axis)), x=x)
    assert (len(plan["steps"]), plan["bytes_moved"]) == (1, 2 * x.nbytes)


@pytest.mark.parametrize("outputs", [["y"], ["y", "sum"], ["y", "mean", "deviation"]])
def test_spelled_out_layer_norm_with_its_residual(each_engine, outputs):
    shapes = {"x": ["n", 384], "skip": ["n", 384]}
    nodes = [node("Add", ["x", "skip"], "sum"), *layer_norm("sum", "y")]
    subject = graph(shapes, *nodes, outputs=outputs, gain=random(384), bias=-random(384))
    plan = run(each_engine, subject, x=random(50, 384), skip=random(50, 384) ** 2)
    assert (len(plan["steps"]), plan["scratch_bytes"]) == (1, 0)


@pytest.mark.parametrize("constant", [True, False])
def test_matmul_bias_and_gelu(each_engine, constant):
    nodes = [node("MatMul", ["x", "w"], "p"), node("Add", ["p", "b"], "q"), node("Gelu", ["q"], "y")]
    weights = {"w": random(70, 90) / 8, "b": random(90)}
    inputs = {"x": random(33, 70)} | ({} if constant else weights)
    subject = graph({name: list(x.shape) for name, x in inputs.items()}, *nodes, **(weights if constant else {}))
    assert len(run(each_engine, subject, **inputs)["steps"]) == 1


def test_group_norm_is_one_kernel(each_engine):
    norm = node("GroupNormalization", ["x", "g", "g"], "n", num_groups=4)
    subject = graph({"x": ["n", 32, 5, 7]}, norm, node("Sigmoid", ["n"], "y"), g=random(32))
    assert len(run(each_engine, subject, x=random(2, 32, 5, 7))["steps"]) == 1


def test_a_convolution_takes_in_its_norm_residual_and_activation(each_engine):
    subject = graph(
        {"x": [1, 8, 9, 9]},
        node("Conv", ["x", "w"], "c", pads=[1, 1, 1, 1]),
        node("BatchNormalization", ["c", "s", "s", "s", "v"], "n"),
        node("Add", ["n", "x"], "r"),
        node("Relu", ["r"], "y"),
        w=random(8, 8, 3, 3) / 8,
        s=random(8),
        v=random(8) ** 2 + 1,
    )
    assert len(run(each_engine, subject, x=random(1, 8, 9, 9))["steps"]) == 1


def test_projections_of_one_input_share_a_launch(each_engine):
    nodes = [node("MatMul", ["x", f"w{name}"], name) for name in "qkv"]
    weights = {f"w{name}": random(64, 64) / (8 + position) for position, name in enumerate("qkv")}
    plan = run(each_engine, graph({"x": ["n", 64]}, *nodes, outputs="qkv", **weights), x=random(20, 64))
    assert len(plan["steps"]) == 1


def test_spelled_out_attention_stores_no_scores(engine):
    subject = graph(
        {name: [2, "n", 32] for name in "qkv"},
        node("Transpose", ["k"], "turned", perm=[0, 2, 1]),
        node("MatMul", ["q", "turned"], "products"),
        node("Mul", ["products", 0.2], "scores"),
        node("ReduceMax", ["scores", [-1]], "peak"),
        node("Sub", ["scores", "peak"], "shifted"),
        node("Exp", ["shifted"], "powers"),
        node("ReduceSum", ["powers", [-1]], "total"),
        node("Div", ["powers", "total"], "weights"),
        node("MatMul", ["weights", "v"], "y"),
    )
    x = random(2, 300, 32)
    plan = run(engine, subject, q=x, k=x[::-1].copy(), v=x * x)
    assert (len(plan["steps"]), plan["scratch_bytes"]) == (1, 0)


def test_a_gather_computes_its_data_and_its_indices(each_engine):
    nodes = [node("Div", ["x", 2], "half"), node("Mod", ["i", 3], "at"), node("Gather", ["half", "at"], "y")]
    subject = graph({"x": [3], "i": ("int64", [3])}, *nodes)
    assert len(run(each_engine, subject, x=random(3), i=np.array([7, 5, 3]))["steps"]) == 1


def test_a_step_says_why_its_result_is_stored(engine):
    nodes = [node("Exp", ["x"], "e"), node("MatMul", ["e", "w"], "y")]
    plan = run(engine, graph({"x": [40, 40]}, *nodes, w=random(40, 40) / 8), x=random(40, 40))
    assert [(step["nodes"], step["reason"]) for step in plan["steps"]] == [
        (["e"], "a contraction reads it many times"),
        (["y"], "it is an output"),
    ]


def test_without_fusion_each_node_is_a_kernel(engine):
    nodes = [node("Exp", ["x"], "e"), node("Transpose", ["e"], "t"), node("Softmax", ["t"], "y")]
    plan = engine.plan(graph({"x": [4, 5]}, *nodes), {"x": (4, 5)}, RunOptions(fuse=False))
    assert [step["nodes"] for step in plan["steps"]] == [["e"], ["t"], ["y"]]


def test_scratch_is_reused_down_a_long_chain(engine):
    nodes = [node("MatMul", [f"x{depth}", "w"], f"x{depth + 1}") for depth in range(12)]
    subject = graph({"x0": [2048, 512]}, *nodes, outputs=["x12"], w=random(512, 512))
    assert engine.plan(subject, {"x0": (2048, 512)}, RunOptions())["scratch_bytes"] == 2 * 2048 * 512 * 4


def test_a_kernel_writes_a_value_and_its_broadcast(each_engine):
    """Its loops have equal extents, so that nothing but their identity tells them apart."""
    nodes = [node("Exp", ["x"], "e"), node("Unsqueeze", ["e", [1]], "u"), node("Expand", ["u", [2, 1]], "y")]
    turned = [node("Transpose", ["z"], "x"), *nodes]
    run(each_engine, graph({"z": [2, 67]}, *turned, outputs=["e", "y"]), z=random(2, 67))


def test_a_derived_size_of_one_broadcasts(engine):
    nodes = [node("Slice", ["x", [1], [1 << 40]], "tail"), node("Add", ["tail", "z"], "y")]
    subject = graph({"x": ["n"], "z": ["m"]}, *nodes)
    for x, z in [(random(2), random(5)), (random(6), random(5)), (random(6), random(1))]:
        np.testing.assert_array_equal(engine.run(subject, {"x": x, "z": z}).outputs["y"], x[1:] + z)
