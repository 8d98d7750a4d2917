"""Hash-consing: equal IR nodes are one object, so comparing and hashing them costs nothing."""

from threading import RLock
from typing import Any, TypeVar
from weakref import WeakValueDictionary
from zlib import crc32

T = TypeVar("T")

_nodes: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()
_lock = RLock()


def fingerprint(field: object) -> int:
    if isinstance(field, Interned):
        return field.order
    if isinstance(field, int):
        return field * 2 + 1  # hash(-1) equals hash(-2)
    if isinstance(field, tuple):
        return hash(tuple([fingerprint(item) for item in field]))
    return crc32(repr(field).encode())


class _Interning(type):
    def __call__(cls: type[T], *fields: Any) -> T:
        key = (cls, *fields)
        node: T | None = _nodes.get(key)
        if node is None:
            node = type.__call__(cls, *fields)
            if not hasattr(cls, "order"):
                vars(node)["order"] = fingerprint((cls.__name__, *fields))
            with _lock:
                node = _nodes.setdefault(key, node)
        assert node is not None
        return node


class Interned(metaclass=_Interning):
    """Base of frozen dataclasses that are built from positional, hashable fields."""

    order: int
    """A sort key that depends on the structure alone, so that every process generates the same source.

    It is set when a node is made, so that it never recurses, unless the class computes it on demand.
    """
