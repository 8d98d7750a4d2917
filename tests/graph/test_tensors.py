import base64

import numpy as np
import pytest

from engine.dtypes import BY_NAME
from engine.errors import InvalidTensor
from engine.graph.model import TensorType
from engine.graph.tensors import decode_tensor


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_each_encoding_gives_the_same_array(dtype):
    array = np.ones((2, 3), dtype.numpy)
    plain = array.astype(dtype.compute.numpy)
    head = {"dtype": dtype.name, "shape": [2, 3]}
    for written in (
        plain.tolist(),
        np.ones((2, 3)),
        head | {"data": plain.ravel().tolist()},
        {"dtype": dtype.name, "data": plain.tolist()},
        head | {"base64": base64.b64encode(array.tobytes()).decode()},
    ):
        decoded = decode_tensor(written, TensorType(dtype, None))
        assert (decoded.dtype, decoded.shape, decoded.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize(
    ("dtype", "data", "expected"),
    [
        ("int64", [2**63 - 1, -(2**63), 1.0], [2**63 - 1, -(2**63), 1]),
        ("uint64", [2**64 - 1, 0], [2**64 - 1, 0]),
        ("float32", ["NaN", "-Infinity", float("inf"), -0.0, 1], [np.nan, -np.inf, np.inf, -0.0, 1]),
        ("float16", 65519, 65504),
        ("bool", [True, 0, 1], [True, False, True]),
    ],
)
def test_values_arrive_exactly(dtype, data, expected):
    assert decode_tensor({"dtype": dtype, "data": data}).tobytes() == np.array(expected, dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "fields", "pointer"),
    [
        ("uint8", {"data": [[1, 2], [300, 4]]}, "/data/1/0"),
        ("uint8", {"data": [-1]}, "/data/0"),
        ("int4", {"data": [8]}, "/data/0"),
        ("int32", {"data": [1, 1.5]}, "/data/1"),
        ("int32", {"data": ["NaN"]}, "/data/0"),
        ("int64", {"data": [2**63]}, "/data/0"),
        ("int64", {"data": np.array([2.0**63])}, "/data/0"),
        ("int64", {"data": np.array([2**63], np.uint64)}, "/data/0"),
        ("uint64", {"data": np.array([-1])}, "/data/0"),
        ("bool", {"data": [2]}, "/data/0"),
        ("float32", {"data": [1, True]}, "/data/1"),
        ("float32", {"data": [None]}, "/data/0"),
        ("float32", {"data": ["3"]}, "/data/0"),
        ("float32", {"data": 1e39}, "/data"),
        ("float64", {"data": [10**400]}, "/data/0"),
        ("float4e2m1", {"data": [7]}, "/data/0"),
        ("float32", {"data": [[1, 2], [3], [4, 5, 6]]}, "/data/1"),
        ("float32", {"data": [1, [2]]}, "/data/1"),
        ("float32", {"data": [[1, 2, 3], [4, 5, 6]], "shape": [3, 2]}, "/data"),
        ("float32", {"data": [], "shape": [2**62, 2**62, 0]}, "/shape"),
        ("float32", {"base64": "AAAA", "shape": [1]}, "/base64"),
        ("uint8", {"base64": "A*==", "shape": [1]}, "/base64"),
        ("bool", {"base64": "Ag==", "shape": [1]}, "/base64"),
        ("uint8", {"base64": "AA=="}, ""),
        ("uint8", {"data": 1, "dtype": "int8"}, "/dtype"),
        ("uint8", {"data": 1, "quantization": {"scale": 2}}, "/quantization"),
    ],
)
def test_nothing_is_coerced(dtype, fields, pointer):
    with pytest.raises(InvalidTensor) as caught:
        decode_tensor({"dtype": dtype} | fields, TensorType(BY_NAME[dtype], None))
    assert [problem.pointer for problem in caught.value.problems] == [pointer]


def test_an_empty_list_takes_the_declared_sizes():
    assert decode_tensor([], TensorType(BY_NAME["float32"], ("n", 3))).shape == (0, 3)
    assert decode_tensor({"dtype": "int8", "shape": [2, 0, 3], "data": [[], []]}).shape == (2, 0, 3)
