"""Runs a plan on an OpenCL device. This is the warm path: all that can be settled before a run is."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import enqueue_nd_range_kernel

from engine.dtypes import BY_NAME, Array
from engine.plan import Buffer, Launch, Plan
from engine.runtime.blocks import Lease, Slots
from engine.runtime.budget import Budget
from engine.runtime.constants import load_constants
from engine.runtime.device import DeviceTensor, Value
from engine.runtime.enqueue import LaunchList
from engine.runtime.kernels import Kernel, Range, Setter, place_of
from engine.runtime.memory import STAGE_BYTES, Stage
from engine.runtime.opencl import OpenCLDevice
from engine.runtime.programs import Program
from engine.runtime.schedule import Schedule, bytes_of, shape_of
from engine.runtime.workload import Bound, Outputs, Timing, Workload

_STEP_BYTES = 4096
_SLOW_CALL_S = 25e-6
_SLOW_OPERATION_S = 1e-8


class OpenCLWorkload(Workload):
    def __init__(
        self,
        device: OpenCLDevice,
        plan: Plan,
        programs: Mapping[str, Program],
        weights: Mapping[str, Array],
        budget: Budget,
    ) -> None:
        self.device = device
        self.plan = plan
        self.nbytes = sum(program.nbytes for program in set(programs.values())) + _STEP_BYTES * (len(plan.steps) + 1)
        self.turn: object = None
        """Whose sizes the kernels have."""
        self._programs = programs
        self._budget = budget
        self._constants = load_constants(device, plan, programs, weights)
        self._kernels = {id(launch): self._kernel(launch) for step in plan.steps for launch in step.classes}

    def _kernel(self, launch: Launch) -> Kernel:
        buffers = [self.plan.buffers[position] for position in launch.buffers]
        return Kernel(self._programs[launch.kernel], launch, buffers, self._constants, self.device.status.buffer)

    def bind(self, sizes: Mapping[str, int]) -> Bound:
        schedule = self._budget.schedule(self.plan, sizes)
        return _Launches(self, schedule, [self._kernels[id(choice.launch)] for choice in schedule.choices])


class _Port:
    """An input or an output, and the kernel arguments that it is."""

    __slots__ = ("buffer", "data", "dtype", "is_copied", "name", "nbytes", "shape", "uses", "view")
    buffer: cl.Buffer
    data: Array
    is_copied: bool

    def __init__(self, buffer: Buffer, sizes: Mapping[str, int]) -> None:
        self.name = buffer.key
        self.shape = shape_of(buffer, sizes)
        self.dtype: np.dtype[Any] = BY_NAME[buffer.dtype].numpy
        self.nbytes = bytes_of(buffer, sizes)
        self.uses: list[tuple[Setter, int]] = []
        self.view: Array | None = None
        """Where a small tensor is on the host. `data` is the same as bytes, and `buffer` is what kernels see."""

    def settle(self, stage: Stage) -> None:
        self.buffer, self.is_copied = stage.buffer, stage.is_copied
        self.data = stage.host[: max(1, self.nbytes)]
        self.view = np.ndarray(self.shape, self.dtype, self.data)


class _Launches(Bound):
    device: OpenCLDevice

    def __init__(self, workload: OpenCLWorkload, schedule: Schedule, kernels: list[Kernel]) -> None:
        plan, sizes = workload.plan, schedule.sizes
        ports = {place_of(b): _Port(b, sizes) for b in plan.buffers if b.kind in ("input", "output")}
        for kernel in kernels:
            for position, place in kernel.ports:
                ports[place].uses.append((kernel.handle.set_arg, position))
        self._inputs = [port for (kind, _), port in ports.items() if kind == "input" and port.uses]
        self._outputs = [port for (kind, _), port in ports.items() if kind == "output"]
        super().__init__(plan, workload.device, len(kernels), schedule.operations)
        moved = sum(port.nbytes for port in ports.values())
        self.slowest_s = (len(kernels) + len(ports)) * _SLOW_CALL_S + (self.operations + moved) * _SLOW_OPERATION_S
        self._workload = workload
        self._schedule = schedule
        self._kernels = kernels
        self._ranges: list[Range] = [kernel.range(choice.groups) for kernel, choice in zip(kernels, schedule.choices)]
        widest = max((choice.groups for choice in schedule.choices), default=0)
        self._queue = workload.device.queue_for(widest, self.operations)
        self._launches = LaunchList(self._queue, self._ranges)
        self._sizes = [argument for kernel in kernels for argument in kernel.size_arguments(sizes)]
        self._has_status = any(buffer.kind == "status" for buffer in plan.buffers)
        self._turn = object()
        self._epoch: object = None
        self._staged = False

    def run(
        self,
        inputs: Mapping[str, Value],
        fetch: Collection[str] | None = None,
        keep: Collection[str] = (),
        timings: list[Timing] | None = None,
    ) -> Outputs:
        device = self.device
        memory, queue, status = device.memory, self._queue, device.status
        held: list[object] = []
        leases: dict[str, Lease] = {}
        fetched: dict[str, Array] = {}
        kept: dict[str, DeviceTensor] = {}
        try:
            if not self._staged:
                self._stage()
            for port in self._inputs:
                value = inputs[port.name]
                if isinstance(value, DeviceTensor):
                    buffer = value.memory.buffer if value.device is device else memory.send(value.numpy(), held)
                elif port.view is None:
                    buffer = memory.send(value, held)
                else:
                    port.view[...] = value
                    buffer = port.buffer
                    if port.is_copied:
                        held.append(memory.push(buffer, port.data))
                for set_argument, position in port.uses:
                    set_argument(position, buffer)
            for port in self._outputs:
                if port.view is None or port.name in keep:
                    leases[port.name] = memory.pool.take(port.nbytes)
                    buffer = leases[port.name].buffer
                else:
                    buffer = port.buffer
                for set_argument, position in port.uses:
                    set_argument(position, buffer)

            slots = memory.arena.slots
            if slots.epoch is not self._epoch or self._workload.turn is not self._turn:
                del slots
                slots = self._take_turn()
            if timings is None:
                self._launches.enqueue()
            else:
                self._profile(timings)

            small = []
            for port in self._outputs:
                name = port.name
                if name in keep:
                    kept[name] = DeviceTensor(device, port.shape, port.dtype, port.nbytes, leases[name])
                elif fetch is not None and name not in fetch:
                    continue
                elif port.view is None:
                    fetched[name] = memory.fetch(leases[name], port.shape, port.dtype, held)
                else:
                    fetched[name] = port.view
                    small.append(name)
                    if port.is_copied:
                        held.append(memory.pull(port.buffer, port.data))
            if self._has_status and status.is_copied:
                held.append(memory.pull(status.buffer, status.words))
            queue.finish()
            if status.flags[0]:
                status.check()
        except BaseException as error:
            device.recover(error)
            raise
        for name in small:
            fetched[name] = fetched[name].copy()
        return fetched, kept

    def _stage(self) -> None:
        small = [port for port in self._inputs + self._outputs if port.nbytes <= STAGE_BYTES]
        for number, port in enumerate(small):
            port.settle(self.device.stage_for(number, port.nbytes, self.operations))
        self._staged = True

    def _take_turn(self) -> Slots:
        """Gives the kernels these sizes, and scratch slots that are large enough."""
        self._workload.turn = None
        slots = self.device.memory.arena.fit(self._schedule.scratch)
        for kernel in self._kernels:
            kernel.use(slots)
        for set_argument, position, value in self._sizes:
            set_argument(position, value)
        self._epoch = slots.epoch
        self._workload.turn = self._turn
        return slots

    def _profile(self, timings: list[Timing]) -> None:
        self.device.queue.finish()
        queue = cl.CommandQueue(self.device.queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        with queue:
            events = [enqueue_nd_range_kernel(queue, *launch) for launch in self._ranges]
        for choice, event in zip(self._schedule.choices, events):
            timings.append((choice.launch.kernel, choice.step.nodes, (event.profile.end - event.profile.start) / 1e6))
