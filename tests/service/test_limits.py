"""Each limit, against a real server."""

import json
import socket
import zlib

import numpy as np
import onnx
import pytest

from service.settings import Settings
from tests.service.samples import RAW, echo, graph, lookup, node, onnx_affine, outputs_of, problem, run, scaling, store
from tests.service.servers import ROOT, Server


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {"max_body_bytes": "2MB", "max_json_bytes": "1MB", "max_nodes": 20, "max_nesting": 2, "max_rank": 4}
    limits |= {"max_store_bytes": "1MB", "max_store_entries": 6, "contexts": 2, "context_bytes": 100}
    limits |= {"run_operations": 10**9, "memory_bytes": "64MiB", "cache_graph_bytes": 20_000, "cache_memory_bytes": 1}
    with Server(tmp_path_factory.mktemp("small"), idle_timeout_s=1, **limits) as started:
        started.http.headers["Connection"] = "close"
        yield started


def assert_refused(reply, setting):
    assert f"FUSEWIRE_{setting.upper()}" in problem(reply, 413, "limit_exceeded")["message"]


def run_once(server, document, **inputs):
    return server.http.post("/v1/run", json={"graph": document, "inputs": inputs})


def filled(*shape, outputs=("y",)):
    return node("Expand", ["x", list(shape)], outputs)


def answer_to(server, request):
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as client:
        client.sendall(request)
        return client.recv(4096)


def test_bodies(small):
    post = small.http.post
    assert_refused(post("/v1/graphs/any/run", content=bytes(2_000_001), headers=RAW), "max_body_bytes")
    assert_refused(post("/v1/graphs", content=iter([bytes(500_000)] * 5), headers=RAW), "max_body_bytes")
    assert_refused(post("/v1/graphs", content=b"{" + b" " * 1_000_000 + b"}"), "max_json_bytes")
    assert_refused(post("/v1/run", content=b" " * 1_000_001), "max_json_bytes")


def test_a_body_is_refused_before_it_is_sent_or_inflated(small, server):
    head = b"POST /v1/graphs HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    assert answer_to(small, head % 2**60).startswith(b"HTTP/1.1 413")
    packer = zlib.compressobj(1)
    bomb = b"".join([packer.compress(bytes(1 << 20)) for _ in range(300)]) + packer.flush()
    before = server.memory("VmHWM")
    assert_refused(server.http.post("/v1/run", content=bomb, headers={"Content-Encoding": "deflate"}), "max_json_bytes")
    assert server.memory("VmHWM") - before < 30 << 20


