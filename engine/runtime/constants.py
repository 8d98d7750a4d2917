"""Puts a plan's constant buffers on a device: weights, tables, and what the setup steps make of them."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyopencl as cl

from engine.dtypes import Array
from engine.plan import Buffer, Plan
from engine.runtime.blocks import Block
from engine.runtime.kernels import Kernel, Place, place_of
from engine.runtime.opencl import OpenCLDevice
from engine.runtime.programs import Program
from engine.runtime.schedule import Choice, Schedule, bytes_of

Blocks: TypeAlias = dict[Place, Block]

_WRITTEN = ("prepared", "scratch")


def load_constants(
    device: OpenCLDevice, plan: Plan, programs: Mapping[str, Program], weights: Mapping[str, Array]
) -> Blocks:
    """The constants that the plan's steps read. Those that another workload holds are shared with it."""
    read = [plan.buffers[n] for step in plan.steps for launch in step.classes for n in launch.buffers]
    buffers = {place_of(buffer): buffer for buffer in read if buffer.kind in ("weight", "table", "prepared")}
    blocks = {place: block for place in buffers if (block := device.constants.get(place))}
    missing = [place for place in buffers if place not in blocks]
    prepared = [buffers[place] for place in missing if buffers[place].kind == "prepared"]
    made = _Setup(device, plan, programs, weights).run(prepared) if prepared else {}
    for place in missing:
        block = made.get(place) or _upload(device, buffers[place], weights)
        blocks[place] = device.constants.setdefault(place, block)
    return blocks


def _upload(device: OpenCLDevice, buffer: Buffer, weights: Mapping[str, Array]) -> Block:
    array = weights[buffer.key] if buffer.kind == "weight" else np.frombuffer(base64.b64decode(buffer.key), np.uint8)
    with device.translating_errors():
        return device.memory.constant(array)


class _Setup:
    """Takes the device for one step at a time, so that other graphs' runs go on, and frees each source after use."""

    def __init__(
        self, device: OpenCLDevice, plan: Plan, programs: Mapping[str, Program], weights: Mapping[str, Array]
    ) -> None:
        self._device = device
        self._programs = programs
        self._weights = weights
        self._schedule = Schedule(plan, plan.setup, {})
        self._blocks: Blocks = {}

    def run(self, prepared: Sequence[Buffer]) -> Blocks:
        with self._device.translating_errors():
            blocks = self._device.memory.allocate_together([max(1, bytes_of(buffer, {})) for buffer in prepared])
        self._blocks = dict(zip(map(place_of, prepared), blocks))
        wanted = set(self._blocks)
        choices = self._needed_for(wanted)
        uses = Counter(place_of(buffer) for choice in choices for buffer in self._buffers(choice))
        uses.update(wanted)
        for choice in choices:
            buffers = self._buffers(choice)
            with self._device.lock, self._device.translating_errors():
                self._launch(choice, buffers)
            for place in map(place_of, buffers):
                uses[place] -= 1
                if not uses[place]:
                    self._blocks.pop(place, None)
        return self._blocks

    def _buffers(self, choice: Choice) -> list[Buffer]:
        return [self._schedule.plan.buffers[position] for position in choice.launch.buffers]

    def _needed_for(self, wanted: set[Place]) -> list[Choice]:
        """The steps that are linked to a wanted buffer through buffers that steps write."""
        choices = self._schedule.choices
        written = [{place_of(b) for b in self._buffers(choice) if b.kind in _WRITTEN} for choice in choices]
        linked, known = set(wanted), 0
        while known < len(linked):
            known = len(linked)
            for places in reversed(written):
                if not places.isdisjoint(linked):
                    linked |= places
        return [choice for choice, places in zip(choices, written) if not places.isdisjoint(linked)]

    def _launch(self, choice: Choice, buffers: Sequence[Buffer]) -> None:
        device, status = self._device, self._device.status
        for buffer in buffers:
            if buffer.kind != "status" and place_of(buffer) not in self._blocks:
                self._blocks[place_of(buffer)] = self._block(buffer)
        kernel = Kernel(self._programs[choice.launch.kernel], choice.launch, buffers, self._blocks, status.buffer)
        for set_argument, position, value in kernel.size_arguments({}):
            set_argument(position, value)
        cl.enqueue_nd_range_kernel(device.queue, *kernel.range(choice.groups))
        if status.is_copied:
            device.memory.pull(status.buffer, status.words).wait()
        device.queue.finish()
        status.check()

    def _block(self, buffer: Buffer) -> Block:
        if buffer.kind == "scratch":
            return self._device.memory.allocate(self._schedule.scratch[buffer.key])
        if buffer.kind == "prepared":
            return self._device.memory.allocate(bytes_of(buffer, {}))
        return self._device.constants.get(place_of(buffer)) or _upload(self._device, buffer, self._weights)
