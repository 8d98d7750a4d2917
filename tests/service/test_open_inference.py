"""The bytes of /v2. test_stock_clients.py has the real clients."""

import base64
import json

import numpy as np
import pytest

from tests.service.samples import echo, onnx_affine, store, strict_json

X = {"name": "x", "datatype": "FP32", "shape": [2]}


@pytest.fixture(scope="module")
def infer(http):
    store(http, echo(x=["n"]), "echo")

    def post(request, binary=None):
        head = json.dumps(request).encode()
        headers = {} if binary is None else {"Inference-Header-Content-Length": str(len(head))}
        return http.post("/v2/models/echo/infer", content=head + (binary or b""), headers=headers)

    return post


def test_json_with_null_for_nan(infer):
    assert strict_json(infer({"id": "a", "inputs": [X | {"data": [None, 2]}]})) == {
        "model_name": "echo",
        "model_version": "1",
        "id": "a",
        "outputs": [X | {"data": ["NaN", 2]}],
    }


def test_binary(infer):
    data = np.float32([1, -np.inf]).tobytes()
    tensor = X | {"parameters": {"binary_data_size": 8}}
    reply = infer({"inputs": [tensor], "parameters": {"binary_data_output": True}}, data)
    length = int(reply.headers["inference-header-content-length"])
    assert (json.loads(reply.content[:length])["outputs"], reply.content[length:]) == ([tensor], data)


@pytest.mark.parametrize(
    ("request_", "binary", "words"),
    [
        ({"inputs": [X | {"data": [1]}]}, None, "doesn't fit"),
        ({"inputs": [X | {"data": [1, 2]}] * 2}, None, "twice"),
        ({"inputs": [X | {"datatype": "BYTES", "data": ["a", "b"]}]}, None, "datatype"),
        ({"inputs": [X | {"datatype": "FP64", "data": [1, 2]}]}, None, "float32"),
        ({"inputs": [X | {"parameters": {"binary_data_size": 8}}]}, bytes(7), "8 bytes"),
        ({"inputs": [X | {"parameters": {"binary_data_size": 8}}]}, bytes(9), "follow the JSON"),
        ({"inputs": [X | {"parameters": {"binary_data_size": -8}}]}, bytes(8), "a count"),
        ({"inputs": [X | {"data": [1, 2]}], "outputs": [{"name": "y"}]}, None, "no output 'y'"),
        ({"inputs": [X | {"data": [1, 2]}], "parameters": {"timeout": -1}}, None, "microseconds"),
        ({"inputs": [X | {"data": [1, 2]}], "parameters": {"sequence_start": True}}, None, "not supported"),
    ],
)
def test_errors(infer, request_, binary, words):
    reply = infer(request_, binary)
    assert (reply.status_code, reply.headers["content-type"]) == (400, "application/json")
    assert words in reply.json()["error"]


def test_an_onnx_file_is_loaded_warm(http):
    files = {"config": "{}", "file:../1/model.onnx": base64.b64encode(onnx_affine(np.ones((2, 7)))).decode()}
    assert http.post("/v2/repository/models/loaded/load", json={"parameters": files}).status_code == 200
    reply = http.post("/v2/models/loaded/infer", json={"inputs": [X | {"shape": [1, 2], "data": [[1, 2]]}]})
    assert reply.json()["outputs"][0]["data"] == [3] * 7
    assert "compile;dur=0.000" in reply.headers["server-timing"]
