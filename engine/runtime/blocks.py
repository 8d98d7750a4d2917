"""Blocks of memory, and the two ways in which they are reused. Dropping the last reference is what frees one."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from engine.dtypes import Array
from engine.runtime.ledger import Charge

IDLE_BYTES = 256 << 20
"""A pool that must allocate first frees its idle blocks, if they come to more than this."""


@dataclass(eq=False)
class Block:
    buffer: cl.Buffer
    host: Array | None
    """Its bytes, if the host can reach them."""
    charge: Charge

    @cached_property
    def interface(self) -> dict[str, Any]:
        assert self.host is not None
        return dict(self.host.__array_interface__)


def rounded(nbytes: int) -> int:
    """One of eight sizes to each doubling, so that tensors of similar sizes can take turns in a block."""
    step = 1 << max(8, nbytes.bit_length() - 4)
    return max(step, -(-nbytes // step) * step)


class Lease:
    """A pool's block, which goes back when the lease and every array made from it are gone."""

    __slots__ = ("_block", "_idle", "buffer", "nbytes")

    def __init__(self, block: Block, nbytes: int, idle: list[Block]) -> None:
        self._block = block
        self.nbytes = nbytes
        self._idle = idle
        self.buffer = block.buffer

    def __del__(self) -> None:
        self._idle.append(self._block)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Only the leased bytes: the rest of the block may hold another caller's data."""
        return {**self._block.interface, "shape": (self.nbytes,)}

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.ndarray(shape, dtype, np.asarray(self))


class Pool:
    """Keeps blocks for reuse, since fresh pages cost more to touch than most kernels cost to run."""

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self._allocate = allocate
        self._idle: defaultdict[int, list[Block]] = defaultdict(list)

    def take(self, nbytes: int) -> Lease:
        size = rounded(nbytes)
        idle = self._idle[size]
        try:
            return Lease(idle.pop(), nbytes, idle)
        except IndexError:
            pass
        if self._idle_bytes() > IDLE_BYTES:
            self.clear()
        return Lease(self._allocate(size), nbytes, idle)

    def clear(self) -> bool:
        found = self._idle_bytes() > 0
        for blocks in list(self._idle.values()):
            blocks.clear()
        return found

    def _idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in list(self._idle.items()))


@dataclass(frozen=True, slots=True)
class Slots:
    blocks: Mapping[str, Block]
    epoch: object
    """Stands for these blocks without keeping them alive."""


class Arena:
    """The numbered scratch slots that a device's workloads share. A run holds on to its `Slots`."""

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self._allocate = allocate
        self.slots = Slots({}, object())

    def fit(self, needs: Mapping[str, int]) -> Slots:
        """Grows the slots that are smaller than they need to be."""
        slots = self.slots
        blocks = {key: slots.blocks[key] for key in needs if key in slots.blocks}
        blocks = {key: block for key, block in blocks.items() if block.charge.nbytes >= needs[key]}
        if len(blocks) == len(needs):
            return slots
        self.slots = Slots({key: block for key, block in slots.blocks.items() if key not in needs}, object())
        del slots  # so that what was outgrown is freed first
        blocks |= {key: self._allocate(rounded(nbytes)) for key, nbytes in needs.items() if key not in blocks}
        self.slots = slots = Slots({**self.slots.blocks, **blocks}, object())
        return slots

    def clear(self) -> bool:
        found = bool(self.slots.blocks)
        self.slots = Slots({}, object())
        return found
