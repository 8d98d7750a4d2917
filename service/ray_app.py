"""The service as a Ray Serve application: `serve run service.ray_app:build store=s3://bucket/graphs`."""

import asyncio
from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engine.errors import DeviceLost
from service.app import create_app
from service.settings import Settings

AUTOSCALING = {"min_replicas": 1, "max_replicas": 8, "target_ongoing_requests": 8}
MAX_ONGOING_REQUESTS = 32
"""Past this, a graph's requests spill over to its next replica."""


class CopiedBodies:
    """Replies are views of tensors' memory, and Ray has to pickle them for its proxy."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_copy(message: Message) -> None:
            await send({**message, "body": bytes(message["body"])} if "body" in message else message)

        await self._app(scope, receive, send_copy)


@serve.ingress()
class Replica:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._app = create_app(Settings(**settings))

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return CopiedBodies(self._app)

    async def check_health(self) -> None:
        """Ray sends a new replica nothing until this first returns, and replaces one for which it raises."""
        service = self._app.state.service
        while not service.warm:
            await asyncio.sleep(0.1)
        if not service.engine.healthy:
            raise DeviceLost("a device has been lost")


def build(arguments: dict[str, Any]) -> serve.Application:
    """The arguments are settings. Those left out come from FUSEWIRE_ variables."""
    settings = Settings(**arguments)
    if settings.store is None:
        raise ValueError("replicas need a store that they all reach: set `store` to a shared folder or a bucket")
    if not (settings.api_key or settings.no_auth):
        raise ValueError("replicas need one key: set FUSEWIRE_API_KEY, or `no_auth` if something else checks callers")
    deployment = serve.deployment(
        Replica,
        name="fusewire",
        autoscaling_config=AUTOSCALING,
        max_ongoing_requests=MAX_ONGOING_REQUESTS,
        graceful_shutdown_timeout_s=settings.drain_s,
        request_router_config=RequestRouterConfig(request_router_class="service.ray_router:AffinityRouter"),
    )
    return deployment.bind(settings.model_dump(exclude_unset=True))
