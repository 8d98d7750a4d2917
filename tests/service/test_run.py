"""Runs over HTTP, and every encoding of a tensor."""

import base64
import gzip
import json
import re
import socket
import zlib

import numpy as np
import pytest
import safetensors.numpy

from service.codecs.binary import read_safetensors, write_safetensors
from service.routes import examples
from tests.service.samples import (
    DTYPES,
    RAW,
    SAFETENSORS,
    assert_identical,
    echo,
    edge_values,
    graph,
    lookup,
    node,
    outputs_of,
    problem,
    run,
    scaling,
    store,
)

REFERENCE = {"device": "reference"}


def run_once(http, document, inputs, **fields):
    return http.post("/v1/run", content=json.dumps({"graph": document, "inputs": inputs, **fields}))


def as_list(array):
    return array.tolist()


def test_a_run_reports_what_it_took_and_its_id_stays_usable(http):
    document = graph(node("Mul", ["x", 3.25], ["t"]), node("Softmax", ["t"]), x=["batch", 3])
    first, second = (run_once(http, document, {"x": [[1, 0, -1]]}) for _ in range(2))
    expected = np.exp([[3.25, 0, -3.25]]) / np.exp([3.25, 0, -3.25]).sum()
    np.testing.assert_allclose(outputs_of(first)["y"], expected, rtol=1e-5)
    assert first.json()["stats"].items() >= {"cache": "miss", "kernels": 1, "batch_size": 1}.items()
    assert second.json()["stats"].items() >= {"cache": "memory", "builds": 0, "compile_ms": 0}.items()
    assert [part.split(";")[0] for part in first.headers["server-timing"].split(", ")] == ["queue", "compile", "run"]
    assert first.headers["x-graph-id"] == first.json()["graph_id"]
    assert_identical(outputs_of(run(http, first.json()["graph_id"], x=[[1, 0, -1]]))["y"], outputs_of(first)["y"])


def test_known_bytes_are_not_read_again(http, monkeypatch):
    run_once(http, scaling(7), {"x": [1]})
    monkeypatch.setattr("service.graphs.graph_from_json", None)
    assert outputs_of(run_once(http, scaling(7), {"x": [2] * 2000}))["y"].tolist() == [14] * 2000


@pytest.mark.parametrize("shape", [[], [0], [2, 0, 3], [5, 14], [3, 1000]], ids=str)
def test_every_type_comes_back_exactly_in_every_encoding(http, shape):
    arrays = {name: np.resize(edge_values(name), shape) for name in DTYPES}
    document = echo(**{name: (name, shape) for name in DTYPES})
    types = {name: {"dtype": name, "shape": shape} for name in DTYPES}
    spellings = [
        {name: as_list(x) for name, x in arrays.items()},
        {name: types[name] | {"data": as_list(x.ravel())} for name, x in arrays.items()},
        {name: types[name] | {"base64": base64.b64encode(x.tobytes()).decode()} for name, x in arrays.items()},
    ]
    replies = [run_once(http, document, each, encoding=form) for each in spellings for form in ("data", "base64")]
    graph_id = replies[0].json()["graph_id"]
    replies.append(run(http, graph_id, **replies[0].json()["outputs"]))
    binary = http.post(
        f"/v1/graphs/{graph_id}/run", content=b"".join(write_safetensors(arrays, {})), headers=SAFETENSORS
    )
    for outputs in [*map(outputs_of, replies), read_safetensors(memoryview(binary.content))]:
        for name, expected in arrays.items():
            assert_identical(outputs[name], expected)


def test_safetensors_agrees_with_its_own_library(http):
    arrays = {"a/b": np.arange(3, dtype=np.uint8), "c": np.eye(2), "d": np.array([True, False])}
    graph_id = store(http, echo(**{name: (x.dtype.name, list(x.shape)) for name, x in arrays.items()}))
    reply = http.post(f"/v1/graphs/{graph_id}/run", content=safetensors.numpy.save(arrays), headers=SAFETENSORS)
    assert reply.headers["content-type"] == "application/x-safetensors"
    np.testing.assert_equal(safetensors.numpy.load(reply.content), arrays)


