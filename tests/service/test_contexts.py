"""Contexts over HTTP."""

import numpy as np
import pytest
import safetensors.numpy

from tests.service.samples import SAFETENSORS, array_of, graph, lookup, node, outputs_of, problem, store

ACCUMULATE = graph(node("Add", ["total", "x"]), total=[2], x=[2])


def floats(*values):
    return {"dtype": "float32", "data": values}


def test_state_is_fed_back_and_a_retry_is_safe(http):
    created = http.post("/v1/contexts", json={"tensors": {"total": floats(0, 0), "step": floats(1, 2)}})
    assert (created.status_code, created.json()["version"]) == (201, 0)
    context = created.json()["id"]
    request = {"graph": ACCUMULATE, "context": context, "inputs": {"x": {"ref": "step"}}, "keep": {"y": "total"}}
    for version in range(2):
        reply = http.post("/v1/run", json=request | {"if_version": version, "outputs": ["y"]}).json()
        assert (reply["outputs"], reply["context_version"]) == ({}, version + 1)
    problem(http.post("/v1/run", json=request | {"if_version": 1}), 409, "conflict")
    failing = {"graph": lookup(), "context": context, "inputs": {"i": [9]}, "keep": {"y": "total"}}
    problem(http.post("/v1/run", json=failing), 422, "index_out_of_range")
    assert http.get(f"/v1/contexts/{context}/tensors/total").json()["data"] == [2, 4]
    assert http.delete(f"/v1/contexts/{context}").status_code == 204
    problem(http.post("/v1/run", json=request), 404, "context_not_found")


def test_tensors_by_a_name_with_slashes_in_every_encoding(http):
    path = f"/v1/contexts/{http.post('/v1/contexts').json()['id']}/tensors//layer.0/output:0"
    array = np.array([[1, -2]], np.int16)
    assert http.put(path, content=safetensors.numpy.save({"any": array}), headers=SAFETENSORS).json() == {
        "context_version": 1
    }
    np.testing.assert_equal(array_of(http.get(path + "?encoding=base64").json()), array)
    binary = http.get(path, headers={"Accept": "application/x-safetensors"})
    np.testing.assert_equal(safetensors.numpy.load(binary.content), {"/layer.0/output:0": array})
    problem(http.put(path + "?if_version=0", json=floats(1)), 409, "conflict")
    problem(http.put(path, json=[1]), 422, "invalid_tensor")
    assert http.delete(path).json() == {"context_version": 2}
    problem(http.get(path), 404, "tensor_not_found")


def test_a_binary_run_in_a_context_whose_id_the_client_chose(http):
    chosen = {"X-Fusewire-Context": "chosen-by-the-client"}
    assert http.post("/v1/contexts", headers=chosen, json={"tensors": {"t": floats(5, 5)}}).status_code == 201
    problem(http.post("/v1/contexts", headers=chosen), 409, "conflict")
    problem(http.post("/v1/contexts", headers={"X-Fusewire-Context": "a/b"}), 422, "invalid_request")
    path = f"/v1/graphs/{store(http, ACCUMULATE)}/run"
    query = {"context": "chosen-by-the-client", "ref": "total:t", "keep": '{"y": "x"}'}
    body = safetensors.numpy.save({"x": np.ones(2, np.float32)})
    assert http.post(path, params=query, content=body, headers=SAFETENSORS).headers["x-context-version"] == "1"
    reply = http.post(path, json={"context": "chosen-by-the-client", "inputs": {"total": [1, 0]}})
    assert outputs_of(reply)["y"].tolist() == [7, 6]


@pytest.mark.parametrize(
    ("name", "shape", "accept", "status"),
    [("__metadata__", [1], "application/x-safetensors", 422), ("z", [10**10, 0], "application/json", 413)],
)
def test_a_run_whose_reply_cannot_be_written_changes_nothing(http, name, shape, accept, status):
    context = http.post("/v1/contexts", json={"tensors": {"x": floats(1)}}).json()["id"]
    nodes = node("Neg", ["x"]), node("ConstantOfShape", [shape], [name])
    request = {"graph": graph(*nodes, outputs=["y", name], x=[1]), "context": context, "keep": {"y": "x"}}
    assert http.post("/v1/run", json=request, headers={"Accept": accept}).status_code == status
    assert http.get(f"/v1/contexts/{context}/tensors/x").json()["data"] == [1]


def test_a_kept_tensor_needs_a_name_and_a_written_one_a_sound_quantization(http):
    context = http.post("/v1/contexts", json={"tensors": {"total": floats(0, 0), "x": floats(1, 2)}}).json()["id"]
    request = {"graph": ACCUMULATE, "context": context, "keep": {"y": ""}}
    problem(http.post("/v1/run", json=request), 422, "invalid_request")
    tensor = {"dtype": "int8", "data": [1], "quantization": {"scale": "large"}}
    problem(http.put(f"/v1/contexts/{context}/tensors/q", json=tensor), 422, "invalid_tensor")
