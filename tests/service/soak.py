"""A soak on loopback: mixed graphs, new shapes, damaged requests and disconnects, with small caches.

Every answer is checked, and memory is reported.

    python -m tests.service.soak [--seconds 600] [--rate 100]
"""

import argparse
import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.numpy

from tests.service.samples import RAW, SAFETENSORS, graph, lookup, node, onnx_affine, outputs_of, problem, run, store
from tests.service.servers import Server

SMALL_CACHES = {"cache_graph_bytes": "256KB", "cache_memory_bytes": "8MB", "cache_disk_bytes": "1MB"}
CLIENTS = 4
WIDTH = 24
WEIGHTS = np.random.default_rng(0).standard_normal((WIDTH, 40)).astype(np.float32)
UNARY = {"Tanh": np.tanh, "Abs": np.abs, "Neg": np.negative, "Relu": lambda x: np.maximum(x, 0), "Cos": np.cos}
SPLINTERS = [b"", b"0", b"-1", b"1e99", b"9" * 19, b"null", b"[]", b"{}", b'"', b"\xff", b"\x00", b"true", b'"x"']


class Client:
    """Each public method is one kind of visit."""

    def __init__(self, server, seed):
        self.http = server.http
        self.rng = np.random.default_rng(seed)
        self.name = f"model-{seed}"

    def _rows(self):
        return self.rng.standard_normal((int(self.rng.integers(1, 200)), WIDTH), np.float32)

    def _check(self, actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)

    def _one_shot(self, variety):
        choice = np.random.default_rng(self.rng.integers(variety))
        op, offset = str(choice.choice(list(UNARY))), float(choice.integers(1000)) / 8
        nodes = node("Add", ["x", offset], "s"), node(op, "s", "t"), node("ReduceSum", ["t", [1]])
        x = self._rows()
        body = json.dumps({"graph": graph(*nodes, x=["n", WIDTH]), "inputs": {"x": x.tolist()}}).encode()
        return body, UNARY[op]((x + np.float32(offset)).astype(np.float64)).sum(1, keepdims=True)

    def known_graph(self):
        body, expected = self._one_shot(4)
        self._check(outputs_of(self.http.post("/v1/run", content=body))["y"], expected)

    def new_graph(self):
        body, expected = self._one_shot(1 << 30)
        self._check(outputs_of(self.http.post("/v1/run", content=body))["y"], expected)

    def binary(self):
        x = self._rows()
        reply = self.http.post("/v1/graphs/affine/run", content=safetensors.numpy.save({"x": x}), headers=SAFETENSORS)
        self._check(safetensors.numpy.load(reply.raise_for_status().content)["y"], x @ WEIGHTS)

    def open_inference(self):
        x = self._rows()
        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
        reply = self.http.post("/v2/models/affine/infer", json={"inputs": [tensor]}).raise_for_status()
        self._check(reply.json()["outputs"][0]["data"], (x @ WEIGHTS).ravel())

    def upload_run_delete(self):
        weights, x = self.rng.standard_normal(WEIGHTS.shape, np.float32), self._rows()
        self.http.post(f"/v1/graphs?name={self.name}", content=onnx_affine(weights)).raise_for_status()
        self._check(outputs_of(run(self.http, self.name, x=x.tolist()))["y"], x @ weights)
        self.http.delete(f"/v1/graphs/{self.name}").raise_for_status()

    def context(self):
        x, context = self._rows(), self.http.post("/v1/contexts").json()["id"]
        request = {"inputs": {"x": x.tolist()}, "context": context, "keep": {"y": "kept"}}
        self.http.post("/v1/graphs/affine/run", json=request).raise_for_status()
        self._check(self.http.get(f"/v1/contexts/{context}/tensors/kept").json()["data"], x @ WEIGHTS)
        self.http.delete(f"/v1/contexts/{context}").raise_for_status()

    def bad_index(self):
        problem(run(self.http, "lookup", i=[0, int(self.rng.integers(3, 2**62))]), 422, "index_out_of_range")

    def damaged(self):
        """A good request with a few bytes replaced may have any answer but a fault of the server's."""
        tensor = {"name": "i", "datatype": "INT64", "shape": [1], "data": [2]}
        choices = [
            ("/v1/validate", json.dumps({"graph": lookup()}).encode(), {}),
            ("/v1/validate", onnx_affine(np.eye(2)), RAW),
            ("/v1/graphs/lookup/run", b'{"inputs": {"i": {"dtype": "int64", "shape": [1], "data": [2]}}}', {}),
            ("/v1/graphs/lookup/run", safetensors.numpy.save({"i": np.array([1])}), SAFETENSORS),
            ("/v2/models/lookup/infer", json.dumps({"inputs": [tensor]}).encode(), {}),
        ]
        path, body, headers = choices[self.rng.integers(len(choices))]
        for _ in range(self.rng.integers(1, 3)):
            at, splinter = self.rng.integers(len(body)), SPLINTERS[self.rng.integers(len(SPLINTERS))]
            body = body[:at] + splinter + body[at + self.rng.choice([len(splinter), 0, 1, 3]) :]
        reply = self.http.post(path, content=body, headers=headers)
        assert reply.status_code < 500, (body, reply.text)

    def disconnect(self):
        body, _ = self._one_shot(8)
        head = b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
        with socket.create_connection((self.http.base_url.host, self.http.base_url.port)) as client:
            client.sendall(head + body[: self.rng.choice([len(body), len(body) // 2])])


MIX = {
    Client.known_graph: 25,
    Client.binary: 25,
    Client.open_inference: 15,
    Client.damaged: 20,
    Client.context: 4,
    Client.bad_index: 4,
    Client.disconnect: 5,
    Client.upload_run_delete: 1,
    Client.new_graph: 1,
}


@contextmanager
def visited(server, seconds, rate):
    """Runs the clients during a `with` block, and waits for them. Gives the count of visits by kind."""
    server.http.post("/v1/graphs?name=affine", content=onnx_affine(WEIGHTS)).raise_for_status()
    store(server.http, lookup(), "lookup")
    counts = Counter()
    end = time.monotonic() + seconds

    def visit(seed):
        client = Client(server, seed)
        first = list(MIX)
        while first or time.monotonic() < end:
            due = time.monotonic() + CLIENTS / rate
            kind = first.pop() if first else client.rng.choice(list(MIX), p=np.divide(list(MIX.values()), 100))
            kind(client)
            counts.update([kind.__name__])
            time.sleep(max(0, due - time.monotonic()))

    with ThreadPoolExecutor(CLIENTS) as threads:
        results = threads.map(visit, range(CLIENTS))
        yield counts
        list(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=100, help="visits a second, at most")
    arguments = parser.parse_args()
    sizes = []
    with TemporaryDirectory() as folder, Server(folder, **SMALL_CACHES) as server:
        with visited(server, arguments.seconds, arguments.rate) as counts:
            for _ in range(20):
                time.sleep(arguments.seconds / 20)
                sizes.append(server.memory() / 1e6)
                workers = sum(server.memory(pid=pid) for pid in server.worker_pids) / 1e6
                print(f"{counts.total():>8,} visits, server {sizes[-1]:.0f} MB, workers {workers:.0f} MB", flush=True)
        assert '"level": "error"' not in server.log, server.log
    growth = median(sizes[15:]) / median(sizes[10:15]) - 1
    print(f"No wrong answer in {dict(counts)}. Memory grew {growth:.1%} from the third quarter to the fourth.")
    assert growth < 0.03, "memory is not level"


if __name__ == "__main__":
    main()