def header_and(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"\xff" * 20, 400),
        (header_and([], b""), 400),
        (header_and({"x": {"dtype": "BOOL", "shape": [2], "data_offsets": [0, 2]}}, b"\1"), 400),
        (header_and({"x": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]}}, b"\1\1"), 400),
        (header_and({"x": {"dtype": "BOOL", "shape": [-1], "data_offsets": [0, 1]}}, b"\1"), 400),
        (header_and({"x": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]}}, b"\2"), 422),
        (header_and({"x": {"dtype": "BOOL", "shape": [2**62, 4, 0], "data_offsets": [0, 0]}}, b""), 422),
        (header_and({"x": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}, b"\1"), 422),
        (header_and({"x": {"dtype": "C64", "shape": [1], "data_offsets": [0, 1]}}, b"\1"), 422),
    ],
)
def test_bad_safetensors(http, body, status):
    reply = http.post(f"/v1/graphs/{store(http, echo(x=('bool', ['n'])))}/run", content=body, headers=SAFETENSORS)
    problem(reply, status, {400: "malformed_body", 422: "invalid_tensor"}[status])


def test_a_raw_body_with_options_in_the_query(http):
    path = f"/v1/graphs/{store(http, scaling(2))}/run"
    x = np.arange(300_000, dtype=np.float32)

    def post(query, accept="*/*"):
        return http.post(path + query, content=x.tobytes(), headers=RAW | {"Accept": accept})

    reply = post("?shape=300000&device=reference&fuse=false&timeout_s=99.5&outputs=y")
    assert_identical(outputs_of(reply)["y"], x * 2)
    assert reply.json()["stats"]["device"] == "reference"
    raw = post("?shape=300000", "application/json;q=0.5, application/octet-stream")
    assert (raw.content, raw.headers["x-tensor-shape"]) == ((x * 2).tobytes(), "300000")
    assert "?shape=" in problem(post(""), 422, "invalid_tensor")["message"]
    assert "1,200,000" in problem(post("?shape=3"), 422, "invalid_tensor")["message"]
    assert "'shape'" in problem(post("?shap=3"), 422, "invalid_request")["message"]
    problem(post("?shape=-1"), 422, "invalid_request")
    problem(post("?shape=300000&fuse=maybe"), 422, "invalid_request")


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_bodies(http, encoding, compress):
    body = compress(json.dumps({"graph": scaling(2), "inputs": {"x": [1] * 900_000}}).encode())
    headers = {"Content-Encoding": encoding}
    assert (outputs_of(http.post("/v1/run", content=body, headers=headers))["y"] == np.full(900_000, 2)).all()
    problem(http.post("/v1/run", content=body[:-5], headers=headers), 400, "malformed_body")


@pytest.mark.parametrize("repeats", [1, 1000], ids=["short", "long"])
@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [
        *[("uint8", 256), ("uint8", -1), ("int8", 128), ("int32", 1.5), ("int32", 2**31), ("int64", 2**63)],
        *[("uint64", 2**64), ("uint64", -1), ("int32", "NaN"), ("int32", True), ("bool", 2), ("float16", 1e6)],
        *[("float32", 1e39), ("float32", None), ("float32", "3"), ("float32", True), ("float32", [1])],
    ],
)
def test_nothing_is_coerced(http, dtype, wrong, repeats):
    reply = run_once(http, echo(x=(dtype, ["n"])), {"x": [1] * repeats + [wrong]})
    assert problem(reply, 422, "invalid_tensor")["pointer"] == f"/inputs/x/{repeats}"


@pytest.mark.parametrize("repeats", [0, 1000], ids=["short", "long"])
@pytest.mark.parametrize("rows", [[[1], [2, 3, 4]], [[1, 2, 3], [4]], [1, 2], [[1, [2]]], [[], [1, 2, 3, 4]]], ids=str)
def test_ragged_lists_are_refused_whatever_their_count(http, rows, repeats):
    reply = run_once(http, echo(x=["n", 2]), {"x": [[0, 0]] * (repeats + 1) + rows})
    assert "ragged" in problem(reply, 422, "invalid_tensor")["message"]


