"""The catalog, which changes whole and atomically, and what every kind of store does."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import msgspec

from engine.graph.model import Graph
from service.errors import StoreUnavailable

FORMAT = 1
CATALOG = "catalog.json"
SUFFIX = ".graph"
ORPHAN_S = 24 * 3600
"""A file that the catalog doesn't list may be an upload in progress, until it is this old."""


class File(msgspec.Struct, frozen=True):
    name: str
    bytes: int


class Name(msgspec.Struct, frozen=True):
    graph_id: str
    warm: list[dict[str, list[int]]] = []
    """Input shapes that each replica compiles for before it follows the name."""
    unloaded: bool = False
    """Whether a client of /v2 has taken it out of service there."""


class Catalog(msgspec.Struct):
    format: int = FORMAT
    graphs: dict[str, File] = {}
    names: dict[str, Name] = {}

    def names_of(self, graph_id: str) -> list[str]:
        return sorted(name for name, target in self.names.items() if target.graph_id == graph_id)


class _Header(msgspec.Struct):
    format: int


def decode_catalog(data: bytes) -> Catalog:
    try:
        found = msgspec.json.decode(data, type=_Header).format
        if found != FORMAT:
            raise StoreUnavailable(f"the graph store has format {found}, and this release reads format {FORMAT}")
        return msgspec.json.decode(data, type=Catalog)
    except msgspec.MsgspecError as error:
        raise StoreUnavailable(f"the graph store's {CATALOG} is damaged: {error}") from None


def file_name(graph: Graph) -> str:
    """Unique to one upload, so that deleting a graph can't take the file of another replica's upload of it."""
    return f"{graph.id}-{secrets.token_hex(4)}{SUFFIX}"


class Store(ABC):
    """Its methods block, and any number of processes may call them at once."""

    @abstractmethod
    def read(self) -> Catalog:
        """The catalog as it is now. It is the same object for as long as nothing changes, and must not be edited."""

    @abstractmethod
    def update(self, edit: Callable[[Catalog], None]) -> Catalog:
        """Edits the newest catalog, with no other change in between. `edit` may be called more than once."""

    @abstractmethod
    def put(self, graph: Graph) -> File:
        """Writes a file that lasts."""

    @abstractmethod
    def get(self, file: File) -> Graph:
        """The graph, with its weights mapped. It outlives its file."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def files(self) -> Iterator[tuple[str, float]]:
        """Each graph file's name and age in seconds."""

    def sweep(self) -> None:
        """Removes what interrupted uploads and deletions left."""
        listed = {file.name for file in self.read().graphs.values()}
        if listed:  # with no catalog, the files are all that is left of someone's graphs
            for name in [name for name, age in self.files() if name not in listed and age > ORPHAN_S]:
                self.remove(name)
