"""Sends a context's requests to the replica that holds it, and a graph's to replicas where it is warm."""

import hashlib
import pickle
import re
from typing import Any

from cachetools import LRUCache
from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica
from starlette.datastructures import Headers

REMEMBERED_CONTEXTS = 100_000

_CONTEXT = re.compile(r"/v1/contexts/([^/]+)")
_GRAPH = re.compile(r"/(?:v1/graphs|v2/models)/([^/]+)")


class AffinityRouter(RequestRouter):
    """Replicas are ranked by rendezvous hashing, on which all proxies agree without talking."""

    def initialize_state(self, **_: Any) -> None:
        self._homes: LRUCache[str, ReplicaID] = LRUCache(REMEMBERED_CONTEXTS)

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        """Gives groups in order of preference. Ray takes the least busy replica of the first group that has room."""
        if pending_request is None or not candidate_replicas:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        if not pending_request.metadata.is_http_request:
            return [candidate_replicas]
        scope = pickle.loads(pending_request.args[0]).asgi_scope  # as this same proxy has just packed it
        headers, path = Headers(scope=scope), scope["path"]
        if context := headers.get("x-fusewire-context") or _found(_CONTEXT, path):
            return [[self._home(context, candidate_replicas)]]
        if graph := _found(_GRAPH, path) or headers.get("x-graph-id"):
            return [[replica] for replica in _ranked(graph, candidate_replicas)]
        return [candidate_replicas]

    def _home(self, context: str, replicas: list[RunningReplica]) -> RunningReplica:
        """A context can't move, so it keeps its replica when a new one outranks that."""
        known = self._homes.get(context)
        home = next((replica for replica in replicas if replica.replica_id == known), None)
        home = home or _ranked(context, replicas)[0]
        self._homes[context] = home.replica_id
        return home


def _found(pattern: re.Pattern[str], path: str) -> str | None:
    match = pattern.search(path)
    return match[1] if match else None


def _ranked(key: str, replicas: list[RunningReplica]) -> list[RunningReplica]:
    return sorted(
        replicas, key=lambda replica: hashlib.sha256(f"{replica.replica_id.unique_id} {key}".encode()).digest()
    )
