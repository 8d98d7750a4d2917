"""Triton's repository extension, over the graph store's names."""

import asyncio

import pybase64
from fastapi import APIRouter

from engine.errors import InvalidRequest, quoted
from schemas.open_inference import Done, Index, IndexRequest, LoadRequest, Parameters
from service.exchange import Current, Exchange
from service.openapi import GRAPH_ERRORS, STORE_ERRORS
from service.reading import read_model
from service.replies import Reply, json_reply
from service.routes.graphs import CHANGES
from service.served import Served
from service.v2.protocol import VERSION, Model, described

ERRORS = (*GRAPH_ERRORS, *STORE_ERRORS)

router = APIRouter(tags=["Open Inference Protocol"])


@router.post(
    "/v2/repository/index",
    **described("List the models", body=IndexRequest, example={}, replies={200: Index}, errors=["store_unavailable"]),
)
async def repository_index(exchange: Current) -> Reply:
    request = await read_model(exchange, IndexRequest)
    library = exchange.service.library
    await library.refresh()
    states = {False: {"state": "READY", "reason": ""}, True: {"state": "UNAVAILABLE", "reason": "unloaded"}}
    names = [name for name in sorted(library.catalog.names) if not (request.ready and library.is_unloaded(name))]
    return json_reply([{"name": name, "version": VERSION, **states[library.is_unloaded(name)]} for name in names])


@router.post(
    "/v2/repository/models/{model}/unload",
    dependencies=CHANGES,
    **described("Unload a model", replies={200: Done}, errors=ERRORS),
)
async def unload_model(exchange: Current, model: Model) -> Reply:
    """It stays in the store, and /v2 doesn't serve it until it is loaded again."""
    await exchange.service.library.mark(model, unloaded=True)
    return json_reply({})


@router.post(
    "/v2/repository/models/{model}/load",
    dependencies=CHANGES,
    **described("Load a model", body=LoadRequest, example={}, replies={200: Done}, errors=ERRORS),
)
async def load_model(exchange: Current, model: Model) -> Reply:
    """With a file, stores it under the model's name. Either way, warms the model up."""
    graphs, library = exchange.service.graphs, exchange.service.library
    parameters = (await read_model(exchange, LoadRequest)).parameters or {}
    if files := {name: text for name, text in parameters.items() if name.startswith("file:")}:
        library.check_name(model)
        served = await _uploaded(exchange, files)
        await graphs.store(served)
    else:
        served = await graphs.find(model)
    await library.names.warm_for_ones(model, served)
    if files:
        await library.point(model, served.graph.id, [])
    elif library.is_unloaded(model):
        await library.mark(model, unloaded=False)
    return json_reply({})


async def _uploaded(exchange: Exchange, files: Parameters) -> Served:
    """A file's name says only what kind it is, and never becomes a path."""
    models = [name for name in files if name.lower().endswith((".onnx", ".json"))]
    if len(models) != 1:
        raise InvalidRequest(f"send one .onnx or .json file, such as 'file:1/model.onnx'; there are {len(models)}")
    [name] = models
    try:
        data = await asyncio.to_thread(pybase64.b64decode, str(files[name]), validate=True)
    except ValueError:
        raise InvalidRequest(f"{quoted(name)} is not base64") from None
    graphs = exchange.service.graphs
    return await (graphs.from_onnx(data) if name.lower().endswith(".onnx") else graphs.from_json(data))
