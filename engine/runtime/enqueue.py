"""Enqueues a run's kernels without events.

pyopencl asks the driver for an event with each launch. On an NVIDIA GPU that costs the host a microsecond and the
device two, which is a third of a small kernel's time, so this calls the library that pyopencl loaded directly.
"""

import ctypes
from collections.abc import Sequence

import pyopencl as cl

from engine.runtime.host_buffers import OPENCL
from engine.runtime.kernels import Range

_enqueue = OPENCL.clEnqueueNDRangeKernel


class LaunchList:
    """Launches that follow each other on one queue."""

    def __init__(self, queue: cl.CommandQueue, ranges: Sequence[Range]) -> None:
        self._queue = queue
        self._launches = [(launch, _arguments(queue, *launch)) for launch in ranges]

    def enqueue(self) -> None:
        for launch, arguments in self._launches:
            if _enqueue(*arguments):
                cl.enqueue_nd_range_kernel(self._queue, *launch)  # it raises the driver's error as pyopencl's own


def _arguments(queue: cl.CommandQueue, kernel: cl.Kernel, items: tuple[int], size: tuple[int]) -> tuple[object, ...]:
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    return *handles, 1, None, (ctypes.c_size_t * 1)(*items), (ctypes.c_size_t * 1)(*size), 0, None, None