def test_a_large_integer_stays_exact_beside_a_float(http):
    reply = run_once(http, echo(x=("int64", ["n"])), {"x": [1.0] * 1000 + [2**53 + 1]})
    assert outputs_of(reply)["x"][-1] == 2**53 + 1


def test_results_that_engines_get_wrong(http):
    rng = np.random.default_rng(1)
    inputs = {
        "small": rng.integers(-4, 4, (3, 1)).astype(np.float32),
        "large": rng.integers(-4, 4, (2, 1, 3, 5)).astype(np.float32),
        "odd": np.array([np.nan, -1, 0, 2, np.inf], np.float32),
        "one": np.array(2, np.float32),
        "none": np.zeros((4, 0), np.float32),
        "halves": np.full(7, 60000, np.float16),
        "bytes": np.array([-128, 100, 12], np.int8),
        "longs": np.array([2**63 - 4, 2**53], np.uint64),
    }
    small, large, odd, one, none, halves, narrow, longs = inputs.values()
    with np.errstate(all="ignore"):
        cases = {
            "broadcast": (node("Sub", ["small", "large"]), small - large),
            "nan": (node("Max", ["large", "odd"]), np.maximum(large, odd)),
            "infinite": (node("Div", ["odd", 0]), odd / 0),
            "rank0": (node("Mul", ["one", "one"]), np.array(one * one)),
            "empty": (node("Gemm", ["none", "none"], transB=1), none @ none.T),
            "mean": (node("ReduceMean", ["halves"]), halves[:1]),
            "square": (node("Mul", ["bytes", "bytes"]), narrow * narrow),
            "wrapped": (node("Max", ["square", 1]), np.maximum(narrow * narrow, 1)),
            "exact": (node("Add", ["longs", 3]), longs + 3),
            "shifted": (node("Add", ["small", 9]), small + 9),
            "padded": (node("Pad", ["shifted", [1, 0, 0, 2]]), np.pad(small + 9, [(1, 0), (0, 2)])),
            "conv": (node("Conv", ["large", "large"]), np.einsum("nchw,mchw->nm", large, large)[..., None, None]),
        }
    nodes = [step | {"outputs": [name]} for name, (step, _) in cases.items()]
    document = graph(*nodes, outputs=cases, **{name: (x.dtype.name, list(x.shape)) for name, x in inputs.items()})
    for options in ({}, {"fuse": False}, REFERENCE):
        outputs = outputs_of(
            run_once(http, document, {name: as_list(x) for name, x in inputs.items()}, options=options)
        )
        for name, (_, expected) in cases.items():
            np.testing.assert_array_equal(outputs[name], expected, strict=True, err_msg=name)


def test_some_outputs_and_a_profile(http):
    document = graph(node("Neg", ["x"]), node("Abs", ["x"], ["z"]), outputs="yz", x=[1])
    reply = run_once(http, document, {"x": [-2]}, outputs=["z"], options={"profile": True})
    assert outputs_of(reply) == {"z": [2]}
    assert all(step["ms"] >= 0 for step in reply.json()["stats"]["profile"])


def test_a_quantized_output_carries_its_quantization(http):
    document = graph(node("Transpose", ["x"]), x=("uint8", [1, 2]))
    document["inputs"]["x"]["quantization"] = {"scale": 0.5, "zero_point": 3}
    tensor = run_once(http, document, {"x": [[7, 9]]}).json()["outputs"]["y"]
    assert tensor == {
        "dtype": "uint8",
        "shape": [2, 1],
        "data": [[7], [9]],
        "quantization": {"scale": 0.5, "zero_point": 3},
    }


