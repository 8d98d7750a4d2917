"""Probes and metrics. None of them waits for a device."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from engine.errors import DeviceLost
from schemas.plan import Health
from service.errors import Overloaded
from service.exchange import Current
from service.openapi import described
from service.replies import Reply, json_reply

router = APIRouter(tags=["Probes"])


@router.get("/healthz", **described("Liveness", replies={200: Health}, errors=["device_lost"]))
async def liveness(exchange: Current) -> Reply:
    """Fails once a device has been lost, which only a restart mends."""
    if not exchange.service.engine.healthy:
        raise DeviceLost("a device has been lost; restart the server")
    return json_reply({"status": "ok"})


@router.get("/readyz", **described("Readiness", replies={200: Health}, errors=["device_lost", "overloaded"]))
async def readiness(exchange: Current) -> Reply:
    """Fails until the workers have started, and the models folder's graphs are warm."""
    if not exchange.service.warm:
        raise Overloaded("the server is warming up")
    return await liveness(exchange)


@router.get("/metrics", response_class=PlainTextResponse, **described("Prometheus metrics", replies={200: None}))
async def metrics(exchange: Current) -> Reply:
    return Reply([exchange.service.metrics.text()], CONTENT_TYPE_PLAIN_0_0_4)
