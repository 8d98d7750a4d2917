"""An OpenCL device: its queue, its memory, and what its driver's errors mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from engine.dtypes import Array
from engine.errors import DeviceLost, IndexOutOfRange, LimitExceeded
from engine.plan import BAD_INDEX, NOT_FINITE, Target
from engine.runtime import host
from engine.runtime.blocks import Block
from engine.runtime.device import Device, DeviceTensor, Value
from engine.runtime.discovery import context_of, is_cpu
from engine.runtime.host_buffers import NEAR_BYTES, host_stage
from engine.runtime.ledger import Ledger
from engine.runtime.memory import Memory, SeparateMemory, SharedMemory, Stage
from engine.runtime.probe import probed
from engine.runtime.workload import NotFinite

_OWN_THREAD, _OWN_THREAD_PROPERTY = "cl_intel_exec_by_local_thread", 1 << 31
"""An extension for queues whose kernels run in the thread that enqueues them."""
_TINY_OPERATIONS = 1 << 18
_MOST_NEAR = 16


class OpenCLDevice(Device):
    """Listing one costs nothing. `open` makes its context, which may take hundreds of megabytes."""

    queue: cl.CommandQueue
    memory: Memory
    status: "Status"

    def __init__(self, id: str, handle: cl.Device, target: Target, ledger: Ledger, host_ledger: Ledger) -> None:
        kind = "cpu" if is_cpu(handle) else "gpu"
        super().__init__(id, handle.name.strip(), kind, handle.platform.name, ledger, host_ledger)
        self.handle = handle
        self._listed_target = target
        self.constants: WeakValueDictionary[tuple[str, str], Block] = WeakValueDictionary()
        """The weights, tables and prepared buffers that some workload holds, by kind and key."""
        self._is_open = False
        self._near: dict[int, Stage | None] = {}

    @cached_property
    def target(self) -> Target:
        return self._listed_target if self.kind == "cpu" else probed(self._listed_target, context_of(self.id))

    @property
    def build_options(self) -> list[str]:
        exact = self.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        return ["-cl-std=CL1.2", "-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]

    @property
    def fingerprint(self) -> str:
        """Equal for devices that can run each other's binaries."""
        driver = [self.platform, self.handle.platform.version, self.name, self.handle.driver_version]
        return repr([*driver, self.build_options, host.cpu_features() if self.kind == "cpu" else ""])

    def queue_for(self, groups: int, operations: int) -> cl.CommandQueue:
        """For a run whose widest launch has `groups`. Waking a CPU's workers would take longer than a tiny one."""
        is_tiny = groups <= 1 and operations <= _TINY_OPERATIONS and self.memory.shared
        return self._own_thread_queue if is_tiny and _OWN_THREAD in self.target.features else self.queue

    def stage_for(self, number: int, nbytes: int, operations: int) -> Stage:
        """Where a run's small tensor number `number` goes. Only a tiny run reads little enough to use the host's."""
        if self.memory.shared or nbytes > NEAR_BYTES or operations > _TINY_OPERATIONS or number >= _MOST_NEAR:
            return self.memory.stage(number)
        if number not in self._near:
            self._near[number] = host_stage(self.queue)
        return self._near[number] or self.memory.stage(number)

    @cached_property
    def _own_thread_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.queue.context, properties=cast(cl.command_queue_properties, _OWN_THREAD_PROPERTY))

    def open(self) -> None:
        if self._is_open:
            return
        with self.lock:
            if self._is_open:
                return
            self.queue = cl.CommandQueue(context_of(self.id))
            if self.kind == self.target.family == "cpu":
                self.memory = SharedMemory(self.queue, self.ledger)
            else:
                self.memory = SeparateMemory(self.queue, self.ledger, self.host_ledger)
            self.status = Status(self.memory)
            self._is_open = True

    def resident(self, value: Value) -> Value:
        self.open()
        return value if self.memory.shared or isinstance(value, DeviceTensor) else self.upload(value)

    def upload(self, array: Array) -> DeviceTensor:
        self.open()
        copies: list[Any] = []
        with self.translating_errors():
            lease = self.memory.store(array, copies)
            for event in copies:
                event.wait()
        return DeviceTensor(self, array.shape, array.dtype, array.nbytes, lease)

    def download(self, tensor: DeviceTensor) -> Array:
        """It takes no lock, so runs on two devices can each read a tensor of the other's."""
        copies: list[Any] = []
        with self.translating_errors():
            array = self.memory.fetch(tensor.memory, tensor.shape, tensor.dtype, copies)
            for event in copies:
                event.wait()
        array.flags.writeable = False
        return array

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.recover(error)
            raise

    def recover(self, error: BaseException) -> None:
        """Waits for what was enqueued, so that its memory can be let go. Raises if the device is at fault."""
        try:
            with self.lock:
                self.queue.finish()
                self.status.clear()
        except cl.Error:
            self.lost = True
            raise DeviceLost(f"the device {self.id} no longer responds: {error}") from error
        if isinstance(error, MemoryError | cl.MemoryError):
            raise LimitExceeded(
                f"{self.id} ran out of memory, so FUSEWIRE_MEMORY_BYTES is too high: {error}"
            ) from error


class Status:
    """The words that kernels set when something is wrong. They are zero between runs."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        nearby = None if memory.shared else host_stage(memory.queue)
        self._stage = nearby or memory.new_stage()
        self.is_copied = self._stage.is_copied
        """Whether the host has to fetch the words to see them."""
        self.buffer = self._stage.buffer
        self.words = self._stage.host[:8].view(np.int32)
        self.flags = self.words.data.cast("B").cast("q")
        """Both words as one number, for a quick look."""
        self.clear()

    def clear(self) -> None:
        if self.is_copied:
            self._memory.push(self.buffer, np.zeros_like(self.words)).wait()
        self.words[:] = 0

    def check(self) -> None:
        """Raises what the host's copy of the words reports."""
        if self.words[NOT_FINITE]:
            raise NotFinite
        if self.words[BAD_INDEX]:
            raise IndexOutOfRange("an index is out of range for the axis that it selects from")
