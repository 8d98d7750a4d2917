import numpy as np
import pytest

from engine.dtypes import INT32
from engine.ir.tensor import Contract
from engine.lowering.graph import Example, infer, lower, output_quantization
from engine.runtime.options import RunOptions
from tests.graph.documents import declared, document, graph, node, refusal

RNG = np.random.default_rng(0)
PER_TENSOR = {"scale": 0.5, "zero_point": 10}
PER_AXIS = {"scale": [0.5, 0.25, 2.0], "zero_point": [1, 2, 3], "axis": 1}
CODES = np.arange(6, dtype=np.uint8).reshape(2, 3) * 50


def codes(shape, dtype):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def constant(array, **quantization):
    return {"dtype": array.dtype.name, "data": array, "quantization": quantization or None}


def sum_types(g, shapes):
    return {t.dtype for t in lower(g, Example(shapes)).program.tensors if isinstance(t, Contract)}


def test_movement_keeps_codes_and_fills_with_real_values(engine):
    g = graph(
        node("Tile", ["x", [2, 1]], "tiled"),
        node("Pad", ["x", [0, 1, 0, 0]], "padded"),
        node("Pad", ["x", [0, 0, 0, 1], 1.5], "filled"),
        node("Where", [[True, False, True], "x", -1], "chosen"),
        node("Concat", ["x", "x"], "joined", axis=0),
        inputs={"x": declared(["n", 3], "uint8", **PER_TENSOR)},
        outputs=["tiled", "padded", "filled", "chosen", "joined", "x"],
    )
    expected = {
        "tiled": np.tile(CODES, (2, 1)),
        "padded": np.pad(CODES, [(0, 0), (1, 0)], constant_values=10),
        "filled": np.pad(CODES, [(0, 0), (0, 1)], constant_values=13),
        "chosen": np.where([True, False, True], CODES, np.uint8(8)),
        "joined": np.concatenate([CODES, CODES]),
        "x": CODES,
    }
    outputs = engine.run(g, {"x": CODES}).outputs
    for name, declared_type in infer(g).items():
        np.testing.assert_array_equal(outputs[name], expected[name], strict=True)
        assert declared_type.quantization.document() == PER_TENSOR


@pytest.mark.parametrize(
    ("step", "axis"),
    [
        (node("Transpose", ["x"], "y"), 0),
        (node("Unsqueeze", ["x", [0]], "y"), 2),
        (node("Reshape", ["x", [2, 1, 3, 1]], "y"), 2),
        (node("Tile", ["x", [3, 1]], "y"), 1),
        (node("Gather", ["x", 1], "y"), 0),
        (node("Concat", ["x", "x"], "y", axis=0), 1),
        (node("Slice", ["x", [0], [0]], "y"), 1),
    ],
)
def test_the_axis_follows_movement(step, axis):
    g = graph(step, inputs={"x": declared([2, 3], "uint8", **PER_AXIS)})
    assert infer(g)["y"].quantization.document() == PER_AXIS | {"axis": axis}


def test_padding_takes_each_channels_zero_point(engine):
    g = graph(node("Pad", ["x", [1, 0, 0, 0]], "y"), inputs={"x": declared([2, 3], "uint8", **PER_AXIS)})
    assert engine.run(g, {"x": CODES}).outputs["y"].tolist() == [[1, 2, 3], *CODES.tolist()]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (node("Reshape", ["a", [3, 2]], "y"), "across axis 1"),
        (node("Tile", ["a", [1, 2]], "y"), "across axis 1"),
        (node("Gather", ["a", [2, 1, 0]], "y", axis=1), "across axis 1"),
        (node("Reshape", ["a", "shape"], "y"), "can't be left to the run"),
        (node("Concat", ["t", "a"], "y", axis=0), "quantizations differ"),
        (node("Concat", ["t", "raw"], "y", axis=0), "input 1 has none"),
        (node("Reshape", ["t", [6]], "y", quantization={"dtype": "uint8", "scale": 1}), "only moves data"),
        (node("Greater", ["t", 0], "y", quantization={"dtype": "uint8", "scale": 1}), "not floats"),
        (node("BitwiseNot", ["t"], "y"), "takes no real values"),
        (node("Relu", ["t"], "y", quantization={"dtype": "int8", "scale": [1, 2], "axis": 1}), "2 scales for axis 1"),
        (node("Relu", ["t"], "y", quantization={"dtype": "int8", "scale": 0}), "positive, finite"),
        (node("Relu", ["t"], "y", quantization={"dtype": "int8", "scale": 1, "zero_point": 200}), "-128 to 127"),
    ],
)
def test_refusals(step, message):
    inputs = {
        "a": declared([2, 3], "uint8", **PER_AXIS),
        "t": declared([2, 3], "uint8", **PER_TENSOR),
        "raw": declared([2, 3], "uint8"),
        "shape": declared([2], "int64"),
    }
    assert message in str(refusal(document(step, inputs=inputs)))


def test_an_output_states_its_quantization_when_its_shape_is_left_to_the_run():
    inputs = {"x": declared([6], "uint8", **PER_TENSOR), "shape": declared([2], "int64")}
    g = graph(node("Reshape", ["x", "shape"], "t"), node("Transpose", ["t"], "y"), inputs=inputs)
    assert output_quantization(g)["y"].document() == PER_TENSOR


