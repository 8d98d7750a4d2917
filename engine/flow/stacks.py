"""Gathers a loop's scan output, in time and memory that are linear in the trips."""

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidTensor
from engine.runtime.budget import Budget


class Stack:
    def __init__(self, budget: Budget, trips: int | None) -> None:
        """Where the number of trips is not known ahead, the room doubles each time that it runs out."""
        self.count = 0
        self._budget = budget
        self._trips = trips
        self._room: Array = np.empty(0)
        self._charge: object = None

    def append(self, element: Array) -> None:
        room = self._room
        if self.count and (element.shape != room.shape[1:] or element.dtype != room.dtype):
            first, now = f"{room.dtype}{list(room.shape[1:])}", f"{element.dtype}{list(element.shape)}"
            raise InvalidTensor(f"a scan output is {first} in the first trip, and {now} in trip {self.count}")
        if self.count == len(room):
            self._grow(element)
        self._room[self.count] = element
        self.count += 1

    def array(self) -> Array:
        self._room[self.count :] = 0  # it stays reachable through the result, and may hold another caller's data
        return self._room[: self.count]

    def _grow(self, element: Array) -> None:
        length = self._trips or max(1, 2 * self.count)
        self._budget.check(length * element.nbytes, 0, "a loop's scan output")
        charge = self._budget.device.host_ledger.charge(length * element.nbytes)
        room = np.empty((length, *element.shape), element.dtype)
        if self.count:
            room[: self.count] = self._room
        self._room, self._charge = room, charge
