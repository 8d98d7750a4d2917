"""A device's memory, and how tensors get in and out of it.

Copies are only enqueued. What they need stays in a list, `held`, which the caller keeps until it has waited.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, TypeAlias, cast

import numpy as np
import pyopencl as cl

# enqueue_copy takes some microseconds to choose between these two.
from pyopencl._cl import _enqueue_read_buffer, _enqueue_write_buffer

from engine.dtypes import Array
from engine.errors import LimitExceeded
from engine.runtime.blocks import Arena, Block, Lease, Pool
from engine.runtime.ledger import Charge, Ledger

STAGE_BYTES = 32 << 10
"""A tensor of up to this size is quicker to copy than to find a buffer for."""
ALIGNMENT = 128
HUGE_PAGE = 2 << 20
PIECE_BYTES = 1 << 20

Argument: TypeAlias = "cl.Buffer | cl.SVM[Any]"

_IN_PLACE = cl.mem_flags.USE_HOST_PTR
_READ_IN_PLACE = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.READ_ONLY


@dataclass(frozen=True, slots=True)
class Stage:
    """A lasting place for a small tensor: a buffer, and the host's copy of it."""

    buffer: cl.Buffer
    host: Array
    blocks: tuple[Block, ...]
    is_copied: bool
    """False where they are the same memory."""


class Memory(ABC):
    shared: ClassVar[bool]
    """Whether the host and the device see the same bytes."""

    def __init__(self, queue: cl.CommandQueue, ledger: Ledger) -> None:
        self.queue = queue
        self.context = queue.context
        self.ledger = ledger
        self.arena = Arena(self.allocate)
        self.pool = Pool(self.allocate)
        self._largest = queue.device.max_mem_alloc_size
        self._stages: list[Stage] = []
        ledger.evictors[:0] = [self.pool.clear, self.arena.clear]

    def stage(self, number: int) -> Stage:
        while len(self._stages) <= number:
            self._stages.append(self.new_stage())
        return self._stages[number]

    def push(self, buffer: cl.Buffer, data: Array, offset: int = 0) -> cl.Event:
        return _enqueue_write_buffer(self.queue, buffer, data, offset, None, False)

    def pull(self, buffer: cl.Buffer, data: Array) -> cl.Event:
        return _enqueue_read_buffer(self.queue, buffer, data, 0, None, False)

    def _charge(self, ledger: Ledger, nbytes: int) -> Charge:
        self._check_size(nbytes)
        return ledger.charge(nbytes)

    def _check_size(self, nbytes: int) -> None:
        if nbytes > self._largest:
            raise LimitExceeded(f"a tensor takes {nbytes:,} bytes, and the device's limit for one is {self._largest:,}")

    def allocate_together(self, sizes: Sequence[int]) -> list[Block]:
        """Blocks that will be freed at about the same time."""
        return [self.allocate(nbytes) for nbytes in sizes]

    @abstractmethod
    def allocate(self, nbytes: int) -> Block: ...

    @abstractmethod
    def new_stage(self) -> Stage: ...

    @abstractmethod
    def constant(self, array: Array) -> Block:
        """A block with the bytes of an array that never changes."""

    @abstractmethod
    def store(self, array: Array, held: list[object]) -> Lease:
        """A copy of the array."""

    @abstractmethod
    def send(self, array: Array, held: list[object]) -> Argument:
        """A kernel argument with the array's bytes, for one run."""

    @abstractmethod
    def fetch(self, lease: Lease, shape: tuple[int, ...], dtype: np.dtype[Any], held: list[object]) -> Array:
        """An array that has the tensor's values after the next wait."""


