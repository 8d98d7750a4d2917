"""A buffer in the host's memory that an NVIDIA GPU's kernels use directly.

Each copy costs the host as much as a launch, so the status words and a tiny run's tensors lie there.
"""

import ctypes
from ctypes import c_size_t, c_uint64, c_void_p
from typing import Any, cast

import numpy as np
import pyopencl as cl
from pyopencl import _cl

from engine.runtime.memory import Stage

OPENCL = ctypes.PyDLL(_cl.__file__)
"""The library that pyopencl loaded, for the calls that it has no form of."""
NEAR_BYTES = 4096
_LOCATION_HOST = 1
_CreateBuffer = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_uint64, c_size_t, c_void_p, c_void_p)
_find_extension = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p)(
    ("clGetExtensionFunctionAddressForPlatform", OPENCL)
)


def host_stage(queue: cl.CommandQueue) -> Stage | None:
    if "cl_nv_create_buffer" not in queue.device.extensions.split():
        return None
    create = _CreateBuffer(_find_extension(queue.device.platform.int_ptr, b"clCreateBufferNV"))
    handle = create(queue.context.int_ptr, cl.mem_flags.READ_WRITE, _LOCATION_HOST, NEAR_BYTES, None, None)
    if not handle:
        return None
    buffer = cast(cl.Buffer, cl.Buffer.from_int_ptr(handle, retain=False))
    access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
    mapped: Any = cl.enqueue_map_buffer(queue, buffer, access, 0, (NEAR_BYTES,), np.dtype(np.uint8))
    return Stage(buffer, mapped[0], (), is_copied=False)