def test_arithmetic_is_on_real_values_and_rounds_half_to_even(engine):
    result = {"dtype": "int8", "scale": 1.0, "zero_point": 100}
    g = graph(
        node("Add", ["x", 0.0], "real"),
        node("Mul", ["x", 1], "y", quantization=result),
        inputs={"x": declared([256], "uint8", **PER_TENSOR)},
        outputs=["real", "y"],
    )
    ran = engine.run(g, {"x": np.arange(256, dtype=np.uint8)})
    real = (np.arange(256, dtype=np.float32) - 10) / 2
    np.testing.assert_array_equal(ran.outputs["real"], real, strict=True)
    np.testing.assert_array_equal(
        ran.outputs["y"], np.clip(np.rint(real) + 100, -128, 127).astype(np.int8), strict=True
    )
    assert ran.stats.kernels == 1


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "axis", "channels", "attributes"),
    [
        ("MatMul", (2, 3, 70), (70, 5), 1, None, {}),
        ("Gemm", (3, 70), (5, 70), 0, 5, {"transB": 1}),
        ("Gemm", (70, 3), (70, 5), 1, 5, {"transA": 1, "alpha": 2.0, "beta": 0.5}),
        ("Conv", (1, 4, 6, 6), (6, 2, 3, 3), 0, 6, {"pads": [1, 1, 1, 1], "group": 2}),
        ("ConvTranspose", (1, 4, 3, 3), (4, 3, 2, 2), 1, 6, {"strides": [2, 2], "group": 2}),
    ],
)
def test_products_sum_exactly(engine, op, x_shape, w_shape, axis, channels, attributes):
    """Scales are powers of two, so the float64 product of the real values is the exact answer."""
    x, w = codes(x_shape, np.uint8), codes(w_shape, np.int8)
    scales = 2.0 ** -np.arange(w_shape[axis])
    zero_points = np.arange(w_shape[axis]) - 2
    spread = [-1 if at == axis else 1 for at in range(w.ndim)]
    constants = {"w": constant(w, scale=scales.tolist(), zero_point=zero_points.tolist(), axis=axis)}
    reals = {"x": (x - 10.0) / 2, "w": (w - zero_points.reshape(spread)) * scales.reshape(spread)}
    if channels:
        bias = RNG.integers(-9999, 9999, channels, np.int32)
        constants["b"], reals["b"] = bias, bias * np.resize(scales, channels) / 2
    step = node(op, list(reals), "y", **attributes)
    g = graph(step, inputs={"x": declared(x_shape, "uint8", **PER_TENSOR)}, constants=constants)
    expected = engine.run(graph(step, inputs={}, constants=reals), {}, RunOptions(device="reference")).outputs["y"]
    np.testing.assert_array_equal(engine.run(g, {"x": x}).outputs["y"], expected.astype(np.float32), strict=True)
    assert sum_types(g, {"x": x_shape}) == {INT32}


@pytest.mark.parametrize("bias", [[1, 2], [1.0, 2.0], np.array([1, 2], np.float32)])
def test_a_float_bias_is_a_real_value(engine, bias):
    constants = {"w": constant(np.array([[2, 4]], np.int8), scale=0.25), "b": np.array(bias, np.float32)}
    step = node("Gemm", ["x", "w", bias if isinstance(bias, list) else "b"], "y")
    g = graph(step, inputs={"x": declared([1, 1], "uint8", **PER_TENSOR)}, constants=constants)
    assert engine.run(g, {"x": np.array([[14]], np.uint8)}).outputs["y"].tolist() == [[2, 4]]


@pytest.mark.parametrize(("dtype", "depth"), [("int16", 8), ("uint8", 2**16)])
def test_sums_that_could_pass_int32_do_not_wrap(engine, dtype, depth):
    x = np.full((1, depth), np.iinfo(dtype).max, dtype)
    inputs, constants = {"x": declared([1, depth], dtype, scale=1)}, {"w": constant(x.T, scale=1)}
    y = engine.run(graph(node("MatMul", ["x", "w"], "y"), inputs=inputs, constants=constants), {"x": x}).outputs["y"]
    np.testing.assert_allclose(y, depth * float(x[0, 0]) ** 2, rtol=1e-4)


def test_a_product_of_dequantized_codes_is_summed_in_integers(engine):
    x, w, scales = codes((3, 40), np.uint8), codes((40, 4), np.int8), np.array([1, 0.5, 0.25, 2], np.float32)
    g = graph(
        node("DequantizeLinear", ["x", 0.5, 7], "a"),
        node("DequantizeLinear", ["w", "scales"], "b", axis=-1),
        node("MatMul", ["a", "b"], "y"),
        inputs={"x": declared([3, 40], "uint8")},
        constants={"w": w, "scales": scales},
    )
    assert sum_types(g, {"x": x.shape}) == {INT32}
    np.testing.assert_array_equal(engine.run(g, {"x": x}).outputs["y"], (x - 7.0) / 2 @ (w * scales))
