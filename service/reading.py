"""Reads requests' JSON into models, with errors that point at the fault and never echo the input."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from engine.api import DEFAULTS, RunOptions
from engine.errors import MAX_PROBLEMS, InvalidRequest, Problem, pointer_to, quoted, suggestion
from schemas.run import Options
from service.codecs.binary import RAW
from service.codecs.json_in import parse_json
from service.errors import past_limit
from service.exchange import Exchange

Model = TypeVar("Model", bound=BaseModel)

ON_THE_LOOP = 4 << 20
"""JSON of up to this many bytes is parsed on the event loop, in some 5 ms if it is mostly numbers."""


async def parsed(exchange: Exchange, body: bytes, parse: Callable[[bytes, int], Any] = parse_json) -> Any:
    settings = exchange.service.settings
    check_json_size(exchange, body)
    if len(body) <= ON_THE_LOOP:
        return parse(body, settings.max_json_depth)
    return await exchange.service.offload.in_worker(parse, body, settings.max_json_depth)


def check_json_size(exchange: Exchange, body: bytes | memoryview) -> None:
    if len(body) > (limit := exchange.service.settings.max_json_bytes):
        raise past_limit(f"the JSON has {len(body):,} bytes", "max_json_bytes", limit)


async def read_model(exchange: Exchange, model: type[Model]) -> Model:
    """No body at all counts as an empty object."""
    return checked(model, await parsed(exchange, await exchange.body() or b"{}"))


async def read_upload(exchange: Exchange) -> bytes | memoryview:
    """JSON as bytes, or an ONNX file as a view.

    `curl` and `urllib` call every body a form, so the first byte decides: an ONNX file starts with its IR version.
    """
    if exchange.content_type.endswith("json"):
        return await exchange.body()
    body = await exchange.aligned_body(lambda _: 0)
    start = bytes(body[:64])
    looks_like_json = start.lstrip(b"\xef\xbb\xbf\xff\xfe\x00 \t\r\n").startswith(b"{")
    if start.startswith(b"\x08") or (exchange.content_type == RAW and not looks_like_json):
        return body
    check_json_size(exchange, body)
    return bytes(body)


def checked(model: type[Model], document: Any) -> Model:
    try:
        validated: Model = model.__pydantic_validator__.validate_python(document)
    except ValidationError as error:
        raise invalid_request(error.errors(include_url=False), _field_names(model)) from None
    return validated


def invalid_request(errors: Sequence[Mapping[str, Any]], fields: Sequence[str] = ()) -> InvalidRequest:
    problems = []
    for error in errors[:MAX_PROBLEMS]:
        place, given = error["loc"], error.get("input")
        subject = quoted(".".join(map(str, place))) if place else "the body"
        if error["type"] == "extra_forbidden":
            message = f"there is no field {subject}{suggestion(str(place[-1]), fields)}"
        elif error["type"] == "missing":
            message = f"the field {subject} is missing"
        elif error["type"] in ("model_type", "dict_type"):
            message = f"{subject} should be an object, got {quoted(given)}"
        else:
            message = f"{subject}: {error['msg']}, got {quoted(given)}"
        problems.append(Problem(message, pointer_to(*place)))
    return InvalidRequest(*problems)


def run_options(options: Options | None) -> RunOptions:
    return RunOptions(options.precision, options.fuse, options.device, options.profile) if options else DEFAULTS


@cache
def _field_names(model: type[BaseModel]) -> list[str]:
    return [*model.model_fields, *(Options.model_fields if "options" in model.model_fields else ())]
