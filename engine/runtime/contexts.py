"""Contexts: named tensors that stay on a device between runs."""

import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from engine.dtypes import Array
from engine.errors import Conflict, ContextNotFound, LimitExceeded, TensorNotFound, quoted, suggestion
from engine.graph.model import Graph
from engine.runtime.device import Device, DeviceTensor, Value
from engine.runtime.limits import Limits, past


@dataclass(frozen=True)
class Ref:
    """Stands for a context's tensor among a run's inputs."""

    name: str


class Context:
    """Changes are made one at a time, and each replaces tensors whole, so a reader never sees one change."""

    def __init__(self, id: str, device: Device, limits: Limits) -> None:
        self.id = id
        self.version = 0
        self.tensors: Mapping[str, DeviceTensor] = {}
        self._device = device
        self._limits = limits
        self._lock = threading.RLock()
        self._users = 0
        self._used_at = monotonic()

    @property
    def expires_in_s(self) -> float:
        return self._limits.context_idle_s - (0 if self._users else monotonic() - self._used_at)

    def touch(self) -> None:
        self._used_at = monotonic()

    def tensor(self, name: str) -> DeviceTensor:
        tensors = self.tensors
        if name not in tensors:
            raise TensorNotFound(f"the context has no tensor {quoted(name)}{suggestion(name, tensors)}")
        return tensors[name]

    def values_for(self, graph: Graph, inputs: Mapping[str, Array | Ref]) -> dict[str, Value]:
        """A run's inputs. One that is left out is the tensor of its own name."""
        given = {**{name: Ref(name) for name in graph.inputs}, **inputs}
        return {name: self.tensor(x.name) if isinstance(x, Ref) else x for name, x in given.items()}

    def read(self, name: str) -> Array:
        return self.tensor(name).numpy()

    def write(self, arrays: Mapping[str, Array], if_version: int | None = None) -> int:
        """Stores copies of `arrays`, and returns the new version."""
        with self.held(if_version):
            self._check_room({name: array.nbytes for name, array in arrays.items()})
            return self.commit({name: self._device.upload(array) for name, array in arrays.items()})

    def delete(self, name: str, if_version: int | None = None) -> int:
        with self.held(if_version):
            self.tensor(name)
            self.tensors = {other: tensor for other, tensor in self.tensors.items() if other != name}
            self.version += 1
            return self.version

    @contextmanager
    def held(self, if_version: int | None = None) -> Iterator[None]:
        """Keeps others from changing the context, and keeps it from expiring."""
        with self._lock:
            if if_version is not None and if_version != self.version:
                raise Conflict(f"the context is at version {self.version}, and if_version is {if_version}")
            self._users += 1
            try:
                yield
            finally:
                self.touch()
                self._users -= 1

    def _check_room(self, sizes: Mapping[str, int]) -> None:
        """Refuses tensors of these byte sizes if they would take the context past its limit."""
        sizes = {**{name: tensor.nbytes for name, tensor in self.tensors.items()}, **sizes}
        for needed, unit, limit in (
            (sum(sizes.values()), "bytes", self._limits.context_bytes),
            (len(sizes), "tensors", self._limits.context_tensors),
        ):
            if needed > limit:
                raise LimitExceeded(past(f"the context would hold {needed:,} {unit}", f"context_{unit}", limit))

    def commit(self, tensors: Mapping[str, DeviceTensor]) -> int:
        if tensors:
            self._check_room({name: tensor.nbytes for name, tensor in tensors.items()})
            self.tensors = {**self.tensors, **tensors}
            self.version += 1
        return self.version


class Contexts:
    def __init__(self, device: Device, limits: Limits) -> None:
        self._device = device
        self._limits = limits
        self._contexts: dict[str, Context] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._contexts)

    def create(self, tensors: Mapping[str, Array] | None = None, id: str | None = None) -> Context:
        self.expire()
        context = Context(id or secrets.token_urlsafe(24), self._device, self._limits)
        context.write(tensors or {})
        context.version = 0
        with self._lock:
            if context.id in self._contexts:
                raise Conflict("a context with this id exists")
            if len(self._contexts) >= self._limits.contexts:
                raise LimitExceeded(past("there would be one context too many", "contexts", self._limits.contexts))
            self._contexts[context.id] = context
        return context

    def get(self, id: str) -> Context:
        context = self._contexts.get(id)
        if context is None or context.expires_in_s <= 0:
            raise ContextNotFound("there is no such context: it was deleted, or it expired")
        context.touch()
        return context

    def delete(self, id: str) -> None:
        self.get(id)
        with self._lock:
            self._contexts.pop(id, None)

    def expire(self) -> None:
        """Frees the contexts that have been idle for too long."""
        with self._lock:
            self._contexts = {id: context for id, context in self._contexts.items() if context.expires_in_s > 0}
