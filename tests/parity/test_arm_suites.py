"""The tests that Arm Compute Library's dynamic fusion and Arm NN's OpenCL backend hold themselves to."""

from itertools import product

import numpy as np
import pytest

from engine.api import Ref
from engine.dtypes import BY_NAME, COMMON
from engine.errors import InvalidGraph
from engine.graph.parse import parse_graph
from tests.ops.nodes import peer_node, random

QUANTIZED = {
    "QAsymmU8": ("uint8", {"scale": 0.5, "zero_point": 10}),
    "QAsymmS8": ("int8", {"scale": 0.25, "zero_point": -7}),
    "QSymmS8": ("int8", {"scale": 0.125}),
    "QSymmS16": ("int16", {"scale": 0.0625}),
}
EVERY_TYPE = [*(dtype.name for dtype in COMMON), *QUANTIZED]


def declare(kind, shape):
    dtype, quantization = QUANTIZED.get(kind, (kind, None))
    return {"dtype": dtype, "shape": list(shape)} | ({"quantization": quantization} if quantization else {})


def values(kind, shape):
    dtype = BY_NAME[declare(kind, shape)["dtype"]]
    if dtype.is_float:
        return random(*shape).astype(dtype.numpy)
    low, high = dtype.limits
    return np.random.default_rng(shape).integers(low, high, shape, dtype.numpy, endpoint=True)


def node(op, inputs, output, **fields):
    quantization = {"quantization": fields.pop("quantization")} if "quantization" in fields else {}
    return {"op": op, "inputs": inputs, "outputs": [output], "attributes": fields} | quantization


def graph_of(inputs, nodes, outputs=None, constants=None):
    outputs = outputs or [each["outputs"][0] for each in nodes]
    return parse_graph({"inputs": inputs, "constants": constants or {}, "nodes": nodes, "outputs": outputs})


RESIZE_MODES = [
    ("linear", "half_pixel", "floor"),
    ("linear", "asymmetric", "floor"),
    ("linear", "align_corners", "floor"),
    ("nearest", "half_pixel", "round_prefer_ceil"),
    ("nearest", "asymmetric", "floor"),
    ("nearest", "align_corners", "round_prefer_ceil"),
]


def resized(x, axis, count, mode, sampling, rounding):
    size, i = x.shape[axis], np.arange(count)
    at = {
        "half_pixel": (i + 0.5) * size / count - 0.5,
        "asymmetric": i * size / count,
        "align_corners": i * (size - 1) / (count - 1),
    }[sampling]
    if mode == "nearest":
        return x.take(np.floor(at + 0.5 * (rounding != "floor")).astype(int), axis, mode="clip")
    return np.apply_along_axis(lambda line: np.interp(at, np.arange(size), line), axis, x)


@pytest.mark.parametrize("kind", ["float32", "float16", "uint8", "int16", "QAsymmU8", "QAsymmS8"])
def test_resize_in_six_modes_and_two_layouts(each_engine, kind):
    x, sizes = values(kind, (2, 5, 6, 8)), [11, 4]
    cases = list(product(RESIZE_MODES, ([2, 3], [1, 2])))
    result = {"quantization": {"dtype": x.dtype.name, **QUANTIZED[kind][1]}} if kind in QUANTIZED else {}
    nodes = [
        node(
            "Resize",
            ["x", None, None, sizes],
            f"y{number}",
            axes=axes,
            mode=mode,
            coordinate_transformation_mode=sampling,
            nearest_mode=rounding,
            **result,
        )
        for number, ((mode, sampling, rounding), axes) in enumerate(cases)
    ]
    outputs = each_engine.run(graph_of({"x": declare(kind, x.shape)}, nodes), {"x": x}).outputs
    for number, (mode, axes) in enumerate(cases):
        exact = resized(resized(x.astype(np.float64), axes[0], sizes[0], *mode), axes[1], sizes[1], *mode)
        rounding = {"float32": 1e-6, "float16": 2e-3}.get(kind, 0.51) if mode[0] == "linear" else 0
        assert outputs[f"y{number}"].dtype == x.dtype
        np.testing.assert_allclose(outputs[f"y{number}"], exact, rtol=0, atol=rounding, err_msg=f"{mode} on {axes}")


def check_movement(engine, op, shape, argument, meaning):
    inputs = {kind: values(kind, shape) for kind in EVERY_TYPE}
    declared = {kind: declare(kind, shape) for kind in EVERY_TYPE}
    graph = graph_of(declared, [node(op, [kind, argument], f"{kind} moved") for kind in EVERY_TYPE])
    types, outputs = engine.validate(graph).outputs, engine.run(graph, inputs).outputs
    for kind, x in inputs.items():
        np.testing.assert_array_equal(outputs[f"{kind} moved"], meaning(x, argument), strict=True)
        assert types[f"{kind} moved"].quantization == graph.inputs[kind].quantization


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_tile_on_every_type(each_engine, rank):
    check_movement(each_engine, "Tile", (2, 1, 3, 5)[-rank:], [2, 3, 1, 4][-rank:], np.tile)


def test_reshape_on_every_type(each_engine):
    check_movement(each_engine, "Reshape", (2, 3, 4), [4, -1], np.reshape)


