"""A store in a folder, which may be shared. Changes are made under a file lock, and synced before they are seen."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from engine.errors import CorruptGraph
from engine.graph.model import Graph
from engine.graph.storage import load, save
from service.errors import disk_errors
from service.store.catalog import CATALOG, SUFFIX, Catalog, File, Store, decode_catalog, file_name

LOCK_WAIT_S = 120


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last = (b"", Catalog())

    def read(self) -> Catalog:
        data = self._catalog_bytes()
        if data != self._last[0]:
            self._last = (data, decode_catalog(data))
        return self._last[1]

    def update(self, edit: Callable[[Catalog], None]) -> Catalog:
        with disk_errors(), FileLock(self._folder / "catalog.lock", timeout=LOCK_WAIT_S):
            catalog = decode_catalog(self._catalog_bytes())
            edit(catalog)
            draft = self._folder / "catalog.draft"
            draft.write_bytes(msgspec.json.encode(catalog))
            _sync(draft)
            draft.replace(self._folder / CATALOG)
            _sync(self._folder)
        return catalog

    def put(self, graph: Graph) -> File:
        path = self._folder / file_name(graph)
        with disk_errors():
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                save(graph, path)
                _sync(path)
            except OSError:
                path.unlink(missing_ok=True)
                raise
            return File(path.name, path.stat().st_size)

    def get(self, file: File) -> Graph:
        with disk_errors():
            try:
                return load(self._folder / Path(file.name).name)
            except FileNotFoundError:
                raise CorruptGraph("the graph's file is gone from the store; send the graph again") from None

    def remove(self, name: str) -> None:
        with disk_errors():
            (self._folder / Path(name).name).unlink(missing_ok=True)

    def files(self) -> Iterator[tuple[str, float]]:
        for path in self._folder.glob(f"*{SUFFIX}"):
            with suppress(FileNotFoundError):
                yield path.name, time.time() - path.stat().st_mtime

    def _catalog_bytes(self) -> bytes:
        with disk_errors():
            try:
                return (self._folder / CATALOG).read_bytes()
            except FileNotFoundError:
                return msgspec.json.encode(Catalog())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
