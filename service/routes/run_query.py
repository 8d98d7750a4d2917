"""The fields of a run whose body is binary, which travel in the query."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from engine.errors import InvalidRequest, Problem, pointer_to, quoted, suggestion
from schemas.run import Options
from service.codecs.json_in import parse_plain
from service.openapi import parameter

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_OPTIONS = Options.model_json_schema()["properties"]

PARAMETERS = [
    parameter("shape", {**_TEXT, "pattern": r"^(\d+(,\d+)*)?$"}, "Of a raw body, such as `1,1080,1920,3`."),
    parameter("outputs", _TEXTS, "With a binary body, this and the rest stand for the JSON body's fields."),
    parameter("encoding", {**_TEXT, "enum": ["data", "base64"]}, "Of a JSON reply."),
    parameter("context", _TEXT, "A context's id."),
    parameter("ref", _TEXTS, "`input:tensor`, or a JSON object of such pairs."),
    parameter("keep", _TEXTS, "`output:tensor`, or a JSON object of such pairs."),
    parameter("if_version", {"type": "integer"}, "The version that the context must have."),
    *[parameter(name, schema.get("anyOf", [schema])[0], "An option.") for name, schema in _OPTIONS.items()],
]
_NAMES = [each["name"] for each in PARAMETERS]
_NOT_TEXT = ("if_version", "fuse", "profile", "timeout_s")


def fields_of(query: bytes) -> dict[str, Any]:
    """The JSON body that says the same, and `shape` if there is one."""
    fields: dict[str, Any] = {}
    for name, text in parse_qsl(query.decode(errors="replace"), keep_blank_values=True) if query else ():
        if name not in _NAMES:
            raise InvalidRequest(f"there is no query parameter {quoted(name)}{suggestion(name, _NAMES)}")
        if name == "outputs":
            fields.setdefault(name, []).append(text)
        elif name == "keep":
            fields.setdefault(name, {}).update(_pairs(name, text))
        elif name == "ref":
            fields.setdefault("inputs", {}).update({key: {"ref": x} for key, x in _pairs(name, text).items()})
        else:
            place = fields.setdefault("options", {}) if name in _OPTIONS else fields
            if name in place:
                raise InvalidRequest(f"the query gives {quoted(name)} twice")
            place[name] = _scalar(text) if name in _NOT_TEXT else text
    return fields


def parse_shape(text: str) -> list[int]:
    if not re.fullmatch(r"([0-9]{1,19}(,[0-9]{1,19})*)?", text.replace(" ", "")):
        raise InvalidRequest(Problem(f"a shape is sizes with commas between, got {quoted(text)}", "/shape"))
    return [int(size) for size in text.split(",") if size.strip()]


def _scalar(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text[:100].lower()) if len(text) <= 100 else text
    return text


def _pairs(name: str, text: str) -> dict[str, Any]:
    if text.startswith("{"):
        return dict(parse_plain(text.encode()))
    key, colon, value = text.rpartition(":")
    if not colon:
        raise InvalidRequest(
            Problem(f"'{name}' is two names with a colon between, got {quoted(text)}", pointer_to(name))
        )
    return {key: value}
