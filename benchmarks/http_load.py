"""Requests a second over HTTP, beside plain FastAPI with ONNX Runtime. It needs `wrk`.

python -m benchmarks.http_load [--only REGEX] [--minilm MODEL.onnx]
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import onnx.parser
import safetensors.numpy

from benchmarks import report
from benchmarks.http_wrk import Call
from tests.service.samples import RAW, SAFETENSORS, graph, node, store
from tests.service.servers import ROOT, Server, eventually

ROWS = {"16 floats, JSON": 16, "150,528 floats, JSON": 150_528, "4 MiB, binary": 1 << 20}
GRAPH = graph(node("Mul", "xx", "s"), node("Add", "sx", "t"), node("Tanh", "t"), x=["n"])
MODEL = """<ir_version: 8, opset_import: ["": 17]>
    g (float[n] x) => (float[n] y) { s = Mul(x, x)  t = Add(s, x)  y = Tanh(t) }"""
TOKENS = ("input_ids", "attention_mask", "token_type_ids")


def mean_pooled(output: str) -> dict:
    call = {"op": "fusewire.Call", "attributes": {"graph": "minilm"}, "inputs": {name: name for name in TOKENS}}
    nodes = call | {"outputs": {output: "states"}}, node("ReduceMean", ["states", [1]], keepdims=0)
    return graph(*nodes, **dict.fromkeys(TOKENS, ("int64", ["batch", "length"])))


@contextmanager
def peer(folder: Path, threads: int) -> Iterator[str]:
    onnx.save(onnx.parser.parse_model(MODEL), folder / "peer.onnx")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.http_peer:app", f"--port={port}", "--log-level=critical"]
    settings = {"PEER_MODEL": str(folder / "peer.onnx"), "PEER_THREADS": str(threads)}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings) as process:
        try:
            eventually(lambda: process.poll() is not None or _listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def json_calls(ours: str, peers: list[str], x: np.ndarray) -> dict[str, Call]:
    inputs = {"inputs": {"x": x.tolist()}}
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}
    return {
        **{url: Call(f"{url}/json", json.dumps(inputs).encode()) for url in peers},
        "/v1": Call(f"{ours}/v1/graphs/g/run", json.dumps(inputs).encode()),
        "/v2": Call(f"{ours}/v2/models/g/infer", json.dumps({"inputs": [tensor]}).encode()),
        "/v1/run": Call(f"{ours}/v1/run", json.dumps({"graph": GRAPH, **inputs}).encode()),
    }


def binary_calls(ours: str, peers: list[str], x: np.ndarray) -> dict[str, Call]:
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    length = {"Inference-Header-Content-Length": str(len(head))}
    return {
        **{url: Call(f"{url}/binary", x.tobytes(), RAW) for url in peers},
        "/v1": Call(f"{ours}/v1/graphs/g/run", safetensors.numpy.save({"x": x}), SAFETENSORS),
        "/v2": Call(f"{ours}/v2/models/g/infer", head + x.tobytes(), RAW | length),
    }


def values_in(reply: httpx.Response, x: np.ndarray) -> np.ndarray:
    if reply.headers["content-type"] != "application/json":
        return np.frombuffer(reply.content[-x.nbytes :], np.float32)
    match reply.json():
        case {"y": values} | {"outputs": {"y": {"data": values}}} | {"outputs": [{"data": values}]}:
            return np.array(values, np.float32)
    raise ValueError(reply.text[:200])


def rows(server: Server, names: list[str], arguments: argparse.Namespace) -> None:
    """The peer's figure is the better of one thread and all."""
    store(server.http, GRAPH, "g")
    routes = ("/v1", "/v2", "/v1/run")
    report.header("Requests a second, 4 connections", "FastAPI", *(x for route in routes for x in (route, "ratio")))
    with ExitStack() as stack:
        peers = [stack.enter_context(peer(server.folder, threads)) for threads in (1, 0)]
        for name in names:
            x = np.random.default_rng(0).standard_normal(ROWS[name], np.float32)
            calls = (json_calls if "JSON" in name else binary_calls)(server.url, peers, x)
            for call in calls.values():
                np.testing.assert_allclose(values_in(call.once(), x), np.tanh(x * x + x), atol=1e-5)
            rounds = [[call.repeat(4, arguments.seconds) for call in calls.values()] for _ in range(arguments.rounds)]
            rates = {key: median(load.per_second for load in loads) for key, loads in zip(calls, zip(*rounds))}
            best = max(rates[url] for url in peers)
            cells = [(f"{rates[key]:,.0f}", f"{rates[key] / best:.2f}") if key in rates else "--" for key in routes]
            report.line(name, f"{best:,.0f}", *(cell for pair in cells for cell in pair))


def minilm(server: Server, arguments: argparse.Namespace) -> None:
    """Sentences of one length, mean-pooled on the server. One client that sends 16 at once shows what a batch gives."""
    stored = server.http.post("/v1/graphs?name=minilm", content=arguments.minilm.read_bytes(), headers=RAW)
    store(server.http, mean_pooled(*stored.raise_for_status().json()["outputs"]), "embed")
    report.header("MiniLM, pooled", "texts/s", "p50 ms", "p99 ms")
    for length in (16, 128):
        for clients, batch in ((1, 1), (1, 16), (32, 1)):
            ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            call = Call(f"{server.url}/v1/graphs/embed/run", safetensors.numpy.save(inputs), SAFETENSORS)
            call.once()
            load = call.repeat(clients, arguments.seconds * arguments.rounds)
            figures = (load.per_second * batch, load.p50_ms, load.p99_ms)
            report.line(f"{length} tokens, {clients} x batch {batch}", *map(report.figure, figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression that picks rows")
    parser.add_argument("--minilm", type=Path, help="Xenova/all-MiniLM-L6-v2's onnx/model.onnx, for 32 clients")
    parser.add_argument("--seconds", type=int, default=2, help="of each turn")
    parser.add_argument("--rounds", type=int, default=3, help="of turns; the median counts")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder, Server(folder) as server:
        if names := [name for name in ROWS if re.search(arguments.only, name)]:
            rows(server, names, arguments)
        if arguments.minilm:
            minilm(server, arguments)


if __name__ == "__main__":
    main()
