"""Tensors out of a request, and into a reply in the form that the client accepts."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import orjson

from engine.api import Ref, Result
from engine.dtypes import BY_NUMPY, Array
from engine.errors import InvalidRequest, InvalidTensor, Problem, pointer_to, quoted, suggestion
from engine.graph.model import Graph
from engine.graph.tensors import decode_tensor
from service.codecs.binary import RAW, SAFETENSORS, raw_bytes, write_safetensors
from service.codecs.json_out import json_size, tensor_json
from service.codecs.short_lists import short_array
from service.errors import past_limit
from service.exchange import Exchange
from service.replies import JSON, Reply
from service.served import Served

T = TypeVar("T")

VALUES_ON_THE_LOOP = 1 << 18
"""Writing this many numbers as text takes some 5 ms."""


def decode_inputs(graph: Graph, inputs: Mapping[str, Any], *, in_context: bool) -> dict[str, Array | Ref]:
    decoded: dict[str, Array | Ref] = {}
    for name, value in inputs.items():
        if name not in graph.inputs:
            message = f"the graph has no input {quoted(name)}{suggestion(name, graph.inputs)}"
            raise InvalidTensor(Problem(message, pointer_to("inputs", name)))
        if (array := short_array(value, graph.inputs[name].dtype)) is not None:
            decoded[name] = array
            continue
        pointer = pointer_to("inputs", name)
        if isinstance(value, dict) and "ref" in value:
            if not (in_context and len(value) == 1 and isinstance(value["ref"], str)):
                raise InvalidRequest(Problem("'ref' is a tensor's name, stands alone, and needs a 'context'", pointer))
            decoded[name] = Ref(value["ref"])
        else:
            decoded[name] = decode_tensor(value, graph.inputs[name], pointer)
    return decoded


@lru_cache(256)
def accepted(header: bytes | None, default: str) -> str:
    """The form that an Accept header likes best. One that names none of ours gets the default."""
    weights = {}
    for entry in (header or b"").decode("latin-1").lower().replace(" ", "").split(","):
        media_type, _, weight = entry.partition(";q=")
        if not weight or weight.strip("0."):
            weights[media_type.partition(";")[0]] = weight or "1"  # from 0 to 1, they sort as text
    forms = [form for form in (default, JSON, SAFETENSORS, RAW) if form in weights]
    return max(forms, key=weights.__getitem__, default=default)


async def as_text(exchange: Exchange, arrays: Iterable[Array], write: Callable[[], T], encoding: str = "data") -> T:
    """Calls `write`, which turns `arrays` into text, where that holds up nobody else."""
    size = _text_size(exchange, arrays, encoding)
    return write() if size <= VALUES_ON_THE_LOOP else await asyncio.to_thread(write)


def _text_size(exchange: Exchange, arrays: Iterable[Array], encoding: str) -> int:
    size = sum(map(json_size, arrays))
    if encoding == "data" and size > (limit := exchange.service.settings.max_reply_values):
        raise past_limit(f"without a binary encoding the reply holds {size:,} values", "max_reply_values", limit)
    return size


def check_reply(exchange: Exchange, form: str, encoding: str, result: Result) -> None:
    """Raises what `run_reply` would."""
    if form == JSON:
        _text_size(exchange, result.outputs.values(), encoding)
    else:
        binary_reply(result.outputs, form, {})


async def run_reply(exchange: Exchange, served: Served, result: Result, form: str, encoding: str) -> Reply:
    stats = msgspec.json.encode(result.stats)
    if form == JSON:

        def write() -> bytes:
            outputs = {name: tensor_json(array, encoding) for name, array in result.outputs.items()}
            for name, quantization in served.quantization.items():
                if name in outputs:
                    outputs[name]["quantization"] = quantization.document()
            document: dict[str, Any] = {
                "graph_id": served.graph.id,
                "outputs": outputs,
                "stats": orjson.Fragment(stats),
            }
            if result.context_version is not None:
                document["context_version"] = result.context_version
            return orjson.dumps(document)

        return Reply([await as_text(exchange, result.outputs.values(), write, encoding)], JSON)
    metadata = {"graph_id": served.graph.id, "stats": stats.decode()}
    if result.context_version is not None:
        metadata["context_version"] = str(result.context_version)
    if served.quantization:
        documents = {name: each.document() for name, each in served.quantization.items() if name in result.outputs}
        metadata["quantization"] = orjson.dumps(documents).decode()
    return binary_reply(result.outputs, form, metadata)


def binary_reply(arrays: Mapping[str, Array], form: str, metadata: Mapping[str, str]) -> Reply:
    """Raw bytes hold one tensor, so several go as safetensors."""
    if form == SAFETENSORS or len(arrays) != 1:
        reply = Reply(write_safetensors(arrays, metadata), SAFETENSORS)
    else:
        [array] = arrays.values()
        reply = Reply([raw_bytes(array)], RAW)
        reply.raw_headers.append((b"x-tensor-dtype", BY_NUMPY[array.dtype].name.encode()))
        reply.raw_headers.append((b"x-tensor-shape", ",".join(map(str, array.shape)).encode()))
    if "context_version" in metadata:
        reply.raw_headers.append((b"x-context-version", metadata["context_version"].encode()))
    return reply


def add_run_headers(reply: Reply, graph_id: str, result: Result, queue_ms: float) -> Reply:
    timing = b"queue;dur=%.3f, compile;dur=%.3f, run;dur=%.3f" % (
        queue_ms,
        result.stats.compile_ms,
        result.stats.run_ms,
    )
    reply.raw_headers += ((b"server-timing", timing), (b"x-graph-id", graph_id.encode()))
    return reply
