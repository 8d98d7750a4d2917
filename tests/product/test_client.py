"""The client against a real server."""

import asyncio
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fusewire
from fusewire import AsyncClient, Client, Graph, Ref
from fusewire.encoding import DTYPES
from tests.product.samples import accumulator, doubler, onnx_model

X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture
def sent():
    return []


@pytest.fixture
def client(url, sent):
    with Client(url, event_hooks={"request": [lambda request: sent.append(request.url.path)]}) as client:
        yield client


def test_every_type_and_layout_comes_back_as_it_went(client):
    arrays = {str(dtype): np.arange(6).reshape(2, 3).astype(dtype).T for dtype in DTYPES.values()}
    arrays |= {
        "scalar": np.float32(-0.0),
        "empty": np.zeros((0, 3), np.int32),
        "not/finite": np.array([np.nan, np.inf], ml_dtypes.bfloat16),
        "wide": np.int64([2**63 - 1]),
        "big-endian": np.array([1, 2], ">i4"),
    }
    graph = Graph()
    graph.output(**{name: graph.input(name, array.dtype, array.shape) for name, array in arrays.items()})
    for _ in ("with the graph, in base64", "by id, in safetensors"):
        outputs = client.run(graph, arrays, device="reference")
        for name, array in arrays.items():
            assert (outputs[name].dtype.name, outputs[name].shape) == (array.dtype.name, array.shape)
            assert outputs[name].tobytes() == array.astype(outputs[name].dtype).tobytes()
            assert outputs[name].flags.writeable


def test_a_graph_is_sent_once_and_again_when_the_server_has_forgotten_it(client, sent):
    graph = doubler(offset=17)
    graph_id = client.run(graph, {"x": X}).graph_id
    client.run(graph, {"x": X})
    assert sent == ["/v1/run", f"/v1/graphs/{graph_id}/run"]

    client.delete(client.store(graph)["id"])
    sent.clear()
    np.testing.assert_array_equal(client.run(graph, {"x": X})["y"], X * 2 + 17)
    assert sent == [f"/v1/graphs/{graph_id}/run", "/v1/run"]


def test_a_call_follows_a_name_that_has_moved(client):
    caller = Graph()
    caller.output(**caller.call("moving", {"x": caller.input("x", "float32", [2, 3])}, ["y"]))
    for offset in (1, 2):
        client.store(doubler(offset), name="moving")
        np.testing.assert_array_equal(client.run(caller, {"x": X})["y"], X * 2 + offset)


def test_the_builder_spells_what_numpy_does(client):
    def formulas(x):
        weights = np.float32([[1], [2], [3]])
        return {
            "arithmetic": abs(-(2 - x) / 4 + 3 * x**2 - 1 / x),
            "array_first": np.float32([1, 2, 3]) - x * np.float32(2),
            "product": x @ weights,
            "logic": ((x > 2) & (x <= 5)) | ~(1 < x),  # noqa: SIM300
        }

    graph = Graph()
    graph.output(**formulas(graph.input("x", np.float32, [None, 3])))
    outputs = client.run(graph, {"x": X})
    for name, expected in formulas(X).items():
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-6, strict=True)


def test_the_builder_refuses_what_cannot_mean_anything():
    graph = Graph()
    x = graph.input("x", "float32", [1])
    with pytest.raises(ValueError, match="another graph"):
        Graph().Relu(x)
    with pytest.raises(ValueError, match="already has an input 'x'"):
        graph.input("x", "int8", [])
    with pytest.raises(TypeError, match="Where"):
        bool(x > 0)
    with pytest.raises(AttributeError, match="capital"):
        graph.relu(x)


def test_lists_take_the_declared_type_and_arrays_keep_theirs(client):
    assert client.run(doubler(), {"x": [[1, 2, 3]]})["y"].dtype == np.float32
    with pytest.raises(fusewire.InvalidTensor, match="float64"):
        client.run(doubler(), {"x": X.astype(np.float64)})
    with pytest.raises(fusewire.InvalidTensor, match="complex"):
        client.run(doubler(), {"x": X * 1j})


def test_errors_are_typed_and_point_at_their_cause(client):
    graph = Graph()
    graph.output(y=graph.Sofmax(graph.input("x", "float32", [3]), name="scores"))
    with pytest.raises(fusewire.UnsupportedOperator, match="Softmax") as caught:
        client.validate(graph)
    assert caught.value.status == 422
    assert caught.value.problems[0].pointer.startswith("/graph/nodes/0")
    for name in ("nothing", "..", "a?b#c"):
        with pytest.raises(fusewire.GraphNotFound):
            client.run(name, {"x": X})


def test_a_file_is_stored_named_planned_and_deleted(client, tmp_path):
    path, progress = tmp_path / "model.onnx", []
    path.write_bytes(onnx_model(columns=200_000))
    stored = client.store(path, name="v1.0", progress=lambda *counts: progress.append(counts))
    assert len(progress) == 3
    assert progress[-1] == (path.stat().st_size,) * 2
    assert client.validate(path)["id"] == client.describe("v1.0")["id"] == stored["id"]
    assert len(client.compile("v1.0", {"x": [2, 3]})["steps"]) == len(client.plan("v1.0", {"x": [2, 3]})["steps"])

    with pytest.raises(fusewire.Conflict):
        client.point("v1.0", stored["id"], if_graph_id="0" * 64)
    assert ["v1.0"] in [each["names"] for each in client.graphs()]
    client.delete("v1.0")
    assert stored["id"] not in [each["id"] for each in client.graphs()]


def test_a_context_keeps_state_until_its_block_ends(client):
    with client.context({"total": np.zeros(3, np.float32)}) as context:
        for row in X:
            assert "more" not in context.run(accumulator(), {"x": row}, keep={"more": "total"})
        context.write("../a b:c", X[0])
        context.run(accumulator(), {"x": Ref("../a b:c")}, keep={"more": "total"})
        context.free("../a b:c")
        context.run(accumulator(), {"x": [1, 1, 1]}, keep={"more": "total"})
        assert context.read("total").tolist() == [7, 10, 13]
    with pytest.raises(fusewire.ContextNotFound):
        context.read("total")


def test_the_async_client_does_the_same(url):
    async def use():
        async with AsyncClient(url) as client, client.context() as context:
            await client.store(onnx_model(), name="async", progress=lambda *_: None)
            results = await asyncio.gather(*(client.run(doubler(), {"x": X + n}) for n in range(4)))
            await context.write("total", X[0])
            await context.run(accumulator(), {"x": X[1]}, keep={"more": "total"})
            return [outputs["y"] for outputs in results], await context.read("total")

    results, total = asyncio.run(use())
    np.testing.assert_array_equal(results, [(X + n) * 2 for n in range(4)])
    assert total.tolist() == [5, 7, 9]


def test_both_clients_have_the_same_methods():
    for blocking, awaited in [(Client, AsyncClient), (fusewire.Context, fusewire.AsyncContext)]:
        assert {name for name in vars(blocking).keys() ^ vars(awaited).keys() if not name.startswith("__")} == set()


def test_it_imports_in_an_application_that_has_modules_named_like_the_servers():
    code = "import sys; sys.modules.update(engine=None, service=None, schemas=None, pyopencl=None); import fusewire"
    subprocess.run([sys.executable, "-c", code], check=True)
