"""The queue: batches, bounds, deadlines and disconnects. Holding the device's lock stands for a long run."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.samples import graph, lookup, node, outputs_of, problem, run, scaling, store
from tests.service.servers import eventually, in_thread


def lane_of(http):
    return http.service.scheduler.lanes[http.service.engine.default_device.id]


@contextmanager
def busy_device(http):
    """Gives a function that sends a request from a thread. One run has left the queue, and waits for the device."""
    blocker = store(http, scaling(1))
    run(http, blocker, x=[1])
    lane = lane_of(http)
    eventually(lambda: not lane.running)
    with ThreadPoolExecutor(16) as threads, http.service.engine.default_device.lock:
        threads.submit(run, http, blocker, x=[1])
        eventually(lambda: lane.running)
        yield threads.submit


def run_together(http, graph_id, requests):
    with busy_device(http) as send:
        replies = [send(run, http, graph_id, **inputs) for inputs in requests]
        eventually(lambda: len(lane_of(http).jobs) == len(requests))
    return [reply.result() for reply in replies]


def test_queued_runs_share_a_batch_and_a_bad_one_fails_alone(http):
    graph_id = store(http, lookup())
    requests = [{"i": [0]}, {"i": [2, 1]}, {"i": [1, 1, 0]}]
    alone = [outputs_of(run(http, graph_id, **inputs))["y"].tolist() for inputs in requests]

    def batched():
        replies = run_together(http, graph_id, requests)
        assert [outputs_of(reply)["y"].tolist() for reply in replies] == alone
        return [reply.json()["stats"]["batch_size"] for reply in replies] == [3, 3, 3]

    eventually(batched)
    *good, bad = run_together(http, graph_id, [*requests, {"i": [3]}])
    assert [outputs_of(reply)["y"].tolist() for reply in good] == alone
    problem(bad, 422, "index_out_of_range")


@pytest.mark.parametrize(
    "coupled", [node("Softmax", ["x"], axis=0), node("DynamicQuantizeLinear", ["x"], ["y", "scale", "zero"])]
)
def test_rows_that_depend_on_each_other_are_never_batched(http, coupled):
    graph_id = store(http, graph(coupled, x=["batch", 2]))
    assert http.get(f"/v1/graphs/{graph_id}").json()["unbatchable_reason"]
    requests = [{"x": [[1, 2]]}, {"x": [[30, -4]]}]
    alone = [outputs_of(run(http, graph_id, **inputs)) for inputs in requests]
    np.testing.assert_equal([outputs_of(reply) for reply in run_together(http, graph_id, requests)], alone)


def test_a_full_queue_says_when_to_retry_and_probes_still_answer(engine, tmp_path):
    with in_thread(engine, tmp_path, queue_requests=2, queue_bytes=10_000) as http:
        graph_id = store(http, scaling(1))
        with busy_device(http) as send:
            too_large = run(http, graph_id, x=[1] * 6000)
            queued = send(run, http, graph_id, x=[1])
            eventually(lambda: lane_of(http).jobs)
            too_many = run(http, graph_id, x=[1])
            assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
        for refused, setting in ((too_large, "FUSEWIRE_QUEUE_BYTES"), (too_many, "FUSEWIRE_QUEUE_REQUESTS")):
            assert setting in problem(refused, 503, "overloaded")["message"]
            assert refused.headers["retry-after"] == "1"
        assert queued.result().status_code == run(http, graph_id, x=[1] * 6000).status_code == 200


def test_a_run_past_its_deadline_leaves_the_queue(http):
    late = {"graph": scaling(1), "inputs": {"x": [1]}, "options": {"timeout_s": 0.05}}
    with busy_device(http):
        problem(http.post("/v1/run", json=late), 504, "deadline_exceeded")
        eventually(lambda: not lane_of(http).jobs)


def test_a_run_that_times_out_on_the_device_changes_no_context(http, engine):
    context = http.post("/v1/contexts").json()["id"]
    request = {"graph": scaling(1), "inputs": {"x": [1]}, "context": context, "keep": {"y": "y"}}
    assert http.post("/v1/run", json=request).json()["context_version"] == 1
    with engine.default_device.lock:
        problem(http.post("/v1/run", json=request | {"options": {"timeout_s": 0.2}}), 504, "deadline_exceeded")
    assert http.post("/v1/run", json=request).json()["context_version"] == 2


def test_a_run_is_dropped_when_its_client_goes(http):
    body = json.dumps({"graph": scaling(1), "inputs": {"x": [1]}}).encode()
    with busy_device(http):
        with socket.create_connection((http.base_url.host, http.base_url.port)) as client:
            client.sendall(
                b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            eventually(lambda: lane_of(http).jobs)
        eventually(lambda: not lane_of(http).jobs)
    eventually(lambda: (http.service.capacity.requests, http.service.capacity.bytes) == (0, 0))


def test_metrics_count_runs_and_no_label_comes_from_a_caller(engine, tmp_path):
    with in_thread(engine, tmp_path) as http:
        store(http, scaling(61), "secret")
        for _ in range(3):
            run(http, "secret", x=[1])
        http.get("/v1/graphs/secret")
        http.get("/secret")
        text = http.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert "secret" not in text
    assert values["fusewire_request_seconds_count", "/v1/graphs/{reference}/run", "200"] == 3
    assert values["fusewire_request_seconds_count", "/v1/graphs/{reference}", "200"] == 1
    assert values["fusewire_stage_seconds_count", "run"] == 3
    assert values["fusewire_cache_results_total", "memory"] == 2
    assert values["fusewire_device_memory_bytes", engine.default_device.id] > 0
    assert values[("fusewire_queue_requests",)] == 0
