"""Contexts, and the tensors in them."""

import asyncio
import re
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Header, Query, Response

from engine.api import Context
from engine.dtypes import BY_NUMPY, Array
from engine.errors import InvalidRequest, InvalidTensor, pointer_to
from engine.graph.tensors import decode_tensor
from schemas.run import ContextInfo, ContextRequest, ContextVersion, Encoding
from schemas.tensor import Tensor
from service.codecs.binary import RAW, SAFETENSORS, read_safetensors, safetensors_start
from service.codecs.json_out import tensor_json
from service.exchange import Current, Exchange
from service.openapi import described
from service.reading import parsed, read_model
from service.replies import JSON, Reply, json_reply
from service.routes import examples
from service.routes.encoding import accepted, as_text, binary_reply

ID_PATTERN = r"[A-Za-z0-9_~-][A-Za-z0-9._~-]{0,127}"
TENSOR_ERRORS = ("context_not_found", "tensor_not_found", "invalid_request", "device_lost")

Id = Annotated[str, examples.in_path("A context's id", examples.CONTEXT_ID)]
Name = Annotated[str, examples.in_path("A tensor's name, which may hold `/`", "x")]
ChosenId = Annotated[
    str | None,
    Header(
        alias="X-Fusewire-Context",
        description="The id to give the context, by which a load balancer can route. Make it unguessable.",
        openapi_examples={"chosen": {"value": examples.CONTEXT_ID}},
    ),
]
IfVersion = Annotated[int | None, Query(description="The version that the context must have")]

router = APIRouter(tags=["Contexts"])


@router.post(
    "/v1/contexts",
    **described(
        "Create a context",
        body=ContextRequest,
        example={"tensors": {"x": examples.TENSOR}},
        also_takes=[SAFETENSORS],
        replies={201: ContextInfo},
        errors=["conflict", "invalid_tensor", "device_lost"],
    ),
)
async def create_context(exchange: Current, id: ChosenId = None) -> Reply:
    """It owns tensors that stay on the device, and that any number of graphs use."""
    if id is not None and not re.fullmatch(ID_PATTERN, id):
        raise InvalidRequest("X-Fusewire-Context is up to 128 letters, digits, '.', '_', '~' and '-'")
    if exchange.content_type == SAFETENSORS:
        arrays = read_safetensors(await exchange.aligned_body(safetensors_start))
    else:
        arrays = await asyncio.to_thread(_decoded, (await read_model(exchange, ContextRequest)).tensors)
    service = exchange.service
    return json_reply(_info(await service.offload.engine_call(service.engine.contexts.create, arrays, id)), 201)


@router.get(
    "/v1/contexts/{id}", **described("Describe a context", replies={200: ContextInfo}, errors=["context_not_found"])
)
async def describe_context(exchange: Current, id: Id) -> Reply:
    return json_reply(_info(_context(exchange, id)))


@router.put(
    "/v1/contexts/{id}/tensors/{name:path}",
    **described(
        "Write a tensor",
        body=Tensor,
        example=examples.TENSOR,
        also_takes=[SAFETENSORS],
        replies={200: ContextVersion},
        errors=[*TENSOR_ERRORS, "conflict", "invalid_tensor"],
    ),
)
async def write_tensor(exchange: Current, id: Id, name: Name, if_version: IfVersion = None) -> Reply:
    context = _context(exchange, id)
    if not name:
        raise InvalidRequest("a tensor needs a name")
    if exchange.content_type == SAFETENSORS:
        arrays = read_safetensors(await exchange.aligned_body(safetensors_start))
        if len(arrays) != 1:
            raise InvalidTensor(f"the body should hold one tensor, and holds {len(arrays)}")
        [array] = arrays.values()
    else:
        array = await asyncio.to_thread(decode_tensor, await parsed(exchange, await exchange.body()))
    version = await exchange.service.offload.engine_call(context.write, {name: array}, if_version)
    return json_reply({"context_version": version})


@router.get(
    "/v1/contexts/{id}/tensors/{name:path}",
    **described(
        "Read a tensor", replies={200: Tensor}, also_gives=[SAFETENSORS, RAW], errors=[*TENSOR_ERRORS, "limit_exceeded"]
    ),
)
async def read_tensor(exchange: Current, id: Id, name: Name, encoding: Encoding = "data") -> Reply:
    """The reply follows `Accept`."""
    array = await exchange.service.offload.engine_call(_context(exchange, id).read, name)
    if (form := accepted(exchange.headers.get(b"accept"), JSON)) != JSON:
        return binary_reply({name: array}, form, {})
    text = await as_text(exchange, [array], lambda: orjson.dumps(tensor_json(array, encoding)), encoding)
    return Reply([text], JSON)


@router.delete(
    "/v1/contexts/{id}/tensors/{name:path}",
    **described("Free a tensor", replies={200: ContextVersion}, errors=[*TENSOR_ERRORS, "conflict"]),
)
async def delete_tensor(exchange: Current, id: Id, name: Name, if_version: IfVersion = None) -> Reply:
    version = await exchange.service.offload.engine_call(_context(exchange, id).delete, name, if_version)
    return json_reply({"context_version": version})


@router.delete("/v1/contexts/{id}", **described("Delete a context", replies={204: None}, errors=["context_not_found"]))
async def delete_context(exchange: Current, id: Id) -> Response:
    exchange.service.engine.contexts.delete(id)
    return Response(status_code=204)


def _context(exchange: Exchange, id: str) -> Context:
    return exchange.service.engine.contexts.get(id)


def _decoded(tensors: dict[str, Any]) -> dict[str, Array]:
    return {name: decode_tensor(tensor, None, pointer_to("tensors", name)) for name, tensor in tensors.items()}


def _info(context: Context) -> dict[str, Any]:
    types = {name: {"dtype": BY_NUMPY[x.dtype].name, "shape": x.shape} for name, x in context.tensors.items()}
    return {
        "id": context.id,
        "version": context.version,
        "expires_in_s": round(context.expires_in_s, 1),
        "tensors": types,
    }
