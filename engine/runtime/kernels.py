"""A launch's kernel object. It remembers its arguments, so each is set only when it changes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import pyopencl as cl
from pyopencl import invoker

from engine.ir.formula import evaluate
from engine.plan import Buffer, Launch
from engine.runtime.blocks import Block, Slots
from engine.runtime.programs import Program

Place: TypeAlias = tuple[str, str]
"""A buffer's kind and key."""
Setter: TypeAlias = Callable[[int, Any], None]
Range: TypeAlias = tuple[cl.Kernel, tuple[int], tuple[int]]
"""A kernel, its number of work-items and its group size."""


def _lazily(generate: Callable[..., Any]) -> Callable[..., Any]:
    def deferred(*arguments: Any, **keywords: Any) -> Any:
        pair = cache(partial(generate, *arguments, **keywords))
        return (lambda *a, **k: pair()[0](*a, **k)), (lambda *a, **k: pair()[1](*a, **k))

    return deferred


# pyopencl writes two Python functions for each kernel object, which are never used here. Their source stays in
# `linecache` for good, and each takes longer to add than the last. So they are written only when called.
invoker.generate_enqueue_and_set_args = _lazily(invoker.generate_enqueue_and_set_args)


def place_of(buffer: Buffer) -> Place:
    return buffer.kind, buffer.key


class Kernel:
    def __init__(
        self,
        program: Program,
        launch: Launch,
        buffers: Sequence[Buffer],
        constants: Mapping[Place, Block],
        status: cl.Buffer,
    ) -> None:
        self.handle = cl.Kernel(program.handle, launch.kernel)
        self._launch = launch
        self._scratch: list[tuple[int, str]] = []
        self._epoch: object = None
        self.ports: list[tuple[int, Place]] = []
        """The arguments that are inputs and outputs."""
        for position, buffer in enumerate(buffers):
            if block := constants.get(place_of(buffer)):
                self.handle.set_arg(position, block.buffer)
            elif buffer.kind == "status":
                self.handle.set_arg(position, status)
            elif buffer.kind == "scratch":
                self._scratch.append((position, buffer.key))
            else:
                self.ports.append((position, place_of(buffer)))

    def use(self, slots: Slots) -> None:
        if self._epoch is not slots.epoch:
            for position, key in self._scratch:
                self.handle.set_arg(position, slots.blocks[key].buffer)
            self._epoch = slots.epoch

    def size_arguments(self, sizes: Mapping[str, int]) -> list[tuple[Setter, int, bytes]]:
        # set_arg takes fifty times as long, trying every other type of argument before bytes.
        set_bytes = self.handle._set_arg_buf  # type: ignore[attr-defined]
        return [
            (set_bytes, position, evaluate(size, sizes).to_bytes(8, "little", signed=True))
            for position, size in enumerate(self._launch.sizes, len(self._launch.buffers))
        ]

    def range(self, groups: int) -> Range:
        return self.handle, (groups * self._launch.group_size,), (self._launch.group_size,)
