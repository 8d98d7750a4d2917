"""Small graphs, and checks of replies."""

import base64
import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from engine.dtypes import BY_NAME, COMMON

DTYPES = [dtype.name for dtype in COMMON]
RAW = {"Content-Type": "application/octet-stream"}
SAFETENSORS = {"Content-Type": "application/x-safetensors"}


def node(op, inputs, outputs=("y",), **attributes):
    return {"op": op, "inputs": list(inputs), "outputs": list(outputs), "attributes": attributes}


def graph(*nodes, outputs=("y",), constants=None, **inputs):
    """Each input is a shape, or a dtype and a shape."""
    typed = {name: given if isinstance(given, tuple) else ("float32", given) for name, given in inputs.items()}
    declared = {name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in typed.items()}
    return {"inputs": declared, "constants": constants or {}, "nodes": list(nodes), "outputs": list(outputs)}


def scaling(factor):
    """y = x * factor. All factors share one kernel, since the factor is a weight."""
    weights = {"w": {"dtype": "float32", "shape": [300], "data": [factor] * 300}}
    nodes = node("ReduceMax", ["w"], ["factor"], keepdims=0), node("Mul", ["x", "factor"])
    return graph(*nodes, constants=weights, x=["n"])


def echo(**inputs):
    """Its outputs are its inputs."""
    return graph(outputs=inputs, **inputs)


def lookup():
    table = {"table": {"dtype": "float32", "data": [10, 20, 30]}}
    return graph(node("Gather", ["table", "i"]), constants=table, i=("int64", ["n"]))


def onnx_affine(weights):
    """y = x @ weights, as the bytes of an ONNX file."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", weights.shape[0]])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", weights.shape[1]])
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    body = helper.make_graph(nodes, "affine", [x], [y], [numpy_helper.from_array(weights.astype(np.float32), "w")])
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def edge_values(name):
    """The values of a type that encodings get wrong."""
    dtype = BY_NAME[name]
    if dtype.is_float:
        bits = np.random.default_rng(0).integers(0, 256, 64 * dtype.itemsize, np.uint8).view(dtype.numpy)
        smallest = np.array([1], f"u{dtype.itemsize}").view(dtype.numpy)
        special = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 0.1], dtype.numpy)
        return np.concatenate([special, smallest, bits])
    low, high = dtype.limits
    return np.array([low, high, 0, 1, high - 1], dtype.numpy)


def strict_json(reply):
    def refuse(token):
        raise AssertionError(f"{token} is not JSON")

    return json.loads(reply.content, parse_constant=refuse)


def array_of(tensor):
    dtype = BY_NAME[tensor["dtype"]]
    if "base64" in tensor:
        return np.frombuffer(base64.b64decode(tensor["base64"]), dtype.numpy).reshape(tensor["shape"])
    values = np.array(tensor["data"], np.float64 if dtype.is_float else dtype.numpy)
    assert list(values.shape) == tensor["shape"][: values.ndim]
    return values.astype(dtype.numpy).reshape(tensor["shape"])


def outputs_of(reply):
    assert reply.status_code == 200, reply.text
    return {name: array_of(tensor) for name, tensor in strict_json(reply)["outputs"].items()}


def assert_identical(actual, expected):
    """Equal bits, except that one NaN is as good as another."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    with np.errstate(invalid="ignore"):
        numbers = expected == expected
        assert ((actual == actual) == numbers).all()
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


def store(http, document, name=None):
    reply = http.post("/v1/graphs", json=document, params={"name": name} if name else None)
    assert reply.status_code in (200, 201), reply.text
    return reply.json()["id"]


def run(http, reference, **inputs):
    return http.post(f"/v1/graphs/{reference}/run", json={"inputs": inputs})


def problem(reply, status, code):
    """Checks the form of an error, and returns its first entry."""
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    body = strict_json(reply)
    assert (body["code"], body["status"]) == (code, status), body
    assert all(entry.keys() == {"pointer", "node", "message"} for entry in body["errors"])
    return body["errors"][0]
