"""What the engine makes of a graph, and what it can do, with nothing run for the caller."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial

import orjson
from fastapi import APIRouter

from engine.errors import InvalidRequest, Problem
from engine.ops.schema import NEWEST_OPSET, listing
from schemas.graph import GraphInfo, ValidateRequest
from schemas.plan import CompileRequest, Devices, Operators, Plan, PlanRequest, ShapesRequest
from service.codecs.binary import RAW
from service.codecs.json_in import parse_around_graph
from service.errors import Relocated
from service.exchange import Current, Exchange
from service.openapi import GRAPH_ERRORS, Json, described
from service.playground.outline import outline
from service.reading import checked, parsed, read_model, read_upload, run_options
from service.replies import JSON, Reply, json_reply
from service.routes import examples
from service.routes.run import NODES_IN_REQUEST, recalled
from service.served import Served

PLAN_ERRORS = (*GRAPH_ERRORS, "invalid_tensor", "device_lost")

router = APIRouter(tags=["Plans"])


@router.post(
    "/v1/validate",
    **described(
        "Check a graph or an ONNX file",
        body=ValidateRequest,
        example={"graph": examples.GRAPH},
        also_takes=[RAW],
        replies={200: GraphInfo},
        errors=GRAPH_ERRORS,
    ),
)
async def validate(exchange: Current) -> Reply:
    """Gives the id and the outputs' types, or every problem found. It compiles nothing."""
    graphs = exchange.service.graphs
    body = await read_upload(exchange)
    if isinstance(body, memoryview):
        served = await graphs.recall(body)
    else:
        request = checked(ValidateRequest, await parsed(exchange, body, parse_around_graph))
        served = await recalled(exchange, request.graph)
    return json_reply(await graphs.describe(served))


@router.post(
    "/v1/plan",
    **described(
        "Show a graph's kernels",
        body=PlanRequest,
        example={"graph": examples.GRAPH, "shapes": examples.SHAPES},
        also_takes=[RAW],
        replies={200: Plan},
        errors=PLAN_ERRORS,
    ),
)
async def plan(exchange: Current) -> Reply:
    """Gives each step, its OpenCL source, and why it was not fused with the next."""
    graphs = exchange.service.graphs
    body = await read_upload(exchange)
    request = checked(
        PlanRequest, {} if isinstance(body, memoryview) else await parsed(exchange, body, parse_around_graph)
    )
    if isinstance(body, memoryview):
        served = await graphs.recall(body)
    elif (request.graph is None) == (request.graph_id is None):
        raise InvalidRequest(Problem("give either 'graph' or 'graph_id'", "/graph"))
    elif request.graph_id is None:
        served = await recalled(exchange, request.graph)
    else:
        served = await graphs.find(request.graph_id)
    with nullcontext() if request.graph is None else NODES_IN_REQUEST:
        made = await _planned(exchange, exchange.service.engine.plan, served, request)
    return json_reply(made | {"outline": outline(served.graph)} if request.outline else made)


@router.post(
    "/v1/graphs/{reference}/compile",
    **described(
        "Compile a stored graph for given shapes",
        body=CompileRequest,
        example={"shapes": examples.SHAPES},
        replies={200: Plan},
        errors=PLAN_ERRORS,
    ),
)
async def compile_graph(exchange: Current, reference: examples.Reference) -> Reply:
    """Runs of exactly these shapes then use kernels that were made for them."""
    request = await read_model(exchange, CompileRequest)
    served = await exchange.service.graphs.find(reference)
    make = partial(exchange.service.engine.compile, tune=request.tune)
    return json_reply(await _planned(exchange, make, served, request))


@router.get("/v1/operators", **described("List the operators", replies={200: Operators}))
async def operators(exchange: Current) -> Reply:
    return Reply([await exchange.service.offload.engine_call(_operators_json)], JSON)


@router.get("/v1/devices", **described("List the devices", replies={200: Devices}))
async def devices(exchange: Current) -> Reply:
    engine = exchange.service.engine
    listed = [
        {"id": x.id, "name": x.name, "kind": x.kind, "platform": x.platform, "default": x is engine.default_device}
        for x in engine.devices.values()
    ]
    return json_reply({"devices": listed, "default": engine.default_device.id})


async def _planned(exchange: Exchange, make: Callable[..., Json], served: Served, request: ShapesRequest) -> Json:
    options = run_options(request.options)
    with Relocated("/inputs", "/shapes"):
        made = await exchange.service.offload.engine_call(make, served.graph, request.shapes, options)
    return {"graph_id": served.graph.id, **made}


@cache
def _operators_json() -> bytes:
    return orjson.dumps({"opset": NEWEST_OPSET, "operators": listing()})
