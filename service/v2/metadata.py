"""Health, metadata, configuration and statistics."""

from typing import Any

from fastapi import APIRouter

from engine.graph.model import TensorType
from schemas.open_inference import Live, ModelConfig, ModelMetadata, Ready, ServerMetadata, Statistics
from service import __version__
from service.exchange import Current, Exchange
from service.replies import Reply, json_reply
from service.served import Usage
from service.v2.protocol import DATATYPES, MODEL_ERRORS, VERSION, Model, described, loaded_model, model_route

EXTENSIONS = ["binary_tensor_data", "model_repository", "model_configuration", "statistics", "parameters"]

router = APIRouter(tags=["Open Inference Protocol"])


@router.get("/v2", **described("Describe the server", replies={200: ServerMetadata}))
async def server_metadata() -> Reply:
    return json_reply({"name": "fusewire", "version": __version__, "extensions": EXTENSIONS})


@router.get("/v2/health/live", **described("Whether the server is live", replies={200: Live, 503: Live}))
async def server_live(exchange: Current) -> Reply:
    live = exchange.service.engine.healthy
    return json_reply({"live": live}, 200 if live else 503)


@router.get("/v2/health/ready", **described("Whether the server is ready", replies={200: Ready, 503: Ready}))
async def server_ready(exchange: Current) -> Reply:
    ready = exchange.service.ready
    return json_reply({"ready": ready}, 200 if ready else 503)


@router.get("/v2/models/stats", **described("Count every model's runs", replies={200: Statistics}))
async def all_statistics(exchange: Current) -> Reply:
    library = exchange.service.library
    usages = {name: served.usage if (served := library.peek(name)) else Usage() for name in library.names.targets}
    return json_reply({"model_stats": [_statistics(name, usage) for name, usage in sorted(usages.items())]})


@model_route(router, "GET", "", described("Describe a model", replies={200: ModelMetadata}, errors=MODEL_ERRORS))
async def model_metadata(exchange: Current, model: Model) -> Reply:
    inputs, outputs = await _tensors(exchange, model)
    return json_reply(
        {"name": model, "versions": [VERSION], "platform": "fusewire", "inputs": inputs, "outputs": outputs}
    )


@model_route(
    router,
    "GET",
    "/ready",
    described("Whether a model is ready", replies={200: Ready, 503: Ready}, errors=MODEL_ERRORS),
)
async def model_ready(exchange: Current, model: Model) -> Reply:
    service = exchange.service
    await loaded_model(exchange, model)
    warm = service.warm or model not in service.library.names.fixed
    ready = warm and service.engine.healthy
    return json_reply({"name": model, "ready": ready}, 200 if ready else 503)


@model_route(
    router, "GET", "/config", described("Get a model's configuration", replies={200: ModelConfig}, errors=MODEL_ERRORS)
)
async def model_config(exchange: Current, model: Model) -> Reply:
    inputs, outputs = (
        [{"name": x["name"], "data_type": f"TYPE_{x['datatype']}", "dims": x["shape"]} for x in tensors]
        for tensors in await _tensors(exchange, model)
    )
    config = {"name": model, "platform": "fusewire", "backend": "fusewire", "max_batch_size": 0}
    return json_reply(config | {"input": inputs, "output": outputs})


@model_route(router, "GET", "/stats", described("Count a model's runs", replies={200: Statistics}, errors=MODEL_ERRORS))
async def model_statistics(exchange: Current, model: Model) -> Reply:
    """Counts the runs under /v2, on this replica, of the graph that the name now points at."""
    return json_reply({"model_stats": [_statistics(model, (await loaded_model(exchange, model)).usage)]})


async def _tensors(exchange: Exchange, model: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    served = await loaded_model(exchange, model)
    outputs = (await exchange.service.graphs.validation(served)).outputs
    return [_tensor(*item) for item in served.graph.inputs.items()], [_tensor(*item) for item in outputs.items()]


def _tensor(name: str, declared: TensorType | None) -> dict[str, Any]:
    sizes = [None] if declared is None or declared.shape is None else declared.shape
    datatype = DATATYPES.get(declared.dtype.numpy, "INVALID") if declared else "INVALID"
    return {"name": name, "datatype": datatype, "shape": [size if isinstance(size, int) else -1 for size in sizes]}


def _statistics(name: str, usage: Usage) -> dict[str, Any]:
    def timed(count: int, seconds: float) -> dict[str, int]:
        return {"count": count, "ns": round(seconds * 1e9)}

    stages = {
        "success": timed(usage.successes, usage.success_s),
        "fail": timed(usage.failures, usage.failure_s),
        "queue": timed(usage.successes, usage.queue_s),
        "compute_infer": timed(usage.successes, usage.run_s),
        **dict.fromkeys(("compute_input", "compute_output"), timed(usage.successes, 0)),
        **dict.fromkeys(("cache_hit", "cache_miss"), timed(0, 0)),
    }
    counts = {"inference_count": usage.successes, "execution_count": round(usage.executions)}
    last = {"last_inference": round(usage.last_at * 1e3)}
    return {"name": name, "version": VERSION, **last, **counts, "inference_stats": stages, "batch_stats": []}
