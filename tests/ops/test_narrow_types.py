import numpy as np
import pytest
from onnx.numpy_helper import to_float8e8m0

from engine.api import RunOptions
from engine.dtypes import BY_NAME, FLOAT8E8M0, INT32
from engine.ir.codes import decode, encode
from engine.ir.interpreter import interpret
from engine.ir.tensor import elementwise, table
from tests.ops.nodes import run_node

STORAGE = [dtype for dtype in BY_NAME.values() if dtype.widens_to]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_code(dtype):
    return np.arange(2**dtype.bits).astype(f"u{dtype.itemsize}")


def probes(dtype):
    """Every value of a type, the midpoints between them, and the floats beside those."""
    if dtype.is_integer:
        return np.arange(-20, 20).astype(dtype.compute.numpy)
    values = np.unique(every_code(dtype).view(dtype.numpy).astype(np.float32))
    values = values[np.isfinite(values)]
    beyond = values[-1] + (values[-1] - values[-2]) / 2
    points = np.concatenate([values, values[:-1] / 2 + values[1:] / 2, np.float32([beyond, 0, np.inf, np.nan, 3e38])])
    points = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    return np.concatenate([points, -points])


def assert_same_values(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@pytest.mark.parametrize("dtype", STORAGE, ids=str)
def test_every_code_decodes_as_in_ml_dtypes(dtype):
    codes = every_code(dtype)
    (values,) = interpret([elementwise(lambda code: decode(code.cast(INT32), dtype), table(codes))])
    assert_same_values(values, codes.view(dtype.numpy))


@pytest.mark.parametrize("dtype", STORAGE, ids=str)
def test_values_encode_as_in_ml_dtypes(dtype):
    values = probes(dtype)
    (codes,) = interpret([elementwise(lambda value: encode(value, dtype), table(values))])
    assert_same_values(codes.astype(f"u{dtype.itemsize}").view(dtype.numpy), values.astype(dtype.numpy))


@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_cast_to_a_power_of_two_rounds_as_onnx_does(engine, round_mode, saturate):
    values = np.abs(probes(FLOAT8E8M0))
    attributes = {"to": FLOAT8E8M0.onnx, "round_mode": round_mode, "saturate": saturate}
    (actual,) = run_node(engine, "Cast", [values], attributes)
    assert_same_values(actual, to_float8e8m0(values, saturate, round_mode))


@pytest.mark.parametrize("name", ["int4", "uint2", "float8e4m3fnuz", "float8e5m2", "float4e2m1"])
def test_kernels_load_and_store_narrow_types(engine, name):
    dtype = BY_NAME[name]
    stored, wide = every_code(dtype).view(dtype.numpy), probes(dtype)
    for values, to in ((stored, dtype.compute), (wide, dtype)):
        attributes = {"to": to.onnx, "saturate": 0}
        (actual,) = run_node(engine, "Cast", [values], attributes, opset=25, options=RunOptions())
        assert actual.dtype == to.numpy
        assert_same_values(actual, values.astype(to.numpy))
