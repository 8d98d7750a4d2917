"""Finds which of its vendor's own instructions a GPU has, by multiplying two small matrices with each."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyopencl as cl
from msgspec import structs

from engine.codegen.gpu.core_schedules import CoreTile
from engine.codegen.gpu.cores import CoreContraction
from engine.codegen.gpu.features import MATRICES, SHUFFLES, WIDE_MATRICES
from engine.codegen.gpu.formats import SPLIT
from engine.codegen.gpu.matrices import Matrices
from engine.codegen.gpu.rows import rows
from engine.codegen.gpu.wide_cores import WideContraction
from engine.codegen.kernel import kernel_source
from engine.codegen.routine import Routine
from engine.dtypes import FLOAT32
from engine.ir.index import Var
from engine.ir.scalar import Reduction
from engine.passes.address import Memory
from engine.passes.nest import Nest, Store
from engine.plan import Target
from engine.runtime import ptx

_SIDE = 64
_LEFT, _RIGHT, _RESULT = (Memory(name, FLOAT32, _SIDE * _SIDE) for name in ("left", "right", "result"))
_LOCAL_KIB = {(8, 0): 163, (8, 7): 163, (9, 0): 227, (10, 0): 227, (10, 3): 227}
"""The driver reports 48, and grants a kernel's own array all that a core has. Other chips since Ampere have 99."""


def probed(target: Target, context: cl.Context) -> Target:
    if "cl_nv_device_attribute_query" not in target.features:
        return target
    (device,) = context.devices
    capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    local_bytes = (_LOCAL_KIB.get(capability, 99) - 2) * 1024  # the driver keeps a little, and tiles are aligned
    hoped = structs.replace(target, features=frozenset([SHUFFLES, MATRICES, WIDE_MATRICES]))
    matrices = Matrices(nest := _product())

    def on_cores(skeleton: type[CoreContraction], tile: CoreTile) -> Routine:
        return replace(
            skeleton(matrices, matrices.left, matrices.right, SPLIT, tile, hoped).write(), local_bytes=local_bytes
        )

    trials = {SHUFFLES: rows(nest, hoped)[0]}
    if capability >= (8, 0):
        trials[MATRICES] = on_cores(CoreContraction, CoreTile(32, 32, 2, 1, 1, 2))
    if capability == (9, 0):
        trials[WIDE_MATRICES] = on_cores(WideContraction, CoreTile(64, 32, 4, 1, 1, 2, is_wide=True))
    with ThreadPoolExecutor() as threads:
        passed = list(threads.map(lambda routine: _multiplies(context, routine), trials.values()))
    found = {feature for feature, works in zip(trials, passed) if works}
    local_bytes = local_bytes if MATRICES in found else target.local_bytes
    return structs.replace(target, features=target.features | found, local_bytes=local_bytes)


def _product() -> Nest:
    row, column, k = (Var(name, _SIDE) for name in ("i", "j", "k"))
    total = Reduction("dot", (k,), (_LEFT.at(row * _SIDE + k), _RIGHT.at(column * _SIDE + k)))
    return Nest((row, column), (Store(_RESULT.at(row * _SIDE + column), total),), (column,))


def _multiplies(context: cl.Context, routine: Routine) -> bool:
    left, right, result = np.random.default_rng(0).standard_normal((3, _SIDE, _SIDE), np.float32)
    source, flags = kernel_source([routine], ["a probe"]), cl.mem_flags.COPY_HOST_PTR
    assert isinstance(routine.groups, int)
    try:
        kernel = cl.Kernel(ptx.build(context, source.text, ["-w"]), source.name)
        arrays = {_LEFT: left, _RIGHT: right, _RESULT: result}
        buffers = {memory: cl.Buffer(context, flags, hostbuf=array) for memory, array in arrays.items()}
        status = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 8)] * routine.reports
        kernel.set_args(*[buffers[parameter.memory] for parameter in routine.parameters], *status)
        with cl.CommandQueue(context) as queue:
            cl.enqueue_nd_range_kernel(queue, kernel, (routine.groups * routine.group_size,), (routine.group_size,))
            cl.enqueue_copy(queue, result, buffers[_RESULT])
    except cl.Error:
        return False
    return bool(np.allclose(result, left @ right.T, rtol=0, atol=1e-3))