def test_reshape_refuses_another_element_count(engine):
    with pytest.raises(InvalidGraph, match=r"Reshape 'y'.*\[2, 3, 4\].*\[5, 5\]"):
        engine.validate(graph_of({"x": declare("float32", (2, 3, 4))}, [node("Reshape", ["x", [5, 5]], "y")]))


@pytest.mark.parametrize("change", [{"scale": 1.0}, {"zero_point": 0}, {"dtype": "int8"}], ids=str)
def test_reshape_refuses_another_quantization(engine, change):
    def reshaped(quantization):
        return graph_of(
            {"x": declare("QAsymmU8", (2, 3))}, [node("Reshape", ["x", [6]], "y", quantization=quantization)]
        )

    own = {"dtype": "uint8", **QUANTIZED["QAsymmU8"][1]}
    assert engine.validate(reshaped(own)).outputs["y"].shape == (6,)
    with pytest.raises(InvalidGraph, match=r"keeps uint8 with scale 0.5 and zero point 10"):
        engine.validate(reshaped(own | change))


ACTIVATIONS = {
    "Sigmoid": ([], lambda x: 1 / (1 + np.exp(-x)), 1e-6),
    "Tanh": ([], np.tanh, 1e-5),
    "Clip": ([-0.5, 1.25], lambda x: x.clip(-0.5, 1.25), 0),
}


@pytest.mark.parametrize("times", [1, 2], ids=["single", "fused"])
@pytest.mark.parametrize("op", ACTIVATIONS)
def test_activations_at_their_boundaries(each_engine, op, times):
    bounds, meaning, tolerance = ACTIVATIONS[op]
    for dtype, end, allowed in (("float32", 255, tolerance), ("float16", 2, 1e-3)):
        nine = [-end, 0.1 - end, -end / 2, -0.1, 0, 0.1, end / 2, end - 0.1, end]
        x = np.resize(np.array(nine, dtype), (3, 23))
        nodes = [node(op, [f"x{k}", *bounds], f"x{k + 1}") for k in range(times)]
        result = each_engine.run(graph_of({"x0": declare(dtype, x.shape)}, nodes, [f"x{times}"]), {"x0": x})
        exact = x.astype(np.float64)
        for _ in range(times):
            exact = meaning(exact)
        np.testing.assert_allclose(result.outputs[f"x{times}"], exact, rtol=0, atol=allowed)
        assert result.stats.kernels <= 1


def test_two_graphs_on_one_context(each_engine, monkeypatch):
    x, dense, depthwise, factor = random(1, 3, 9, 9), random(8, 3, 3, 3), random(8, 1, 3, 3), random(1, 8, 5, 5)
    first = graph_of(
        {"x": declare("float32", x.shape)},
        [node("Conv", ["x", "w"], "sums"), node("Sigmoid", ["sums"], "between")],
        ["between"],
        {"w": dense},
    )
    second = graph_of(
        {"image": declare("float32", (1, 8, 7, 7)), "factor": declare("float32", factor.shape)},
        [node("Conv", ["image", "w"], "sums", group=8), node("Mul", ["sums", "factor"], "y")],
        ["y"],
        {"w": depthwise},
    )
    context = each_engine.contexts.create()
    if each_engine.default_device.kind != "reference":
        monkeypatch.setattr(each_engine.default_device, "download", lambda _: pytest.fail("it left the device"))
    head = each_engine.run_in(context, first, {"x": x}, keep={"between": "kept"})
    tail = each_engine.run_in(context, second, {"image": Ref("kept"), "factor": factor})

    between = 1 / (1 + np.exp(-peer_node("Conv", [x, dense])[0]))
    assert head.outputs == {}
    np.testing.assert_allclose(
        tail.outputs["y"], peer_node("Conv", [between, depthwise], {"group": 8})[0] * factor, atol=1e-5
    )


def test_space_to_batch_pads_quantized_tensors_with_real_zeros(engine):
    x = values("QAsymmU8", (1, 1, 3))
    nodes = [node("fusewire.SpaceToBatch", ["x"], "y", block_shape=[2], pads=[1, 0])]
    y = engine.run(graph_of({"x": declare("QAsymmU8", x.shape)}, nodes), {"x": x}).outputs["y"]
    assert y.tolist() == [[[10, x[0, 0, 1]]], [[x[0, 0, 0], x[0, 0, 2]]]]


def test_a_quantized_lstm_is_within_one_step_of_the_float_result(engine):
    kinds = {"x": ("QAsymmS8", (4, 2, 5)), "w": ("QSymmS8", (12, 5)), "r": ("QSymmS8", (12, 3))}
    codes = {name: values(*kind) // 16 for name, kind in kinds.items()}
    reals = {
        name: (x.astype(np.float32) + 7) / 4 if name == "x" else x.astype(np.float32) / 8 for name, x in codes.items()
    }
    lstm = node("fusewire.LSTM", ["x", "w", "r"], "y")
    floats = graph_of({name: declare("float32", x.shape) for name, x in reals.items()}, [lstm])
    quantized = graph_of(
        {name: declare(*kind) for name, kind in kinds.items()},
        [lstm | {"quantization": {"dtype": "int8", "scale": 1 / 128}}],
    )
    y = engine.run(quantized, codes).outputs["y"]
    assert y.dtype == np.int8
    np.testing.assert_allclose(y / 128, engine.run(floats, reals).outputs["y"], atol=1 / 128)