def test_a_stalled_upload_is_let_go(small):
    answer = answer_to(small, b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
    assert answer.startswith(b"HTTP/1.1 400")


def test_a_head_that_stalls_or_never_ends_is_let_go(small, server):
    assert answer_to(small, b"") == answer_to(small, b"GET / HT") == b""
    with pytest.raises(ConnectionError):
        answer_to(server, b"GET / HTTP/1.1\r\nLong: " + b"x" * (64 << 20))


def test_the_shape_of_a_graph(small):
    chain = [node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(21)]
    assert_refused(run_once(small, graph(*chain, outputs=["v21"], v0=[1])), "max_nodes")
    assert_refused(run_once(small, echo(x=[1] * 5)), "max_rank")
    body = {"nodes": [node("Neg", ["x"], ["y0"])], "outputs": ["y0"]}
    for depth in range(3):
        choice = node("If", [True], [f"y{depth + 1}"], then_branch=body, else_branch=body)
        body = {"nodes": [choice], "outputs": choice["outputs"]}
    assert_refused(run_once(small, graph(choice, outputs=["y3"], x=[1])), "max_nesting")


@pytest.mark.parametrize("path", ["/v1/run", "/v1/graphs", "/v1/contexts"])
def test_json_depth(server, path):
    assert_refused(server.http.post(path, content=b'{"graph":' + b"[" * 500_000), "max_json_depth")


@pytest.mark.parametrize("shape", [(2**40,), (2**32, 2**32), (2**31, 2**31, 2**31)], ids=str)
def test_sizes_multiply_without_wrapping(server, shape):
    before = server.memory("VmHWM")
    reply = run_once(server, graph(filled(*shape), x=[1]), x=[1])
    assert reply.status_code in (413, 422), reply.text
    assert server.memory("VmHWM") - before < 200 << 20


def test_the_work_of_a_run(small, server):
    product = filled(2000, 2000, outputs="a"), node("MatMul", "aa", "b"), node("ReduceMax", "b")
    assert_refused(run_once(small, graph(*product, x=[1]), x=[1]), "run_operations")
    assert_refused(run_once(server, graph(filled(2**17, 2**17), x=[1]), x=[1]), "run_bytes")
    assert_refused(run_once(server, graph(filled(2**30, 0), x=[1]), x=[1]), "max_reply_values")


def test_short_of_memory_it_refuses_and_goes_on(small):
    reply = small.http.post("/v1/run", json={"graph": graph(filled(2**25), x=[1]), "inputs": {"x": [1]}})
    assert reply.status_code in (413, 503)
    assert "FUSEWIRE_MEMORY_BYTES" in reply.text
    assert outputs_of(run_once(small, scaling(2), x=[1]))["y"] == 2


def test_contexts(small):
    paths = [f"/v1/contexts/{small.http.post('/v1/contexts').json()['id']}" for _ in range(2)]
    assert_refused(small.http.post("/v1/contexts"), "contexts")
    assert_refused(small.http.put(f"{paths[0]}/tensors/x", json={"dtype": "int8", "data": [0] * 101}), "context_bytes")


def test_one_shot_graphs_are_forgotten_and_evict_no_named_workload(small):
    store(small.http, lookup(), "named")
    run(small.http, "named", i=[0])
    ids = [run_once(small, scaling(factor), x=[1]).json()["graph_id"] for factor in range(10, 16)]
    problem(run(small.http, ids[0], x=[1]), 404, "graph_not_found")
    assert outputs_of(run(small.http, ids[-1], x=[1]))["y"] == 15
    assert run(small.http, "named", i=[0]).json()["stats"]["cache"] == "memory"


def test_the_store(small):
    assert_refused(small.http.post("/v1/graphs", content=onnx_affine(np.eye(600))), "max_store_bytes")
    replies = [small.http.post("/v1/graphs", json=scaling(factor)) for factor in range(7)]
    assert_refused(replies[-1], "max_store_entries")
    listed = small.http.get("/v1/graphs").json()["graphs"]
    assert len(list((small.folder / "data/graphs").glob("*.graph"))) == len(listed)


def test_loaded_indices_and_division_cannot_harm_the_server(server):
    for index in (3, -4, 2**40, -(2**63)):
        problem(run_once(server, lookup(), i=[0, index]), 422, "index_out_of_range")
    pair = ("int32", [2])
    reply = run_once(server, graph(node("Div", "ab"), a=pair, b=pair), a=[-(2**31), 7], b=[-1, 0])
    assert outputs_of(reply)["y"].tolist() == [-(2**31), 0]


def test_a_reused_buffer_shows_nothing_of_the_last_caller(server):
    padding = graph(node("Pad", ["x", [0, 99_999]]), x=[1])
    for _ in range(2):
        assert outputs_of(run_once(server, graph(filled(100_000), x=[1]), x=[7]))["y"].min() == 7
        assert outputs_of(run_once(server, padding, x=[1]))["y"].sum() == 1


def test_large_json_goes_through_a_worker(server):
    x = np.arange(700_000)
    document = graph(node("Add", "xw"), constants={"w": {"dtype": "int32", "data": x.tolist()}}, x=("int32", ["n"]))
    body = json.dumps({"graph": document, "inputs": {"x": x.tolist()}})
    np.testing.assert_array_equal(outputs_of(server.http.post("/v1/run", content=body))["y"], 2 * x)
    problem(server.http.post("/v1/run", content=body[:-1]), 400, "malformed_body")


def test_a_large_onnx_file_goes_through_a_worker_with_its_dead_nodes_checked(server):
    model = onnx.load_from_string(onnx_affine(np.eye(1100) * 2))
    graph_id = server.http.post("/v1/validate", content=model.SerializeToString()).json()["id"]
    assert outputs_of(run(server.http, graph_id, x=[[3] * 1100]))["y"].tolist() == [[6] * 1100]
    model.graph.node.append(onnx.helper.make_node("Transpose", ["x"], ["unused"], perm=[0, 1, 2]))
    problem(server.http.post("/v1/validate", content=model.SerializeToString()), 422, "invalid_graph")


def test_a_long_loop_stops_at_its_deadline(server):
    body = graph(node("Neg", "v", "w"), outputs=["go", "w"], i=("int64", []), go=("bool", []), v=[1])
    looping = store(server.http, graph(node("Loop", ["n", None, "x"], body=body), n=("int64", []), x=[1]))
    for _ in range(20):
        assert outputs_of(run(server.http, looping, n=1, x=[1]))["y"] == -1
    request = {"inputs": {"n": 10**7, "x": [1]}, "options": {"timeout_s": 0.3}}
    problem(server.http.post(f"/v1/graphs/{looping}/run", json=request), 504, "deadline_exceeded")
    assert outputs_of(run(server.http, looping, n=2, x=[1]))["y"] == 1
    assert_refused(run(server.http, looping, n=2**62, x=[1]), "run_operations")


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []
