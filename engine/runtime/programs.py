"""Builds kernels, several to a program, and finds those that were built before.

The cache goes by kernel, so a plan builds only the kernels that no earlier plan had.
"""

import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from weakref import WeakValueDictionary

import pyopencl as cl

from engine.runtime import host, ptx
from engine.runtime.discovery import context_of
from engine.runtime.disk import DiskCache, digest
from engine.runtime.opencl import OpenCLDevice
from engine.runtime.workers import Workers

CHUNK_CHARACTERS = 12_000
"""Source that takes long enough to build to be worth another program's fixed cost."""
_DRIVER_BYTES = 512 << 10
_COMPILER_BYTES = 3 << 20
"""A program that was built from source keeps some of its compiler's state."""

warnings.filterwarnings("ignore", category=cl.CompilerWarning)  # some drivers log every build that succeeds


@dataclass(frozen=True, eq=False)
class Program:
    handle: cl.Program
    nbytes: int
    """Roughly what the driver holds for it."""


class Programs:
    """One device's programs. Those in memory are the ones that some workload holds."""

    def __init__(self, device: OpenCLDevice, disk: DiskCache, workers: Workers) -> None:
        self._device = device
        self._disk = disk
        self._workers = workers
        self._fingerprint = device.fingerprint
        self._loaded: WeakValueDictionary[str, Program] = WeakValueDictionary()

    def get(self, kernels: Mapping[str, str]) -> tuple[dict[str, Program], int]:
        """The program that has each kernel, and how many had to be built from source."""
        self._device.open()
        keys = {name: digest(self._fingerprint, source) for name, source in kernels.items()}
        found = {name: program for name, key in keys.items() if (program := self._loaded.get(key))}
        found |= self._from_disk({name: key for name, key in keys.items() if name not in found})
        missing = {name: source for name, source in kernels.items() if name not in found}
        parts = chunks(missing, self._workers.count or min(host.cores(), 8))
        with ThreadPoolExecutor(len(parts) or 1, "build") as threads:
            sources = [{keys[name]: kernels[name] for name in part} for part in parts]
            builds = [threads.submit(copy_context().run, self._build, part) for part in sources]
            found |= {name: build.result() for part, build in zip(parts, builds) for name in part}
        self._loaded.update({keys[name]: program for name, program in found.items()})
        return found, len(parts)

    def _from_disk(self, keys: Mapping[str, str]) -> dict[str, Program]:
        homes = {name: home.decode() for name, key in keys.items() if (home := self._disk.get(f"kernels/{key}"))}
        programs = {home: self._read(home) for home in set(homes.values())}
        return {name: program for name, home in homes.items() if (program := programs[home])}

    def _read(self, key: str) -> Program | None:
        binary = self._disk.get(key)
        try:
            return self._load(binary) if binary else None
        except cl.Error:
            return None

    def _load(self, binary: bytes) -> Program:
        program = cl.Program(self._device.queue.context, [self._device.handle], [binary])
        return Program(program.build(self._device.build_options), _DRIVER_BYTES + 4 * len(binary))

    def _build(self, sources: Mapping[str, str]) -> Program:
        source, options = "\n".join(sources.values()), self._device.build_options
        if self._workers.count:
            binary = self._workers.call(build_binary, self._device.id, source, options)
            program = self._load(binary)
        else:
            handle = ptx.build(self._device.queue.context, source, options)
            program = Program(handle, _COMPILER_BYTES + 16 * len(source))
            if self._disk.folder is None:
                return program
            binary = handle.binaries[0]
        home = f"programs/{digest(*sources)}"
        self._disk.put(home, binary)
        for key in sources:
            self._disk.put(f"kernels/{key}", home.encode())
        return program


def chunks(kernels: Mapping[str, str], most: int) -> list[list[str]]:
    """The kernels' names, in up to `most` parts of about equal length."""
    count = min(most, len(kernels), 1 + sum(map(len, kernels.values())) // CHUNK_CHARACTERS)
    parts: list[list[str]] = [[] for _ in range(count)]
    lengths = [0] * count
    for name in sorted(kernels, key=lambda name: (-len(kernels[name]), name)):
        shortest = lengths.index(min(lengths))
        parts[shortest].append(name)
        lengths[shortest] += len(kernels[name])
    return parts


def build_binary(device_id: str, source: str, options: list[str]) -> bytes:
    """What a compile worker does with a chunk."""
    return bytes(ptx.build(context_of(device_id), source, options).binaries[0])
