"""Inference, with JSON tensors and Triton's binary ones."""

import asyncio
from functools import partial
from math import prod
from time import perf_counter
from typing import Any

import orjson
from fastapi import APIRouter

from engine.api import DEFAULTS, Result
from engine.dtypes import Array
from engine.errors import FusewireError, InvalidRequest, InvalidTensor, quoted
from engine.graph.tensors import decode_tensor
from schemas.open_inference import InferInput, InferReply, InferRequest, Parameters
from service.codecs.binary import RAW, raw_bytes, view_bytes
from service.codecs.json_out import values_json
from service.codecs.short_lists import short_array
from service.errors import MalformedBody
from service.exchange import Current, Exchange
from service.openapi import parameter
from service.reading import ON_THE_LOOP, checked, parsed
from service.replies import JSON, Reply
from service.routes.encoding import add_run_headers, as_text
from service.routes.run import RUN_ERRORS
from service.scheduler import Run
from service.v2.protocol import DATATYPES, DTYPES, VERSION, Model, described, loaded_model, model_route

HEADER_LENGTH = b"inference-header-content-length"
UNSUPPORTED = ("shared_memory", "sequence", "classification")
NO_BYTES = memoryview(b"")

router = APIRouter(tags=["Open Inference Protocol"])


@model_route(
    router,
    "POST",
    "/infer",
    described(
        "Run a model",
        body=InferRequest,
        example={"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 0, -1]}]},
        also_takes=[RAW],
        replies={200: InferReply},
        also_gives=[RAW],
        errors=RUN_ERRORS,
        parameters=[
            parameter("Inference-Header-Content-Length", {"type": "integer"}, "Where binary tensors start.", "header")
        ],
    ),
)
async def infer(exchange: Current, model: Model) -> Reply:
    """The body is JSON, whatever its Content-Type, and binary tensors may follow it."""
    started = perf_counter()
    text, binary = await _split(exchange) if HEADER_LENGTH in exchange.headers else (await exchange.body(), NO_BYTES)
    served = await loaded_model(exchange, model)
    try:
        request = checked(InferRequest, await parsed(exchange, text))
        small = len(text) <= ON_THE_LOOP
        inputs = _inputs(request, binary) if small else await asyncio.to_thread(_inputs, request, binary)
        as_bytes = _wanted_as_bytes(request, list(served.graph.outputs))
        run = Run(served, inputs, DEFAULTS, list(as_bytes) if request.outputs else None, _timeout_s(request))
        result = await exchange.service.scheduler.run(run, exchange.disconnected)
        reply = await _reply(exchange, model, request, result, as_bytes)
    except FusewireError:
        served.usage.count_failure(perf_counter() - started)
        raise
    served.usage.count_success(perf_counter() - started, run.queue_ms, result.stats)
    return add_run_headers(reply, served.graph.id, result, run.queue_ms)


async def _split(exchange: Exchange) -> tuple[bytes, memoryview]:
    declared = exchange.headers[HEADER_LENGTH]
    if not declared.isdigit() or len(declared) > 18:
        raise MalformedBody("Inference-Header-Content-Length is not a count of bytes")
    length = int(declared)
    body = await exchange.aligned_body(lambda _: length)
    if length > len(body):
        raise MalformedBody(f"Inference-Header-Content-Length is {length:,}, and the body has {len(body):,} bytes")
    return bytes(body[:length]), body[length:]


def _inputs(request: InferRequest, binary: memoryview) -> dict[str, Array]:
    inputs = {}
    done = 0
    for tensor in request.inputs:
        if tensor.name in inputs:
            raise InvalidTensor(f"input {quoted(tensor.name)} is given twice")
        size = _supported(tensor.parameters).get("binary_data_size") if tensor.parameters else None
        if size is None:
            inputs[tensor.name] = _from_json(tensor)
        elif type(size) is not int or size < 0 or tensor.data is not None:
            raise InvalidTensor(f"input {quoted(tensor.name)}: 'binary_data_size' is a count, and replaces 'data'")
        else:
            inputs[tensor.name] = view_bytes(
                binary[done : done + size], DTYPES[tensor.datatype], tensor.shape, tensor.name
            )
            done += size
    if done != len(binary):
        raise MalformedBody(f"the binary inputs take {done:,} bytes, and {len(binary):,} follow the JSON")
    return inputs


def _from_json(tensor: InferInput) -> Array:
    dtype = DTYPES[tensor.datatype]
    array = short_array(tensor.data, dtype)
    if array is not None and array.ndim == 1 and array.size == prod(tensor.shape):
        return array.reshape(tensor.shape)
    fields = {"dtype": dtype.name, "shape": tensor.shape, "data": [] if tensor.data is None else tensor.data}
    try:
        try:
            return decode_tensor(fields)
        except InvalidTensor:
            if not (dtype.is_float and isinstance(tensor.data, list)):
                raise
            return decode_tensor(fields | {"data": _null_as_nan(tensor.data)})
    except InvalidTensor as error:
        raise InvalidTensor(f"input {quoted(tensor.name)}: {error}") from None


def _null_as_nan(data: list[Any]) -> list[Any]:
    return [_null_as_nan(x) if isinstance(x, list) else "NaN" if x is None else x for x in data]


def _supported(parameters: Parameters | None) -> Parameters:
    """Clients write 0, false or "" for a feature that is off."""
    for name, value in parameters.items() if parameters else ():
        if value and name.startswith(UNSUPPORTED):
            raise InvalidRequest(f"the parameter {quoted(name)} is not supported")
    return parameters or {}


def _wanted_as_bytes(request: InferRequest, outputs: list[str]) -> dict[str, bool]:
    """Each output to send, in order, and whether in binary."""
    usual = _supported(request.parameters).get("binary_data_output", False)
    if not request.outputs:
        return dict.fromkeys(outputs, bool(usual))
    return {wanted.name: bool(_supported(wanted.parameters).get("binary_data", usual)) for wanted in request.outputs}


def _timeout_s(request: InferRequest) -> float | None:
    microseconds = request.parameters and request.parameters.get("timeout")
    if not microseconds:
        return None
    if type(microseconds) is not int or not 0 < microseconds < 2**64:
        raise InvalidRequest(f"'timeout' is a count of microseconds, got {quoted(microseconds)}")
    return microseconds / 1e6


async def _reply(
    exchange: Exchange, model: str, request: InferRequest, result: Result, as_bytes: dict[str, bool]
) -> Reply:
    in_json = [array.ravel() for name, array in result.outputs.items() if not as_bytes[name]]
    text = await as_text(exchange, in_json, partial(_reply_json, model, request.id, result.outputs, as_bytes))
    if len(in_json) == len(as_bytes):
        return Reply([text], JSON)
    reply = Reply([text, *[raw_bytes(result.outputs[name]) for name, binary in as_bytes.items() if binary]], RAW)
    reply.raw_headers.append((HEADER_LENGTH, b"%d" % len(text)))
    return reply


def _reply_json(model: str, id: str | None, arrays: dict[str, Array], as_bytes: dict[str, bool]) -> bytes:
    outputs = []
    for name, binary in as_bytes.items():
        array = arrays[name]
        if array.dtype not in DATATYPES:
            raise InvalidTensor(f"output {quoted(name)} is {array.dtype}, which the protocol lacks; use /v1")
        output: dict[str, Any] = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
        if binary:
            output["parameters"] = {"binary_data_size": array.nbytes}
        else:
            output["data"] = orjson.Fragment(values_json(array.ravel()))
        outputs.append(output)
    document = {"model_name": model, "model_version": VERSION, "outputs": outputs}
    return orjson.dumps(document if id is None else document | {"id": id})
