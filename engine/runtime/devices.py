"""The devices of one engine."""

from engine.errors import DeviceLost, InvalidRequest, Problem, quoted, suggestion
from engine.plan import Target
from engine.runtime import host
from engine.runtime.device import Device
from engine.runtime.discovery import find_devices, is_cpu, target_of
from engine.runtime.ledger import Ledger
from engine.runtime.opencl import OpenCLDevice
from engine.runtime.reference import ReferenceDevice

NO_DEVICE = (
    "no OpenCL device was found. For a GPU, install its vendor's driver. For a CPU on x86-64 Linux, run "
    "`pip install intel-opencl-rt intel-cmplr-lib-rt`; on other systems install PoCL (`apt install pocl-opencl-icd`)"
)
USABLE = 0.8
"""The share of memory that tensors may take. Drivers, compile workers and requests need the rest."""


class Devices(dict[str, Device]):
    """By id, best first."""

    def __init__(self, default: str | None, target: Target | None, memory_bytes: int | None) -> None:
        host_ledger = Ledger(memory_bytes or int(USABLE * host.memory_bytes()))
        for id, handle in find_devices().items():
            separate = not (is_cpu(handle) or handle.host_unified_memory)
            ledger = Ledger(memory_bytes or int(USABLE * handle.global_mem_size)) if separate else host_ledger
            self[id] = OpenCLDevice(id, handle, target_of(handle), ledger, host_ledger)
        if not self and default != "reference":
            raise DeviceLost(NO_DEVICE)
        self["reference"] = ReferenceDevice(host_ledger)
        self.default = self.choose(default or next(iter(self)))
        if target and isinstance(self.default, OpenCLDevice):
            self.default.target = target

    def choose(self, id: str | None) -> Device:
        if id is None:
            return self.default
        device = self.get(id) or next((device for device in self.values() if device.kind == id), None)
        if device is None:
            message = f"there is no device {quoted(id)}, only {', '.join(self)}{suggestion(id, self)}"
            raise InvalidRequest(Problem(message, "/options/device"))
        return device
