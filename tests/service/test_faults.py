"""Crashes, signals and bad disks, against real servers."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import numpy as np
import pytest

from tests.service import soak
from tests.service.samples import graph, node, onnx_affine, outputs_of, problem, run, scaling, store
from tests.service.servers import Server, eventually, in_thread

WITH_FAULTS = """
import resource, signal
from engine.runtime.opencl import OpenCLDevice
from service.cli import app

opened, open_device = [], OpenCLDevice.open
OpenCLDevice.open = lambda device: (opened.append(device), open_device(device))[1]
signal.signal(signal.SIGUSR1, lambda *_: setattr(opened[0], "lost", True))
signal.signal(signal.SIGUSR2, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
app()
"""


def stats_of(reply, expected):
    assert outputs_of(reply)["y"] == expected
    return reply.json()["stats"]


def test_acknowledged_graphs_survive_kill_9_and_bad_cache_entries_are_misses(tmp_path):
    acknowledged = []

    def upload(http):
        with pytest.raises(httpx.TransportError):
            for factor in count(1):
                store(http, scaling(factor), f"times-{factor}")
                acknowledged.append(factor)

    with Server(tmp_path, workers=0) as first, ThreadPoolExecutor() as threads:
        uploading = threads.submit(upload, first.http)
        eventually(lambda: len(acknowledged) > 8)
        stats_of(run(first.http, "times-1", x=[1]), 1)
        first.kill()
        uploading.result()

    with Server(tmp_path, workers=0) as second:
        assert stats_of(run(second.http, "times-1", x=[1]), 1).items() >= {"cache": "disk", "builds": 0}.items()
        for factor in acknowledged[1:]:
            stats_of(run(second.http, f"times-{factor}", x=[1]), factor)
        for number, damage in enumerate((lambda data: data[: len(data) // 2], lambda data: data[::-1])):
            second.http.delete(f"/v1/graphs/times-{number + 1}")
            for path in filter(os.path.isfile, (tmp_path / "data/cache").rglob("*")):
                path.write_bytes(damage(path.read_bytes()))
            assert (
                stats_of(run(second.http, store(second.http, scaling(-number - 1)), x=[1]), -number - 1)["cache"]
                == "miss"
            )


def test_a_damaged_graph_file_is_reported_and_mended_by_sending_it_again(engine, tmp_path):
    with in_thread(engine, tmp_path) as http:
        store(http, scaling(71), "damaged")
    [file] = (tmp_path / "graphs").glob("*.graph")
    file.write_bytes(file.read_bytes()[:-200])
    with in_thread(engine, tmp_path) as http:
        assert "damaged" in problem(run(http, "damaged", x=[1]), 404, "graph_not_found")["message"]
        store(http, scaling(71))
        stats_of(run(http, "damaged", x=[1]), 71)


def test_bad_disks_then_a_lost_device(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/cache").write_text("a file, so that no cache can be written")
    with Server(tmp_path, program=("-c", WITH_FAULTS)) as server:
        http = server.http
        stats_of(run(http, store(http, scaling(2), "double"), x=[1]), 2)

        server.process.send_signal(signal.SIGUSR2)
        problem(http.post("/v1/graphs", content=onnx_affine(np.eye(600))), 507, "storage_full")
        assert len(list((tmp_path / "data/graphs").glob("*.graph"))) == 1
        stats_of(run(http, "double", x=[1]), 2)

        server.process.send_signal(signal.SIGUSR1)
        eventually(lambda: http.get("/healthz").is_error)
        problem(http.get("/healthz"), 503, "device_lost")
        assert http.get("/v2/health/live").json() == {"live": False}


def test_a_killed_or_hung_worker_costs_one_request(tmp_path):
    def compile_new(op):
        return server.http.post("/v1/run", json={"graph": graph(node(op, ["x"]), x=[1]), "inputs": {"x": [-2]}})

    with Server(tmp_path, compile_s=4) as server, ThreadPoolExecutor() as threads:
        stats_of(compile_new("Neg"), 2)
        [worker] = server.worker_pids
        os.kill(worker, signal.SIGSTOP)
        hung = threads.submit(compile_new, "Abs")
        stats_of(compile_new("Neg"), 2)
        assert "FUSEWIRE_COMPILE_S" in problem(hung.result(), 413, "limit_exceeded")["message"]
        [worker] = server.worker_pids
        os.kill(worker, signal.SIGKILL)
        assert compile_new("Abs").status_code in (200, 503)
        stats_of(compile_new("Abs"), 2)


def test_two_processes_share_a_data_folder_and_sigterm_drains_one(server):
    with Server(server.folder, workers=0) as other, ThreadPoolExecutor(4) as threads:
        pair = server.http, other.http
        list(threads.map(lambda n: store(pair[n % 2], scaling(n // 4), f"shared-{n}"), range(16)))
        for n in range(16):
            stats_of(run(pair[1 - n % 2], f"shared-{n}", x=[1]), n // 4)

        body = json.dumps({"inputs": {"x": [1]}}).encode()
        head = b"POST /v1/graphs/shared-15/run HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
        with socket.create_connection((other.http.base_url.host, other.http.base_url.port)) as client:
            client.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body))
            assert b"100 Continue" in client.recv(4096)
            other.process.terminate()
            eventually(lambda: "Waiting for connections" in other.log)
            client.sendall(body)
            assert b'"data":[3.0]' in client.makefile("rb").read()
        assert other.process.wait() == 0


def test_deleting_a_graph_breaks_no_run_in_flight(server):
    weights = np.random.default_rng(0).integers(-3, 3, (64, 64))
    model, x = onnx_affine(weights), np.ones((50, 64))

    def run_once(_):
        reply = run(server.http, "churn", x=x.tolist())
        if reply.status_code != 404:
            np.testing.assert_array_equal(outputs_of(reply)["y"], x @ weights)

    with ThreadPoolExecutor(4) as threads:
        for _ in range(4):
            server.http.post("/v1/graphs?name=churn", content=model).raise_for_status()
            runs = threads.map(run_once, range(12))
            next(runs)
            server.http.delete("/v1/graphs/churn").raise_for_status()
            list(runs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_graph_files_as_people_save_them(server, encoding):
    document = graph(node("Neg", ["вход"], ["出力"]), outputs=["出力"], вход=[1])
    expected = store(server.http, document)

    def post(path, content):
        text = json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return server.http.post(path, content=text.encode(encoding), headers=form)

    reply = post("/v1/run", {"graph": document, "inputs": {"вход": [2]}})
    assert outputs_of(reply) == {"出力": [-2]}
    assert reply.json()["graph_id"] == post("/v1/graphs", document).json()["id"] == expected


def test_a_duplicate_key_is_refused_wherever_it_is(server):
    text = json.dumps({"graph": scaling(2), "inputs": {"x": [1]}})
    for twice in ('"op": "Mul"', '"x": [1]', '"outputs": ["y"]'):
        reply = server.http.post("/v1/run", content=text.replace(twice, f"{twice}, {twice}"))
        assert "twice" in problem(reply, 400, "malformed_body")["message"]


def test_logs_are_json_with_request_ids(server):
    server.http.get('/v1/graphs/%0A%22forged"', headers={"X-Request-Id": "from-the-client"})
    made_up = server.http.get("/v1/devices", headers={"X-Request-Id": "not an id"}).headers["x-request-id"]
    eventually(lambda: made_up in server.log)
    lines = {line.get("request_id"): line for line in map(json.loads, server.log.splitlines())}
    assert lines["from-the-client"].items() >= {"path": '/v1/graphs/\n"forged"', "status": 404}.items()
    assert lines[made_up]["status"] == 200


def test_a_short_soak(server):
    with soak.visited(server, seconds=2, rate=400) as counts:
        pass
    assert len(counts) == len(soak.MIX)


def test_a_bad_model_stops_the_start_with_one_line(tmp_path):
    (tmp_path / "bad.json").write_text('{"nodes": []}')
    server = Server(tmp_path, models=tmp_path, workers=0, device="reference")
    assert server.process.wait() == 1
    assert server.log.endswith(f"error: {tmp_path}/bad.json: the field 'outputs' is missing\n")
    assert "Traceback" not in server.log