class SharedMemory(Memory):
    """For a CPU, whose kernels work on the host's arrays where they lie."""

    shared = True

    def __init__(self, queue: cl.CommandQueue, ledger: Ledger) -> None:
        super().__init__(queue, ledger)
        self._takes_pointers = False
        """Intel's runtime copies an array to make a buffer of it, unless it is aligned. A pointer is used as it is."""
        with suppress(cl.Error):  # OpenCL 1.2 doesn't know the question
            self._takes_pointers = bool(queue.device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_SYSTEM)

    def allocate(self, nbytes: int) -> Block:
        return self.allocate_together([nbytes])[0]

    def allocate_together(self, sizes: Sequence[int]) -> list[Block]:
        """They share one allocation, so that small ones get huge pages too."""
        self._check_size(max(sizes))
        starts = list(accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))
        charge = self.ledger.charge(starts[-2] + sizes[-1])
        alignment = HUGE_PAGE if charge.nbytes >= HUGE_PAGE else ALIGNMENT  # NumPy asks for huge pages from 4 MiB
        padded = np.empty(charge.nbytes + alignment, np.uint8)
        aligned = padded[-padded.ctypes.data % alignment :]
        parts = [aligned[start : start + size] for start, size in zip(starts, sizes)]
        return [Block(cl.Buffer(self.context, _IN_PLACE, 0, part), part, charge) for part in parts]

    def new_stage(self) -> Stage:
        block = self.allocate(STAGE_BYTES)
        assert block.host is not None
        return Stage(block.buffer, block.host, (block,), is_copied=False)

    def constant(self, array: Array) -> Block:
        data = _bytes_of(array)
        if data.ctypes.data % ALIGNMENT == 0:
            return Block(cl.Buffer(self.context, _READ_IN_PLACE, 0, data), data, self._charge(self.ledger, data.size))
        block = self.allocate(data.size)
        assert block.host is not None
        block.host[:] = data
        return block

    def store(self, array: Array, held: list[object]) -> Lease:
        lease = self.pool.take(array.nbytes)
        lease.array(array.shape, array.dtype)[...] = array
        return lease

    def send(self, array: Array, held: list[object]) -> Argument:
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            held.append(lease := self.store(array, held))
            return lease.buffer
        if self._takes_pointers:
            # pyopencl asks for writable memory, though no kernel writes an input.
            first: Any = array if flags.writeable else ctypes.c_char.from_address(array.ctypes.data)
            return cl.SVM(first)
        held.append(buffer := cl.Buffer(self.context, _READ_IN_PLACE, 0, array))
        return buffer

    def fetch(self, lease: Lease, shape: tuple[int, ...], dtype: np.dtype[Any], held: list[object]) -> Array:
        return lease.array(shape, dtype)


class SeparateMemory(Memory):
    """For a GPU, which copies to and from pinned pages at several times the speed of ordinary ones."""

    shared = False

    def __init__(self, queue: cl.CommandQueue, ledger: Ledger, host_ledger: Ledger) -> None:
        super().__init__(queue, ledger)
        self._host_ledger = host_ledger
        self._pinned = Pool(self._allocate_pinned)
        host_ledger.evictors.insert(0, self._pinned.clear)

    def allocate(self, nbytes: int) -> Block:
        charge = self._charge(self.ledger, nbytes)
        return Block(cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes), None, charge)

    def _allocate_pinned(self, nbytes: int) -> Block:
        charge = self._charge(self._host_ledger, nbytes)
        buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        mapped: Any = cl.enqueue_map_buffer(self.queue, buffer, access, 0, (nbytes,), np.dtype(np.uint8))
        return Block(buffer, mapped[0], charge)

    def new_stage(self) -> Stage:
        block, pinned = self.allocate(STAGE_BYTES), self._allocate_pinned(STAGE_BYTES)
        assert pinned.host is not None
        return Stage(block.buffer, pinned.host, (block, pinned), is_copied=True)

    def constant(self, array: Array) -> Block:
        block = self.allocate(array.nbytes)
        self.push(block.buffer, _bytes_of(array)).wait()
        return block

    def store(self, array: Array, held: list[object]) -> Lease:
        """Goes piece by piece, so that one is on its way while the next is being staged."""
        data = _bytes_of(array)
        lease, pinned = self.pool.take(data.size), np.asarray(self._pinned.take(data.size))
        for start in range(0, data.size, PIECE_BYTES):
            piece = pinned[start : start + PIECE_BYTES]
            piece[:] = data[start : start + PIECE_BYTES]
            held.append(self.push(lease.buffer, piece, start))
        return lease

    def send(self, array: Array, held: list[object]) -> Argument:
        held.append(lease := self.store(array, held))
        return lease.buffer

    def fetch(self, lease: Lease, shape: tuple[int, ...], dtype: np.dtype[Any], held: list[object]) -> Array:

        pinned = np.asarray(self._pinned.take(lease.nbytes))
        if lease.nbytes:
            held.append(self.pull(lease.buffer, pinned))
        return np.ndarray(shape, dtype, pinned)


def _bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
