"""What callers tell the engine, and what it tells them back."""

from typing import Literal, TypeAlias

from msgspec import Struct

from engine.dtypes import Array
from engine.graph.model import TensorType
from engine.runtime.device import DeviceTensor

Source: TypeAlias = Literal["memory", "disk", "miss"]


class RunOptions(Struct, frozen=True, cache_hash=True):
    precision: Literal["float32", "tf32", "float16"] = "float32"
    fuse: bool = True
    device: str | None = None
    profile: bool = False


class StepTime(Struct, frozen=True):
    kernel: str
    nodes: list[str]
    ms: float


class Stats(Struct, omit_defaults=True):
    cache: Source
    device: str
    kernels: int
    builds: int
    compile_ms: float
    run_ms: float
    batch_size: int
    profile: list[StepTime] | None = None

    def include(self, other: "Stats") -> None:
        """Adds what preparing another workload for the same run took."""
        if other.cache != "memory" and self.cache != "miss":
            self.cache = other.cache
        self.builds += other.builds
        self.compile_ms += other.compile_ms


class Result(Struct):
    outputs: dict[str, Array]
    kept: dict[str, DeviceTensor]
    """The outputs that were asked to stay on the device."""
    stats: Stats
    context_version: int | None = None


class Validation(Struct, frozen=True):
    outputs: dict[str, TensorType | None]
    """None where an output's type depends on a run's values."""
    unbatchable: str | None
    """Why requests can't share a run, or None if they can."""
