"""Triton's and KServe's own clients. test_stock_clients.py runs this in their environment, against a live server."""

import asyncio
import json
import os

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

URL = os.environ["SERVER_URL"]
ADDRESS = URL.removeprefix("http://")
TYPES = ["bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float16", "float32", "float64"]
SHAPES = {"matrix": [2, 3], "scalar": [], "empty": [0, 2]}


def samples(shape):
    def edges(name):
        if "int" in name:
            return [np.iinfo(name).max, np.iinfo(name).min, 1]
        return [True, False] if name == "bool" else [0.1, np.nan, np.inf, -np.inf, -0.0]

    return {name: np.resize(np.array(edges(name), name), shape) for name in TYPES}


def load_echo(client, name, types, shape):
    """A model that gives each input back as `<name>_out`."""
    document = {
        "inputs": {each: {"dtype": each, "shape": shape} for each in types},
        "nodes": [{"op": "Identity", "inputs": [each], "outputs": [f"{each}_out"]} for each in types],
        "outputs": [f"{each}_out" for each in types],
    }
    client.load_model(name, config="{}", files={"file:1/model.json": json.dumps(document).encode()})


@pytest.fixture(scope="module")
def client():
    with triton.InferenceServerClient(ADDRESS, network_timeout=180) as connected:
        for name, shape in SHAPES.items():
            load_echo(connected, name, TYPES, shape)
        yield connected


def triton_inputs(arrays, binary):
    """tritonclient sends float16 only in binary."""
    inputs = [triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)) for name, x in arrays.items()]
    for number, (tensor, x) in enumerate(zip(inputs, arrays.values())):
        tensor.set_data_from_numpy(x, binary_data=binary(number) or x.dtype == np.float16)
    return inputs


def assert_echoed(arrays, output):
    for name, x in arrays.items():
        np.testing.assert_array_equal(output(f"{name}_out"), x, err_msg=name, strict=x.size > 0)


MIXES = {"binary": lambda _: True, "json": lambda _: False, "mixed": lambda number: number % 2 == 0}


@pytest.mark.parametrize("model", SHAPES)
@pytest.mark.parametrize("mix", MIXES)
def test_triton(client, model, mix):
    arrays, binary = samples(SHAPES[model]), MIXES[mix]
    wanted = [triton.InferRequestedOutput(f"{name}_out", binary(number + 1)) for number, name in enumerate(arrays)]
    result = client.infer(model, triton_inputs(arrays, binary), outputs=wanted, request_id="one")
    assert_echoed(arrays, result.as_numpy)
    assert result.get_response()["id"] == "one"

    async def asynchronously():
        async with triton_aio.InferenceServerClient(ADDRESS, conn_timeout=180) as connected:
            assert await connected.is_model_ready(model)
            assert (await connected.get_model_metadata(model))["name"] == model
            return await connected.infer(model, triton_inputs(arrays, binary), model_version="1")

    assert_echoed(arrays, asyncio.run(asynchronously()).as_numpy)


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_triton_compressed(client, compression):
    arrays = samples([2, 3])
    both = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = client.infer("matrix", triton_inputs(arrays, MIXES["mixed"]), timeout=100_000_000, **both)
    assert_echoed(arrays, result.as_numpy)


def test_triton_bfloat16(client):
    load_echo(client, "brain", ["bfloat16"], [2])
    x = np.array([1.5, -np.inf], triton_to_np_dtype("BF16"))
    tensor = triton.InferInput("bfloat16", [2], "BF16").set_data_from_numpy(x)
    assert client.infer("brain", [tensor]).as_numpy("bfloat16_out").tolist() == [1.5, -np.inf]


def test_triton_metadata_and_repository(client):
    load_echo(client, "managed", ["int8"], ["n", 2])
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("managed", "1")
    assert not client.is_model_ready("managed", "2") and not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("managed")["inputs"] == [{"name": "int8", "datatype": "INT8", "shape": [-1, 2]}]
    assert client.get_model_config("managed")["output"] == [
        {"name": "int8_out", "data_type": "TYPE_INT8", "dims": [-1, 2]}
    ]
    inputs = triton_inputs({"int8": np.ones((1, 2), np.int8)}, MIXES["binary"])
    client.async_infer("managed", inputs).get_result()
    [counts] = client.get_inference_statistics("managed")["model_stats"]
    assert counts["inference_count"] == counts["inference_stats"]["success"]["count"] == 1
    assert counts in client.get_inference_statistics()["model_stats"]

    client.unload_model("managed")
    assert not client.is_model_ready("managed")
    assert {entry["name"]: entry["state"] for entry in client.get_model_repository_index()}["managed"] == "UNAVAILABLE"
    with pytest.raises(InferenceServerException, match="unloaded"):
        client.infer("managed", inputs)
    client.load_model("managed")
    assert client.infer("managed", inputs).as_numpy("int8_out").tolist() == [[1, 1]]


def test_triton_features_that_are_refused(client):
    inputs = triton_inputs(samples([2, 3]), MIXES["binary"])
    with pytest.raises(InferenceServerException, match="sequence_id"):
        client.infer("matrix", inputs, sequence_id=7)
    with pytest.raises(InferenceServerException, match="classification"):
        client.infer("matrix", inputs, outputs=[triton.InferRequestedOutput("int8_out", class_count=2)])
    with pytest.raises(InferenceServerException, match="missing"):
        client.infer("matrix", inputs[1:])
    inputs[0].set_shared_memory("region", 6)
    with pytest.raises(InferenceServerException, match="shared_memory"):
        client.infer("matrix", inputs)


def with_kserve(use):
    async def connected():
        rest = InferenceRESTClient(RESTConfig(protocol="v2", timeout=180))
        try:
            return await use(rest)
        finally:
            await rest.close()

    return asyncio.run(connected())


@pytest.mark.parametrize("model", SHAPES)
@pytest.mark.parametrize("mix", MIXES)
def test_kserve(client, model, mix):
    """In JSON, kserve writes every non-finite value as null."""
    arrays, binary = samples(SHAPES[model]), MIXES[mix]
    inputs, wanted = [], []
    for number, (name, x) in enumerate(arrays.items()):
        in_binary = binary(number) or name == "float16"
        inputs.append(InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)))
        inputs[-1].set_data_from_numpy(x, binary_data=in_binary)
        wanted.append(RequestedOutput(f"{name}_out", {"binary_data": binary(number + 1) or name == "float16"}))
        if x.dtype.kind == "f" and not in_binary:
            arrays[name] = np.where(np.isfinite(x), x, np.nan)
    reply = with_kserve(lambda rest: rest.infer(URL, InferRequest(model, inputs, request_outputs=wanted), model))
    assert reply.model_name == model
    assert_echoed(arrays, lambda name: reply.get_output_by_name(name).as_numpy())


def test_kserve_health_and_errors(client):
    assert with_kserve(lambda rest: rest.is_server_live(URL))
    assert with_kserve(lambda rest: rest.is_server_ready(URL))
    assert with_kserve(lambda rest: rest.is_model_ready(URL, "matrix"))
    request = InferRequest("matrix", [InferInput("int8", [1], "INT8", [300])])
    with pytest.raises(Exception, match="300 is not a value of int8"):
        with_kserve(lambda rest: rest.infer(URL, request, "matrix"))