@pytest.mark.parametrize(
    ("change", "code", "pointer", "words"),
    [
        ({"input": {}}, "invalid_request", "/input", "did you mean 'inputs'"),
        ({"options": {"precison": "tf32"}}, "invalid_request", "/options/precison", "did you mean 'precision'"),
        ({"options": {"timeout_s": float("nan")}}, "invalid_request", "/options/timeout_s", "finite"),
        ({"options": {"device": "refrence"}}, "invalid_request", "/options/device", "did you mean 'reference'"),
        ({"outputs": ["yy"]}, "invalid_request", "/outputs", "did you mean 'y'"),
        ({"keep": {"y": "y"}}, "invalid_request", "/context", "need a 'context'"),
        ({"inputs": {"x": {"ref": "x"}}}, "invalid_request", "/inputs/x", "needs a 'context'"),
        ({"inputs": {"x/": [1]}}, "invalid_tensor", "/inputs/x~1", "did you mean 'x'"),
        ({"inputs": {}}, "invalid_tensor", "/inputs", "missing"),
        ({"inputs": {"x": [[1, 2]]}}, "invalid_tensor", "/inputs/x", "[1, 2]"),
        ({"inputs": {"x": {"dtype": "int8", "data": [1]}}}, "invalid_tensor", "/inputs/x/dtype", "float32"),
        ({"graph": graph(node("Sofmax", ["x"]), x=[1])}, "unsupported_operator", "/graph/nodes/0", "'Softmax'"),
        ({"graph": graph(node("Neg", ["x"]), x=("flaot32", [1]))}, "invalid_graph", "/graph/inputs/x", "'float32'"),
        ({"graph": None}, "invalid_graph", "/graph", "null"),
        ({"graph": lookup(), "inputs": {"i": [3]}}, "index_out_of_range", "", "index"),
    ],
)
def test_an_error_points_at_its_cause(http, change, code, pointer, words):
    body = json.dumps({"graph": examples.GRAPH, "inputs": examples.INPUTS} | change)
    entry = problem(http.post("/v1/run", content=body), 422, code)
    assert entry["pointer"].startswith(pointer)
    assert words in entry["message"]


def test_errors_outside_any_route(http):
    problem(http.get("/v1/nothing"), 404, "not_found")
    problem(http.get("/v1/run"), 405, "method_not_allowed")
    problem(http.get("/v1/graphs?limit=none"), 422, "invalid_request")
    problem(http.post("/v1/run", content=b"[]"), 422, "invalid_request")
    problem(http.post("/v1/run", content=b"\x80\x81"), 400, "malformed_body")
    problem(run(http, "0" * 64), 404, "graph_not_found")


@pytest.mark.parametrize("path", ["/v1/run", "/v1/validate"])
def test_a_fault_of_the_servers_is_logged_under_the_request_id(http, monkeypatch, caplog, path):
    monkeypatch.setattr(http.service.graphs, "recall", None)
    reply = http.post(path, json={"graph": {}})
    assert reply.headers["x-request-id"] in problem(reply, 500, "internal_error")["message"]
    assert [record.request_id for record in caplog.records if record.exc_info] == [reply.headers["x-request-id"]]


def test_pipelined_requests_are_answered_in_order(http):
    def request(x, ending=b""):
        body = json.dumps({"graph": scaling(2), "inputs": {"x": [x]}}).encode()
        return b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\n%bContent-Length: %d\r\n\r\n%b" % (ending, len(body), body)

    with socket.create_connection((http.base_url.host, http.base_url.port)) as client:
        client.sendall(request(1) + request(2) + request(3, b"Connection: close\r\n"))
        assert re.findall(rb'"data":\[(\d)', client.makefile("rb").read()) == [b"2", b"4", b"6"]


def test_a_long_per_axis_quantization_goes_there_and_back(http):
    quantization = {"scale": [0.125] * 900, "zero_point": [1] * 900, "axis": 0}
    document = echo(x=("int8", [900]))
    document["inputs"]["x"]["quantization"] = quantization
    tensor = {"dtype": "int8", "shape": [900], "data": [3] * 900, "quantization": quantization}
    assert run_once(http, document, {"x": tensor}).json()["outputs"] == {"x": tensor}


def test_a_type_that_an_encoding_lacks_is_refused(http):
    graph_id = store(http, graph(node("Cast", ["x"], to="int4"), x=[1]))
    assert run(http, graph_id, x=[3]).json()["outputs"]["y"]["data"] == [3]
    binary = {"Accept": "application/x-safetensors"}
    problem(http.post(f"/v1/graphs/{graph_id}/run", json={"inputs": {"x": [3]}}, headers=binary), 422, "invalid_tensor")
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [3]}
    assert "int4" in http.post(f"/v2/models/{graph_id}/infer", json={"inputs": [tensor]}).json()["error"]
