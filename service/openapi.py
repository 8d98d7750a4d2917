"""Describes routes that read their own bodies, so that the OpenAPI document stays exact."""

from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from schemas.error import ProblemDetails
from service.errors import STATUS
from service.replies import JSON, PROBLEM

Json = dict[str, Any]

BINARY = {"schema": {"type": "string", "format": "binary"}}
ACCESS_ERRORS = ("unauthorized", "forbidden_origin")
BODY_ERRORS = ("malformed_body", "limit_exceeded", "invalid_request", "overloaded")
GRAPH_ERRORS = ("graph_not_found", "invalid_graph", "unsupported_operator", "store_unavailable")
STORE_ERRORS = ("forbidden", "conflict", "storage_full", "store_unavailable")

_models: dict[str, type[BaseModel]] = {}
"""Those that `described` has referred to."""


def described(
    summary: str,
    *,
    replies: Mapping[int, type[BaseModel] | None],
    errors: Iterable[str] = (),
    body: type[BaseModel] | None = None,
    example: Json | None = None,
    also_takes: Iterable[str] = (),
    also_gives: Iterable[str] = (),
    parameters: Iterable[Json] = (),
    error_form: tuple[str, type[BaseModel], Mapping[str, int]] = (PROBLEM, ProblemDetails, STATUS),
) -> Json:
    """Arguments for a route's decorator. The first reply is the usual one, and `errors` are codes."""
    responses: dict[int, Json] = {}
    for status, model in replies.items():
        content = {JSON: _content(model), **dict.fromkeys(also_gives, BINARY)} if model else None
        responses[status] = {"description": _MEANINGS[status], **({"content": content} if content else {})}
    media_type, error_model, statuses = error_form
    codes = dict.fromkeys([*ACCESS_ERRORS, *(BODY_ERRORS if body else ()), *errors])
    for status in sorted({statuses[code] for code in codes} - replies.keys()):
        meaning = ", ".join(f"`{code}`" for code in codes if statuses[code] == status)
        responses[status] = {"description": meaning, "content": {media_type: _content(error_model)}}
    extra: Json = {"parameters": list(parameters)} if parameters else {}
    if body:
        required = any(field.is_required() for field in body.model_fields.values())
        content = {JSON: {**_content(body), "example": example}, **dict.fromkeys(also_takes, BINARY)}
        extra["requestBody"] = {"required": required, "content": content}
    usual = {"status_code": next(iter(replies)), "response_model": None}
    return {"summary": summary, **usual, "responses": responses, "openapi_extra": extra}


def parameter(name: str, schema: Json, description: str, place: str = "query") -> Json:
    return {"name": name, "in": place, "required": False, "schema": schema, "description": description}


def complete_document(app: FastAPI, open_paths: Iterable[str]) -> None:
    """Makes `app.openapi` add the models, the key, and nothing about FastAPI's own form of error."""
    generate = app.openapi

    def openapi() -> Json:
        document = generate()
        if "security" not in document:
            models = [(model, "validation") for model in _models.values()]
            _, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
            key = {"type": "http", "scheme": "bearer"}
            document["components"] = {"schemas": schemas["$defs"], "securitySchemes": {"key": key}}
            document["security"] = [{"key": []}, {}]
            for path, operations in document["paths"].items():
                for operation in operations.values():
                    if operation["responses"].get("422", {}).get("description") == "Validation Error":
                        del operation["responses"]["422"]
                    if path in open_paths:
                        operation["security"] = []
                        operation["responses"].pop("401", None)
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _content(model: type[BaseModel]) -> Json:
    assert _models.setdefault(model.__name__, model) is model, f"two models are called {model.__name__}"
    return {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}


_MEANINGS = {200: "Done", 201: "Created", 204: "Done", 503: "Not yet, or no longer"}
