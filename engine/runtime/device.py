"""What all devices have in common, and tensors that stay on one."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from engine.dtypes import Array
from engine.runtime.ledger import Ledger


@dataclass(frozen=True, eq=False, slots=True)
class DeviceTensor:
    """A row-major tensor in a device's memory. It never changes, and is freed when nothing refers to it."""

    device: Device
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int
    memory: Any

    def numpy(self) -> Array:
        return self.device.download(self)


Value: TypeAlias = Array | DeviceTensor


def on_host(value: Value) -> Array:
    return value.numpy() if isinstance(value, DeviceTensor) else value


class Device(ABC):
    def __init__(self, id: str, name: str, kind: str, platform: str, ledger: Ledger, host_ledger: Ledger) -> None:
        self.id = id
        self.name = name
        self.kind = kind
        """`cpu`, `gpu` or `reference`."""
        self.platform = platform
        self.ledger = ledger
        self.host_ledger = host_ledger
        self.lost = False
        self.lock = threading.RLock()
        """Held for the whole of a run, since runs share the device's queue and arena."""

    @property
    def bytes_in_use(self) -> int:
        """Devices that use the host's memory share this count, and its limit."""
        return self.ledger.used

    @property
    def memory_bytes(self) -> int:
        return self.ledger.limit

    @property
    def idle(self) -> bool:
        """Whether a run could start now, with no wait."""
        if not self.lock.acquire(blocking=False):
            return False
        self.lock.release()
        return True

    def resident(self, value: Value) -> Value:
        """The value where this device's kernels read it with no transfer."""
        return value

    @abstractmethod
    def upload(self, array: Array) -> DeviceTensor:
        """A copy of `array` on this device."""

    @abstractmethod
    def download(self, tensor: DeviceTensor) -> Array:
        """The tensor's values, which the caller must not change."""
