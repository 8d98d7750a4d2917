"""Finds the OpenCL devices, best first."""

import atexit
import os
import re
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from importlib import metadata

import pyopencl as cl

from engine.plan import Target
from engine.runtime import host

_VENDORS = {"portable": "pocl"}


@cache
def find_devices() -> dict[str, cl.Device]:
    """Devices by id, such as `nvidia-gpu`, `nvidia-gpu-1` and `intel-cpu`. GPUs come first, and PoCL last."""
    _add_intel_runtime()
    _share_cores()
    _configure_pocl()
    found: dict[str, cl.Device] = {}
    counts: Counter[str] = Counter()
    for device in sorted(_listed(), key=_preference):
        stem = f"{_vendor(device)}-{'cpu' if is_cpu(device) else 'gpu'}"
        found[f"{stem}-{counts[stem]}" if counts[stem] else stem] = device
        counts[stem] += 1
    return found


@cache
def context_of(id: str) -> cl.Context:
    """It lasts as long as the process, since some drivers free a context that buffers and queues still use."""
    return cl.Context([find_devices()[id]])


def target_of(device: cl.Device) -> Target:
    cpu = is_cpu(device)
    return Target(
        family="cpu" if cpu else "gpu",
        cores=min(device.max_compute_units, host.cores()) if cpu else device.max_compute_units,
        vector_bytes=max(16, 4 * device.native_vector_width_float) if cpu else 16,
        local_bytes=device.local_mem_size,
        max_group_size=device.max_work_group_size,
        features=frozenset(device.extensions.split()) | _cpu_instructions(device),
        cache_bytes=host.cache_bytes(),
    )


def _cpu_instructions(device: cl.Device) -> set[str]:
    """The CPU runtimes that compile to native code with Clang take its built-in functions."""
    if not is_cpu(device) or _vendor(device) not in ("intel", "pocl"):
        return set()
    # Of PoCL's later versions, 5 aborts on inline assembly, and 7 on the built-in function for VNNI.
    takes_vnni = _vendor(device) == "intel" or device.driver_version.startswith("3.")
    return {"clang", *{"avx512f", *["avx512_vnni"] * takes_vnni}.intersection(host.cpu_features().split())}


def _listed() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    by_platform: dict[str, list[cl.Device]] = {}
    for platform in platforms:
        if not by_platform.get(platform.name):  # the loader lists a driver once for each way that it is registered
            with suppress(cl.Error):
                by_platform[platform.name] = platform.get_devices()
    return [device for devices in by_platform.values() for device in devices if device.compiler_available]


def is_cpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU)


def _vendor(device: cl.Device) -> str:
    word = re.split(r"\W", device.platform.name.lower())[0]
    return _VENDORS.get(word, word)


def _preference(device: cl.Device) -> tuple[bool, bool, bool, str]:
    return is_cpu(device), _vendor(device) == "pocl", bool(device.host_unified_memory), _vendor(device)


def _add_intel_runtime() -> None:
    """Its package registers a path that doesn't exist."""
    libraries = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if path]
    for package in metadata.distributions(name="intel-opencl-rt"):
        libraries += [os.path.abspath(file.locate()) for file in package.files or () if file.name == "libintelocl.so"]
    if libraries:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(libraries))


def _share_cores() -> None:
    """Runtimes start a thread for each core of the machine, and PoCL pins its threads to the first cores."""
    cores = host.cores()
    if cores == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")
        return
    for name in ("CL_CONFIG_CPU_TBB_NUM_WORKERS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):
        os.environ.setdefault(name, str(cores))


def _configure_pocl() -> None:
    """Left alone, it compiles again at each kernel's first launch, and keeps its files for ever in the home folder."""
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    os.environ.setdefault("POCL_KERNEL_CACHE", "0")
    if "POCL_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # the other runtimes need no folder
            folder = os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="fusewire-pocl-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
