"""The graph store, names, validation and plans."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from engine.graph.parse import parse_graph
from service.errors import StoreUnavailable
from service.store.bucket import BucketStore
from service.store.catalog import ORPHAN_S, Name
from service.store.folder import FolderStore
from tests.service.samples import RAW, graph, node, onnx_affine, outputs_of, problem, run, scaling, store
from tests.service.servers import eventually, in_thread


def calling(callee):
    call = {"op": "fusewire.Call", "attributes": {"graph": callee}, "inputs": {"x": "x"}, "outputs": {"y": "y"}}
    return graph(call, x=["n"])


def factor_of(http, reference):
    return outputs_of(run(http, reference, x=[1]))["y"].item()


def test_store_describe_and_delete(http):
    first = http.post("/v1/graphs?name=first", json=scaling(11))
    second = http.post("/v1/graphs?name=second", json=scaling(11))
    graph_id = first.json()["id"]
    assert (first.status_code, second.status_code) == (201, 200)
    assert http.get("/v1/graphs/first").json() == second.json()
    assert second.json() == {
        "id": graph_id,
        "names": ["first", "second"],
        "inputs": {"x": {"dtype": "float32", "shape": ["n"]}},
        "outputs": {"y": {"dtype": "float32", "shape": ["n"]}},
        "batchable": True,
        "unbatchable_reason": None,
    }
    problem(http.delete(f"/v1/graphs/{graph_id}"), 409, "conflict")
    assert http.delete("/v1/graphs/first").status_code == 204
    assert factor_of(http, graph_id) == 11
    assert http.delete("/v1/graphs/second").status_code == 204
    for gone in (graph_id, "second"):
        problem(run(http, gone, x=[1]), 404, "graph_not_found")
        problem(http.delete(f"/v1/graphs/{gone}"), 404, "graph_not_found")


def test_pages_list_every_graph_once(http):
    stored = {store(http, scaling(factor)) for factor in range(20, 25)}
    listed, after = [], ""
    while after is not None:
        page = http.get("/v1/graphs", params={"limit": 2, "after": after}).json()
        listed += [entry["id"] for entry in page["graphs"]]
        after = page["next"]
    assert len(set(listed)) == len(listed)
    assert stored <= set(listed)


@pytest.mark.parametrize("headers", [RAW, {}, {"Content-Type": "application/x-www-form-urlencoded"}])
def test_an_onnx_file_under_any_content_type(http, headers):
    model = onnx_affine(np.arange(6).reshape(2, 3))
    stored = http.post("/v1/graphs", content=model, headers=headers).json()
    assert http.post("/v1/validate", content=model, headers=headers).json() == stored
    assert outputs_of(run(http, stored["id"], x=[[1, 1]]))["y"].tolist() == [[3, 5, 7]]
    problem(http.post("/v1/graphs", content=model[:-9], headers=headers), 422, "invalid_graph")


def test_a_name_moves_only_if_it_is_where_the_caller_thinks(http):
    old, new = store(http, scaling(2), "moving"), store(http, scaling(3))
    problem(http.put("/v1/names/moving", json={"graph_id": new, "if_graph_id": new}), 409, "conflict")
    problem(http.put("/v1/names/moving", json={"graph_id": "0" * 64}), 404, "graph_not_found")
    cold = http.put("/v1/names/moving", json={"graph_id": new, "warm": [{"x": [1, 1]}]})
    assert problem(cold, 422, "invalid_tensor")["pointer"] == "/warm/0/x"
    assert factor_of(http, "moving") == 2
    moved = http.put("/v1/names/moving", json={"graph_id": new, "if_graph_id": old, "warm": [{"x": [4]}]})
    assert moved.json() == {"name": "moving", "graph_id": new, "previous_graph_id": old}
    assert factor_of(http, "moving") == 3
    assert http.delete("/v1/names/moving").status_code == 204
    assert (factor_of(http, old), factor_of(http, new)) == (2, 3)


@pytest.mark.parametrize("name", ["", "a b", "a/b", "..", "é", "a\n", "a" * 129, "f" * 64])
def test_bad_names(http, name):
    problem(http.post("/v1/graphs", params={"name": name}, json=scaling(2)), 422, "invalid_request")


def test_a_call_is_resolved_when_the_caller_is_posted(http):
    request = {"graph": calling("callee"), "inputs": {"x": [1]}}
    assert http.post("/v1/run", json=request).status_code in (404, 422)
    store(http, scaling(31), "callee")
    caller = store(http, calling("callee"))
    assert outputs_of(http.post("/v1/run", json=request))["y"] == 31
    store(http, scaling(32), "callee")
    assert outputs_of(http.post("/v1/run", json=request))["y"] == 32
    http.delete("/v1/graphs/callee")
    assert factor_of(http, caller) == 31


def test_validation_finds_every_problem(http):
    nodes = node("Relo", ["a"], ["p"]), node("MatMul", ["a", "a"], ["q"]), node("Neg", ["missing"], ["r"])
    reply = http.post("/v1/validate", json={"graph": graph(*nodes, outputs="pqr", a=[4, 3])})
    assert reply.status_code == 422
    assert {entry["pointer"].split("/")[3] for entry in reply.json()["errors"]} == {"0", "1", "2"}


def test_plans(http):
    document = graph(node("Exp", ["x"], ["t"]), node("Neg", ["t"]), x=["n"])
    plan = http.post("/v1/plan", json={"graph": document, "shapes": {"x": [1000]}}).json()
    [step] = plan["steps"]
    assert (step["kind"], step["nodes"], plan["bytes_moved"]) == ("kernel", ["t", "y"], 8000)
    assert "kernel " in step["source"]
    unfused = http.post("/v1/plan", json={"graph_id": plan["graph_id"], "options": {"fuse": False}})
    assert len(unfused.json()["steps"]) == 2
    assert http.post(f"/v1/graphs/{store(http, document)}/compile", json={"shapes": {"x": [3]}}).json()["steps"]
    assert run(http, plan["graph_id"], x=[1, 2, 3]).json()["stats"]["cache"] == "memory"
    wrong = http.post("/v1/plan", json={"graph": document, "shapes": {"x": [1, 1]}})
    assert problem(wrong, 422, "invalid_tensor")["pointer"] == "/shapes/x"


def test_operators_and_devices(http, engine):
    operators = {entry["name"]: entry for entry in http.get("/v1/operators").json()["operators"]}
    assert operators["Softmax"]["attributes"]["axis"]["default"] == -1
    devices = http.get("/v1/devices").json()["devices"]
    assert [device["id"] for device in devices if device["default"]] == [engine.default_device.id]


def test_a_name_moves_on_every_replica_under_load_with_no_failure_and_no_cold_run(engine, tmp_path):
    shared = {"store": str(tmp_path / "shared"), "store_poll_s": 0.05}
    done = threading.Event()
    seen = [], []

    def load(http, factors):
        while not done.is_set():
            reply = run(http, "live", x=[1])
            factors.append(outputs_of(reply)["y"].item())
            assert reply.json()["stats"]["cache"] == "memory"

    with in_thread(engine, tmp_path, **shared) as a, in_thread(engine, tmp_path, **shared) as b:
        store(a, scaling(41), "live")
        assert factor_of(a, "live") == factor_of(b, "live") == 41
        with ThreadPoolExecutor() as threads:
            loads = [threads.submit(load, *each) for each in zip((a, b), seen)]
            try:
                store(a, graph(node("Add", ["x", 41]), x=["n"]), "live")
                eventually(lambda: all(42 in factors for factors in seen) or any(x.done() for x in loads))
            finally:
                done.set()
        assert [each.result() for each in loads] == [None, None]
        assert all(factors == sorted(factors) for factors in seen)
        b.delete("/v1/graphs/live")
        eventually(lambda: run(a, "live", x=[1]).status_code == 404)


def test_the_models_folder(engine, tmp_path):
    (tmp_path / "affine.onnx").write_bytes(onnx_affine(np.eye(2) * 5))
    (tmp_path / "a_caller.json").write_text(json.dumps(calling("z.callee")))
    (tmp_path / "z.callee.json").write_text(json.dumps(scaling(51)))
    (tmp_path / "notes.txt").write_text("ignored")
    with ExitStack() as stack:
        with engine.default_device.lock:
            http = stack.enter_context(in_thread(engine, tmp_path / "data", models=tmp_path))
            early = [http.get(path).status_code for path in ("/healthz", "/readyz", "/v2/models/affine/ready")]
        assert early == [200, 503, 503]
        eventually(lambda: http.get("/readyz").is_success)
        assert run(http, "affine", x=[[1, 2]]).json()["stats"]["cache"] == "memory"
        assert factor_of(http, "a_caller") == 51
        problem(http.post("/v1/graphs?name=affine", json=scaling(2)), 409, "conflict")
        problem(http.delete("/v1/graphs/affine"), 409, "conflict")
        problem(http.delete("/v1/names/affine"), 409, "conflict")


@pytest.fixture(params=["folder", "bucket"])
def any_store(request, tmp_path):
    return FolderStore(tmp_path / "graphs") if request.param == "folder" else BucketStore("memory:///")


def test_a_store_loses_no_concurrent_change(any_store):
    def add(name):
        any_store.update(lambda catalog: catalog.names.update({name: Name("id")}))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add, map(str, range(40))))
    assert len(any_store.read().names) == 40
    assert any_store.read() is any_store.read()


def test_a_graph_outlives_its_file(any_store):
    original = parse_graph(scaling(5))
    file = any_store.put(original)
    loaded = any_store.get(file)
    assert [name for name, _ in any_store.files()] == [file.name]
    any_store.remove(file.name)
    assert not list(any_store.files())
    assert loaded.id == original.id
    assert [constant.array.sum() for constant in loaded.weights.values()] == [1500]


def test_only_old_unlisted_files_are_swept(tmp_path):
    folder = FolderStore(tmp_path)
    listed, old, fresh = (folder.put(parse_graph(scaling(5))) for _ in range(3))
    folder.update(lambda catalog: catalog.graphs.update(id=listed))
    for file in (listed, old):
        os.utime(tmp_path / file.name, (ORPHAN_S, ORPHAN_S))
    folder.sweep()
    assert {name for name, _ in folder.files()} == {listed.name, fresh.name}


def test_a_store_of_another_format_is_left_alone(tmp_path):
    (tmp_path / "catalog.json").write_text('{"format": 2, "graphs": []}')
    with pytest.raises(StoreUnavailable, match="format 2"):
        FolderStore(tmp_path).update(lambda catalog: None)
    assert json.loads((tmp_path / "catalog.json").read_text())["format"] == 2
