"""Counts the requests and the bytes that the server holds. Only the event loop uses it."""

from service.errors import Overloaded
from service.settings import Settings


class Capacity:
    def __init__(self, settings: Settings) -> None:
        self.requests = 0
        self.bytes = 0
        self._max_requests = settings.queue_requests
        self._max_bytes = settings.queue_bytes

    def check(self, more_bytes: int, own_bytes: int) -> None:
        """A body that is alone always fits, since waiting would not help it."""
        if self.requests >= self._max_requests:
            raise Overloaded(f"{self.requests} requests are in the queue (setting FUSEWIRE_QUEUE_REQUESTS)")
        if self.bytes + more_bytes > self._max_bytes and self.bytes > own_bytes:
            raise Overloaded(f"{self.bytes:,} bytes are in the queue (setting FUSEWIRE_QUEUE_BYTES)")
