"""Two replicas on a local Ray cluster, with their store in a real S3 server."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

import httpx
import numpy as np
import pytest
import ray
import yaml
from ray import serve
from ray.serve.context import _get_global_client
from ray.serve.schema import ServeDeploySchema

from fusewire import Client, Unauthorized
from tests.product.samples import accumulator, doubler
from tests.service.servers import client_for, eventually

MANIFEST = Path(__file__).parents[2] / "deploy" / "ray.yaml"
KEY = "secret"
X = np.float32([[1, 2, 3]])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition):
    def attempt():
        time.sleep(0.2)
        with suppress(httpx.TransportError):
            return condition()

    return eventually(attempt)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The variables that lead to a bucket named `graphs`."""
    weed = shutil.which("weed") or pytest.fail("SeaweedFS's weed is not on PATH")
    folder = tmp_path_factory.mktemp("s3")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = {"dir": folder, "ip": "127.0.0.1", "s3.port.iceberg": 0, "master.telemetry": "false", **ports}
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with subprocess.Popen(command, cwd=folder, env=os.environ | keys) as server:
        try:
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            until(lambda: httpx.get(endpoint).status_code)
            create = ["curl", "-sf", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", ":".join(keys.values())]
            create += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", f"{endpoint}/graphs"]
            until(lambda: subprocess.run(create).returncode == 0)
            yield keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
        finally:
            server.kill()


@pytest.fixture(scope="module")
def cluster(s3):
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata services where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        for name, value in (s3 | {"HOME": home}).items():
            patch.setenv(name, value)
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray would listen beyond loopback"
        ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=200 << 20, _temp_dir=home)
        try:
            yield Cluster()
        finally:
            ray.shutdown()


class Cluster:
    def __init__(self):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        self.scale(2)

    def scale(self, replicas):
        (application,) = yaml.safe_load(MANIFEST.read_text())["applications"]
        application["args"] = {"store": "s3://graphs/test", "api_key": KEY, "workers": 1}
        (deployment,) = application["deployments"]
        deployment["autoscaling_config"] |= {"min_replicas": replicas, "max_replicas": replicas}
        deployment["max_replicas_per_node"] = 4
        _get_global_client().deploy_apps(ServeDeploySchema(applications=[application]))
        until(lambda: serve.status().applications["fusewire"].status == "RUNNING" and len(replica_pids()) == replicas)

    def client(self, **arguments):
        return Client(self.url, KEY, **arguments)

    def pinned(self, replicas):
        """A client for each replica. A header that finds none of the contexts made so far has reached a new one."""
        marks = []

        def find():
            mark = uuid4().hex
            with client_for(self.url, KEY) as http:
                http.headers["X-Fusewire-Context"] = mark
                if all(http.get(f"/v1/contexts/{other}").status_code == 404 for other in marks):
                    http.post("/v1/contexts", json={}).raise_for_status()
                    marks.append(mark)
            return len(marks) == replicas

        until(find)
        return [self.client(headers={"X-Fusewire-Context": mark}, retries=0) for mark in marks]


def test_a_graph_stored_through_one_replica_runs_through_the_other(cluster):
    first, second = cluster.pinned(2)
    first.store(doubler(1), name="shared")
    np.testing.assert_array_equal(second.run("shared", {"x": X})["y"], X * 2 + 1)
    with pytest.raises(Unauthorized):
        Client(cluster.url, "wrong").graphs()


def test_a_moved_name_reaches_the_other_replica_warm(cluster):
    first, second = cluster.pinned(2)
    first.store(doubler(2), name="moving")
    second.run("moving", {"x": X})
    successor = first.store(doubler(3))["id"]
    first.point("moving", successor, warm=[{"x": X.shape}])

    def switched():
        outputs = second.run("moving", {"x": X})
        assert outputs.stats["cache"] == "memory"
        return outputs.graph_id == successor

    until(switched)


def test_a_graph_keeps_to_one_replica(cluster):
    client = cluster.client()
    graph_id = client.store(doubler(40))["id"]
    caches = [client.run(graph_id, {"x": X}).stats["cache"] for _ in range(16)]
    assert caches == ["miss"] + ["memory"] * 15


def test_killing_a_replica_under_load_loses_no_graph_and_no_request(cluster):
    client, stop = cluster.client(retries=8), threading.Event()
    names = [f"load{offset}" for offset in range(6)]
    for offset, name in enumerate(names):
        client.store(doubler(offset), name=name)
        client.run(name, {"x": X})
    done = []

    def load(offset):
        for _ in range(5000):
            np.testing.assert_array_equal(client.run(names[offset], {"x": X})["y"], X * 2 + offset)
            done.append(offset)
            if stop.wait(0.01):
                return

    before = replica_pids()
    with ThreadPoolExecutor(len(names)) as pool:
        loads = [pool.submit(load, offset) for offset in range(len(names))]
        try:
            until(lambda: len(done) > 50)
            os.kill(before[0], signal.SIGKILL)
            until(lambda: len(set(replica_pids()) - {before[0]}) == 2)
        finally:
            stop.set()
        for each in loads:
            each.result()
    for replica in cluster.pinned(2):
        for offset, name in enumerate(names):
            np.testing.assert_array_equal(replica.run(name, {"x": X})["y"], X * 2 + offset)


def test_contexts_keep_their_replicas_when_another_is_added(cluster):
    client = cluster.client()
    with ExitStack() as stack:
        contexts = [stack.enter_context(client.context({"total": X[0] * n})) for n in range(16)]
        cluster.scale(3)
        cluster.pinned(3)
        for n, context in enumerate(contexts):
            context.run(accumulator(), {"x": X[0]}, keep={"more": "total"})
            np.testing.assert_array_equal(context.read("total"), X[0] * (n + 1))


def replica_pids():
    replicas = _get_global_client().get_serve_details()["applications"]["fusewire"]["deployments"]["fusewire"][
        "replicas"
    ]
    return [replica["pid"] for replica in replicas if replica["state"] == "RUNNING"]
