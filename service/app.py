"""The application factory."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from engine.api import Engine
from engine.errors import FusewireError, quoted
from service import __version__, playground
from service.access import DOCS_STATIC, OPEN_PATHS, lacks_a_key
from service.errors import MethodNotAllowed, NotFound
from service.gate import Endpoint, Gate
from service.logs import log
from service.openapi import complete_document
from service.reading import invalid_request
from service.replies import Reply, error_reply
from service.routes import contexts, graphs, plans, probes, run
from service.settings import Settings
from service.state import Service, open_engine
from service.v2 import infer, metadata, repository

SHORTCUTS: dict[str, Endpoint] = {
    "/v1/graphs/{reference}/run": run.run_stored,
    "/v1/run": run.run,
    "/v2/models/{model}/infer": infer.infer,
}
ROUTERS = (run, graphs, plans, contexts, metadata, infer, repository, probes)


def create_app(settings: Settings | None = None, engine: Engine | None = None) -> FastAPI:
    """The lifespan opens an engine and closes it, unless one is given. `state.refusal` is why it didn't start."""
    settings = _with_a_key(settings or Settings())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        opened = engine or await asyncio.to_thread(open_engine, settings)
        try:
            app.state.service = Service(settings, opened)
            async with app.state.service.running():
                yield
        except FusewireError as error:
            app.state.refusal = error
            raise
        finally:
            if engine is None:
                opened.close()

    signals = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), settings.telemetry)
    app = FastAPIOffline(
        title="Fusewire",
        version=__version__,
        summary="Runs operator graphs and ONNX models as fused OpenCL kernels.",
        lifespan=lifespan,
        root_path=settings.root_path.removesuffix("/"),
        redoc_url=None,
        static_url=DOCS_STATIC,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            HTTPException: _no_such_route,
            RequestValidationError: _bad_parameter,
            FusewireError: _refusal,
            Exception: _pass_to_gate,
        },
        redirect_slashes=False,
        telemetry=signals,
    )
    app.state.refusal = None
    for module in ROUTERS:
        app.include_router(module.router)
    playground.mount(app)
    complete_document(app, OPEN_PATHS)
    _put_gate_in_front(app, settings)
    return app


def _put_gate_in_front(app: FastAPI, settings: Settings) -> None:
    """`add_middleware` would put it behind three of FastAPI's own, which runs don't need."""
    build_inner = app.build_middleware_stack

    def build() -> ASGIApp:
        gate = Gate(build_inner(), settings, {} if settings.telemetry else SHORTCUTS)
        if not settings.cors_origin:
            return gate
        anything: dict[str, Any] = dict.fromkeys(("allow_methods", "allow_headers", "expose_headers"), ("*",))
        return CORSMiddleware(gate, allow_origins=settings.cors_origin, allow_private_network=True, **anything)

    app.build_middleware_stack = build  # type: ignore[method-assign]


def _with_a_key(settings: Settings) -> Settings:
    if not lacks_a_key(settings):
        return settings
    key = secrets.token_urlsafe(24)
    log.warning(f"No API key was set, so this start made one: {key}")
    return settings.model_copy(update={"api_key": key})


async def _no_such_route(request: Request, error: HTTPException) -> Reply:
    path = request.scope["path"]
    if error.status_code != 405:
        return error_reply(NotFound(f"there is no route {quoted(path)}; /docs lists them"), request.scope)
    reply = error_reply(MethodNotAllowed(f"{quoted(path)} doesn't take {request.method}"), request.scope)
    reply.headers.update(error.headers or {})
    return reply


async def _bad_parameter(request: Request, error: RequestValidationError) -> Reply:
    return error_reply(invalid_request([{**each, "loc": each["loc"][1:]} for each in error.errors()]), request.scope)


async def _refusal(request: Request, error: FusewireError) -> Reply:
    return error_reply(error, request.scope)


async def _pass_to_gate(request: Request, error: Exception) -> Reply:
    raise error
