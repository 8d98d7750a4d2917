"""The one middleware. It checks access, turns errors into replies, counts and logs, and hands runs straight over."""

import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from itertools import count
from time import perf_counter

from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engine.errors import FusewireError
from service.access import Access
from service.errors import InternalError
from service.exchange import Exchange
from service.logs import log
from service.replies import Reply, error_reply, route_path
from service.settings import Settings
from service.state import Service

Endpoint = Callable[..., Awaitable[Reply]]

PATH_LENGTH = 256
_REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, shortcuts: Mapping[str, Endpoint]) -> None:
        """POSTs to the paths of `shortcuts` skip FastAPI's routing and dependencies, which take longer than a run."""
        self._app = app
        self._access = Access(settings)
        self._access_log = settings.access_log
        self._shortcuts = [(compile_path(route)[0].match, route, endpoint) for route, endpoint in shortcuts.items()]
        self._shortcut_for = lru_cache(1024)(self._match)
        self._id_format = secrets.token_hex(6).encode() + b"-%x"
        self._serial = count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = perf_counter()
        service: Service = scope["app"].state.service
        exchange = Exchange(service, scope, receive)
        method, path = scope["method"], scope["path"]
        if root := scope.get("root_path"):
            path = route_path(scope)
            scope["path"] = root + path  # mounted files expect the prefix, even where a proxy has stripped it
        request_id = self._request_id(exchange)
        route, status = None, 0

        async def tagged(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        try:
            exchange.may_store = self._access.check(method, path, exchange.headers)
            if method == "POST" and len(path) <= PATH_LENGTH and (shortcut := self._shortcut_for(path)):
                route, endpoint, arguments = shortcut
                reply = await endpoint(exchange, *arguments)
                reply.raw_headers.append((b"x-request-id", request_id))
                status = reply.status_code
                await reply(scope, receive, send)
            else:
                scope["fusewire.exchange"] = exchange
                await self._app(scope, receive, tagged)
        except FusewireError as error:
            await error_reply(error, scope)(scope, receive, tagged)
        except Exception:
            log.exception("a request failed", request_id=request_id.decode(), method=method, path=path)
            if not status:
                fault = InternalError(f"the server failed; its log has the cause under {request_id.decode()}")
                await error_reply(fault, scope)(scope, receive, tagged)
        finally:
            exchange.release()
            seconds = perf_counter() - started
            service.metrics.count_request(route or getattr(scope.get("route"), "path", "other"), status, seconds)
            if self._access_log:
                fields = {"method": method, "path": path, "status": status, "ms": round(seconds * 1e3, 3)}
                log.info("request", request_id=request_id.decode(), **fields)

    def _match(self, path: str) -> tuple[str, Endpoint, tuple[str, ...]] | None:
        for match, route, endpoint in self._shortcuts:
            if found := match(path):
                return route, endpoint, found.groups()
        return None

    def _request_id(self, exchange: Exchange) -> bytes:
        given = exchange.headers.get(b"x-request-id")
        return given if given and _REQUEST_ID.fullmatch(given) else self._id_format % next(self._serial)
