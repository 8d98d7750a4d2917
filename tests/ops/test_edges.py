"""Values at which ONNX Runtime is no oracle."""

import math

import numpy as np
import pytest

from engine.api import RunOptions
from engine.errors import IndexOutOfRange
from tests.ops.nodes import random, run_node

NAN, INF = np.nan, np.inf


@pytest.fixture(params=["reference", "kernels"])
def run(request, engine):
    options = RunOptions(device="reference" if request.param == "reference" else None)
    return lambda op, *operands, **attributes: run_node(engine, op, operands, attributes, options=options)[0]


def test_extremes_treat_nan_as_numpy_does(run):
    x = np.float32([[1, NAN, 3, NAN], [-INF, -INF, -INF, -INF], [2, 5, 5, 0]])
    np.testing.assert_array_equal(run("ArgMax", x, axis=1, keepdims=0), x.argmax(1))
    np.testing.assert_array_equal(run("ArgMin", x, axis=1, keepdims=0), x.argmin(1))
    np.testing.assert_array_equal(run("ReduceMax", x, [1], keepdims=0), x.max(1))


def test_exponentials_do_not_overflow(run):
    x = np.float32([-INF, -200, 0, 200, INF])
    np.testing.assert_allclose(run("Softplus", x), [0, 0, np.log(2), 200, INF], 1e-6, 1e-30)
    np.testing.assert_allclose(run("ReduceLogSumExp", np.stack([x, x]), [0], keepdims=0), x + np.log(2), 1e-6)


def test_gelu_keeps_its_digits_in_the_negative_tail(run):
    x = np.append(np.linspace(-5, 12, 1000), [-20, -1e30, 1e30, INF]).astype(np.float32)
    expected = np.array([0.5 * value * math.erfc(-value / math.sqrt(2)) for value in x.tolist()])
    actual = run("Gelu", x)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-30)
    np.testing.assert_allclose(actual[x > -1], expected[x > -1], rtol=1e-6)


def test_a_large_mean_costs_a_norm_no_accuracy(run):
    x = random(3, 64) + np.float32(1000)
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(run("LayerNormalization", x, np.ones(64, np.float32)), expected, atol=2e-4)


def test_integer_division_never_traps(run):
    a, b = np.int32([7, -7, -(2**31), 5]), np.int32([-2, 2, -1, 0])
    assert run("Div", a, b).tolist() == [-3, -3, -(2**31), 0]
    assert run("Mod", a, b).tolist() == [-1, 1, 0, 0]


def test_an_integer_mean_does_not_overflow(run):
    assert run("ReduceMean", np.int32([2**31 - 1] * 4), keepdims=0) == 2**31 - 1


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_fails_the_run(run, index):
    with pytest.raises(IndexOutOfRange):
        run("Gather", random(3), np.int64([0, index]))


def test_resizing_integers_rounds_half_to_even_and_saturates(run):
    assert run("Resize", np.uint8([1, 2, 2, 3, 255, 254]), None, [0.5], mode="linear").tolist() == [2, 2, 254]
    assert run("Resize", np.uint8([0, 0, 255, 255]), None, [2.0], mode="cubic")[[1, -2]].tolist() == [0, 255]


def test_an_empty_tensor_can_be_reshaped(run):
    assert run("Flatten", random(3, 1, 0, 5), axis=2).shape == (3, 0)
