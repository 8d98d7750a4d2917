"""The two run routes. The gate calls them directly, so they take nothing from FastAPI but their arguments."""

import asyncio
from functools import partial
from typing import Any

from fastapi import APIRouter

from engine.api import Ref
from engine.dtypes import Array
from engine.errors import InvalidRequest, InvalidTensor, Problem
from schemas.run import RunReply, RunRequest, StoredRunRequest
from service.codecs.binary import RAW, SAFETENSORS, read_safetensors, safetensors_start, view_bytes
from service.codecs.json_in import parse_around_graph
from service.errors import Relocated
from service.exchange import Current, Exchange
from service.openapi import GRAPH_ERRORS, described
from service.reading import ON_THE_LOOP, checked, parsed, run_options
from service.replies import JSON, Reply
from service.routes import examples
from service.routes.encoding import accepted, add_run_headers, check_reply, decode_inputs, run_reply
from service.routes.run_query import PARAMETERS, fields_of, parse_shape
from service.scheduler import Run
from service.served import Served

RUN_ERRORS = (
    *GRAPH_ERRORS,
    *("context_not_found", "tensor_not_found", "conflict"),
    *("invalid_tensor", "index_out_of_range", "device_lost", "deadline_exceeded"),
)

NODES_IN_REQUEST = Relocated("/nodes/", "/graph/nodes/")

router = APIRouter(tags=["Runs"])


@router.post(
    "/v1/run",
    **described(
        "Run a graph",
        body=RunRequest,
        example={"graph": examples.GRAPH, "inputs": examples.INPUTS},
        replies={200: RunReply},
        also_gives=[SAFETENSORS, RAW],
        errors=RUN_ERRORS,
    ),
)
async def run(exchange: Current) -> Reply:
    """The id in the reply stays usable while the graph is cached."""
    body = await exchange.body()
    request = checked(RunRequest, await parsed(exchange, body, parse_around_graph))
    served = await recalled(exchange, request.graph)
    with NODES_IN_REQUEST:
        return await _answer(exchange, served, request, await _inputs(served, request, len(body)), JSON)


@router.post(
    "/v1/graphs/{reference}/run",
    **described(
        "Run a stored graph",
        body=StoredRunRequest,
        example={"inputs": examples.INPUTS},
        also_takes=[SAFETENSORS, RAW],
        replies={200: RunReply},
        also_gives=[SAFETENSORS, RAW],
        errors=RUN_ERRORS,
        parameters=PARAMETERS,
    ),
)
async def run_stored(exchange: Current, reference: examples.Reference) -> Reply:
    """The body is JSON, safetensors, or the raw bytes of the only input. The reply follows `Accept`."""
    content_type = exchange.content_type
    if content_type in (SAFETENSORS, RAW):
        return await _run_binary(exchange, reference, content_type)
    if exchange.query and fields_of(exchange.query):
        raise InvalidRequest(f"a JSON body holds its own options; the query goes with {SAFETENSORS} or {RAW}")
    body = await exchange.body()
    request = checked(StoredRunRequest, await parsed(exchange, body or b"{}"))
    served = await exchange.service.graphs.find(reference)
    return await _answer(exchange, served, request, await _inputs(served, request, len(body)), JSON)


async def recalled(exchange: Exchange, text: Any) -> Served:
    """The graph in a request that `parse_around_graph` read."""
    with Relocated("", "/graph"):
        return await exchange.service.graphs.recall(text or b"null")


async def _inputs(served: Served, request: StoredRunRequest, body_size: int) -> dict[str, Array | Ref]:
    in_context = request.context is not None
    if body_size <= ON_THE_LOOP:
        return decode_inputs(served.graph, request.inputs, in_context=in_context)
    return await asyncio.to_thread(decode_inputs, served.graph, request.inputs, in_context=in_context)


async def _run_binary(exchange: Exchange, reference: str, content_type: str) -> Reply:
    fields = fields_of(exchange.query)
    shape = fields.pop("shape", None)
    request = checked(StoredRunRequest, fields)
    body = await exchange.aligned_body(safetensors_start if content_type == SAFETENSORS else lambda _: 0)
    served = await exchange.service.graphs.find(reference)
    refs = await _inputs(served, request, 0)
    if content_type == RAW:
        return await _answer(exchange, served, request, refs | _raw_input(served, refs, body, shape), JSON)
    if shape is not None:
        raise InvalidRequest(Problem("safetensors has shapes of its own; 'shape' goes with a raw body", "/shape"))
    tensors = read_safetensors(body)
    if twice := refs.keys() & tensors.keys():
        raise InvalidRequest(Problem(f"input '{min(twice)}' is in the body, and is a 'ref' too", "/ref"))
    return await _answer(exchange, served, request, refs | tensors, SAFETENSORS)


def _raw_input(served: Served, refs: dict[str, Array | Ref], body: memoryview, shape: str | None) -> dict[str, Array]:
    open_inputs = [name for name in served.graph.inputs if name not in refs]
    if len(open_inputs) != 1:
        raise InvalidRequest(f"a raw body is one input, and the graph takes {len(open_inputs)}; send {SAFETENSORS}")
    [name] = open_inputs
    declared = served.graph.inputs[name]
    sizes = [size for size in declared.shape or () if isinstance(size, int)] if shape is None else parse_shape(shape)
    if shape is None and tuple(sizes) != declared.shape:
        raise InvalidTensor(Problem(f"input '{name}' has no fixed shape, so a raw body needs ?shape=", "/shape"))
    return {name: view_bytes(body, declared.dtype, sizes, name)}


async def _answer(
    exchange: Exchange, served: Served, request: StoredRunRequest, inputs: dict[str, Any], usual_form: str
) -> Reply:
    service = exchange.service
    options = request.options
    run = Run(served, inputs, run_options(options), request.outputs, options.timeout_s if options else None)
    form = accepted(exchange.headers.get(b"accept"), usual_form)
    if request.context is not None:
        run.check_reply = partial(check_reply, exchange, form, request.encoding)
        run.context = service.engine.contexts.get(request.context)
        run.keep, run.if_version = request.keep, request.if_version
    elif request.keep or request.if_version is not None:
        raise InvalidRequest(Problem("'keep' and 'if_version' need a 'context'", "/context"))
    result = await service.scheduler.run(run, exchange.disconnected)
    reply = await run_reply(exchange, served, result, form, request.encoding)
    return add_run_headers(reply, served.graph.id, result, run.queue_ms)
