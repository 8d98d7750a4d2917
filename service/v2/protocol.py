"""What the routes under /v2 share."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar, get_args

from fastapi import APIRouter, Depends

from engine.dtypes import BY_NAME
from engine.errors import quoted
from schemas.open_inference import Datatype, InferenceError
from service import openapi
from service.errors import V2_STATUS, GraphNotFound
from service.exchange import Exchange
from service.replies import JSON
from service.routes import examples
from service.served import Served

Route = TypeVar("Route", bound=Callable[..., Any])

VERSION = "1"
DTYPES = {name: BY_NAME[name.lower().replace("bf", "bfloat").replace("fp", "float")] for name in get_args(Datatype)}
DATATYPES = {dtype.numpy: name for name, dtype in DTYPES.items()}
MODEL_ERRORS = ("graph_not_found", "store_unavailable")

Model = Annotated[str, examples.in_path("A graph's name or id", examples.NAME)]

described = partial(openapi.described, error_form=(JSON, InferenceError, V2_STATUS))


def model_route(router: APIRouter, method: str, ending: str, details: dict[str, Any]) -> Callable[[Route], Route]:
    """Adds a route for a model, and its twin for a version of the model."""

    def add(endpoint: Route) -> Route:
        router.add_api_route("/v2/models/{model}" + ending, endpoint, methods=[method], **details)
        router.add_api_route(
            "/v2/models/{model}/versions/{version}" + ending,
            endpoint,
            methods=[method],
            name=f"{endpoint.__name__}_of_version",
            dependencies=[Depends(_check_version)],
            **details,
        )
        return endpoint

    return add


async def loaded_model(exchange: Exchange, model: str) -> Served:
    served = await exchange.service.graphs.find(model)
    if exchange.service.library.is_unloaded(model):
        raise GraphNotFound(f"the model {quoted(model)} has been unloaded")
    return served


async def _check_version(version: Annotated[str, examples.in_path("Always 1", VERSION)]) -> None:
    if version != VERSION:
        raise GraphNotFound(f"there is no version {quoted(version)}: each model has the one version {VERSION}")
