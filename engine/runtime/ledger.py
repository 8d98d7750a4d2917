"""Counts memory in use, since drivers grant more than the machine has."""

import threading
from collections.abc import Callable

from engine.errors import LimitExceeded
from engine.runtime.limits import past


class Ledger:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.evictors: list[Callable[[], bool]] = []
        """Each lets go of something and returns true, until it has nothing left. The first are asked first."""
        self._lock = threading.RLock()  # a finalizer may release memory while its thread holds the lock

    def charge(self, nbytes: int) -> "Charge":
        """Makes room by evicting if need be, and refuses if that is not enough."""
        while True:
            with self._lock:
                if self.used + nbytes <= self.limit:
                    self.used += nbytes
                    return Charge(self, nbytes)
            if nbytes > self.limit or not any(evict() for evict in self.evictors):
                need = f"{nbytes:,} more bytes are needed beside the {self.used:,} in use"
                raise LimitExceeded(past(need, "memory_bytes", self.limit))

    def release(self, nbytes: int) -> None:
        with self._lock:
            self.used -= nbytes


class Charge:
    """Bytes that count as used for as long as this object lives."""

    __slots__ = ("_ledger", "nbytes")

    def __init__(self, ledger: Ledger, nbytes: int) -> None:
        self._ledger = ledger
        self.nbytes = nbytes

    def __del__(self) -> None:
        self._ledger.release(self.nbytes)
