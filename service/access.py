"""Who may do what. Every route needs a key, where there are keys, unless it is listed here as open."""

import ipaddress
import re
import secrets
from functools import lru_cache

from engine.errors import quoted
from service.errors import Forbidden, ForbiddenOrigin, Unauthorized
from service.exchange import Current
from service.settings import Settings

DOCS_STATIC = "/docs/static"
OPEN_PATHS = {"/", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/docs", "/openapi.json"}
OPEN_FOLDERS = (f"{DOCS_STATIC}/", "/playground/")

_HOST = re.compile(rb"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[^:\[\]]+))(?::\d*)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def lacks_a_key(settings: Settings) -> bool:
    """Whether the server has to make up its own."""
    exposed = not (is_loopback(settings.host) or settings.no_auth)
    return settings.api_key is None and (exposed or settings.run_key is not None)


class Access:
    def __init__(self, settings: Settings) -> None:
        self._api_key = (settings.api_key or "").encode()
        self._run_key = (settings.run_key or "").encode()
        self._local_only = not (settings.api_key or settings.no_auth)
        self._origins = {origin.encode() for origin in settings.cors_origin}

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> bool:
        """Refuses a request, or says whether it may change the store."""
        if self._local_only and not _names_loopback(headers.get(b"host", b"localhost")):
            host = quoted(headers[b"host"].decode("latin-1"))
            raise ForbiddenOrigin(f"with no key, the server answers only to localhost, and the Host is {host}")
        if b"origin" in headers:
            self._check_origin(headers)
        if not self._api_key:
            return True
        if method in ("GET", "HEAD") and (path in OPEN_PATHS or path.startswith(OPEN_FOLDERS)):
            return False
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not (key := key.strip()):
            raise Unauthorized("send a key, as the header 'Authorization: Bearer KEY'")
        if secrets.compare_digest(key, self._api_key):
            return True
        if secrets.compare_digest(key, self._run_key):
            return False
        raise Unauthorized("the key is wrong")

    def _check_origin(self, headers: dict[bytes, bytes]) -> None:
        """A page can't forge Sec-Fetch-Site, which knows the server's own pages even where a proxy changes Host."""
        origin = headers[b"origin"].lower()
        is_own = origin.partition(b"://")[2] == headers.get(b"host", b"?").lower()
        if not (is_own or headers.get(b"sec-fetch-site") == b"same-origin" or self._origins & {origin, b"*"}):
            named = quoted(origin.decode("latin-1"))
            raise ForbiddenOrigin(f"the origin {named} is not listed (setting FUSEWIRE_CORS_ORIGIN)")


async def require_api_key(exchange: Current) -> None:
    """A dependency of the routes that change the store."""
    if not exchange.may_store:
        raise Forbidden("the run key can't store, rename or delete graphs")


@lru_cache(64)
def _names_loopback(host: bytes) -> bool:
    found = _HOST.fullmatch(host)
    return found is not None and is_loopback((found["v6"] or found["name"]).decode("latin-1"))
