"""A store in a bucket. The catalog is replaced only if nobody else has replaced it since it was read."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from obstore.exceptions import AlreadyExistsError, BaseError, NotModifiedError, PreconditionError
from obstore.store import from_url

from engine.errors import CorruptGraph
from engine.graph.model import Graph
from engine.graph.storage import load, save
from service.errors import StoreUnavailable, disk_errors
from service.logs import log
from service.store.catalog import CATALOG, SUFFIX, Catalog, File, Store, decode_catalog, file_name

ATTEMPTS = 20


class BucketStore(Store):
    def __init__(self, url: str) -> None:
        with _bucket_errors():
            retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
            self._bucket = from_url(url) if url.startswith("memory:") else from_url(url, retry_config=retries)
        self._last: tuple[str | None, Catalog] = (None, Catalog())

    def read(self) -> Catalog:
        tag, catalog = self._last
        with _bucket_errors():
            try:
                found = self._bucket.get(CATALOG, options={"if_none_match": tag} if tag else {})
            except NotModifiedError:
                return catalog
            except FileNotFoundError:
                return Catalog() if tag else catalog
            tag, catalog = self._last = (found.meta["e_tag"], decode_catalog(bytes(found.bytes())))
        return catalog

    def update(self, edit: Callable[[Catalog], None]) -> Catalog:
        with _bucket_errors():
            for attempt in range(ATTEMPTS):
                catalog, unchanged = self._read_for_update()
                edit(catalog)
                with suppress(AlreadyExistsError, PreconditionError):
                    self._bucket.put(CATALOG, msgspec.json.encode(catalog), mode=unchanged)
                    return catalog
                time.sleep(random.uniform(0, 0.02 * attempt))
        raise StoreUnavailable("other replicas kept changing the graph store; try again")

    def _read_for_update(self) -> tuple[Catalog, Any]:
        try:
            found = self._bucket.get(CATALOG)
        except FileNotFoundError:
            return Catalog(), "create"
        version = {key: value for key, value in found.meta.items() if key in ("e_tag", "version") and value}
        return decode_catalog(bytes(found.bytes())), version

    def put(self, graph: Graph) -> File:
        with disk_errors(), TemporaryDirectory() as folder, _bucket_errors():
            path = Path(folder, file_name(graph))
            save(graph, path)
            self._bucket.put(path.name, path)
            return File(path.name, path.stat().st_size)

    def get(self, file: File) -> Graph:
        with disk_errors(), TemporaryDirectory() as folder, _bucket_errors():
            path = Path(folder, "download")
            try:
                chunks = self._bucket.get(file.name)
            except FileNotFoundError:
                raise CorruptGraph("the graph's file is gone from the store; send the graph again") from None
            with path.open("wb") as download:
                download.writelines(chunks)
            return load(path)

    def remove(self, name: str) -> None:
        with _bucket_errors(), suppress(FileNotFoundError):
            self._bucket.delete(name)

    def files(self) -> Iterator[tuple[str, float]]:
        with _bucket_errors():
            for found in self._bucket.list_with_delimiter()["objects"]:
                if found["path"].endswith(SUFFIX):
                    yield found["path"], time.time() - found["last_modified"].timestamp()


@contextmanager
def _bucket_errors() -> Iterator[None]:
    """The cause names hosts and accounts, so it goes to the log and not to the caller."""
    try:
        yield
    except BaseError as error:
        log.error("the bucket failed", cause=str(error))
        raise StoreUnavailable("the graph store's bucket failed; the server's log has the cause") from error
