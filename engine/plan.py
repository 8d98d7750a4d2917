"""A plan: what the compiler hands the runtime. It is plain data, with sizes as formulas over the inputs' symbols."""

from typing import Literal, TypeAlias

from msgspec import Struct

from engine.ir.formula import Formula


class Target(Struct, frozen=True):
    """What the compiler knows of a device."""

    family: Literal["cpu", "gpu"]
    cores: int
    """Compute units."""
    vector_bytes: int
    local_bytes: int
    max_group_size: int
    features: frozenset[str] = frozenset()
    """Its OpenCL extensions, and what its vendor's own instructions were seen to support."""
    cache_bytes: int = 1 << 20
    """A CPU core's second-level cache."""


class Options(Struct, frozen=True):
    """The options of a run that change what is compiled."""

    precision: Literal["float32", "tf32", "float16"] = "float32"
    fuse: bool = True
    direct: bool = False
    """Rules out the fast algorithms that need finite values. A run that raised `NOT_FINITE` is redone this way."""
    picks: tuple[tuple[str, int], ...] = ()
    """The tuner's choices: a problem's name, or "" for all others, and the rank of the schedule that it takes."""


BAD_INDEX = 0
NOT_FINITE = 1
"""The words of the status buffer, which kernels set to 1."""


BufferKind: TypeAlias = Literal["input", "output", "weight", "table", "prepared", "scratch", "status"]


class Buffer(Struct, frozen=True):
    """A tensor in memory. Every output has a buffer of its own, and no kernel is given an empty one.

    | kind | key |
    |---|---|
    | `input`, `output` | its name; it is row-major |
    | `weight` | the digest of a constant of the graph |
    | `table` | its own bytes, in base64 |
    | `prepared` | a digest of its recipe and sources; the setup steps write it once |
    | `scratch` | the number of its slot in the arena |
    | `status` | none |
    """

    kind: BufferKind
    key: str
    dtype: str
    shape: list[Formula]


class Launch(Struct, frozen=True):
    """One size class of a kernel."""

    kernel: str
    """A key of `Plan.kernels`."""
    buffers: list[int]
    """The kernel's first arguments, as positions in `Plan.buffers`."""
    sizes: list[Formula]
    """Its other arguments, as 64-bit integers."""
    groups: Formula
    group_size: int
    when: Formula = 0
    """It is chosen if this is zero or more, and no earlier class was."""


class KernelStep(Struct, frozen=True, tag="kernel"):
    classes: list[Launch]
    nodes: list[int]
    """Positions in the graph's nodes."""
    reason: str
    """Why it was not fused with what follows."""
    bytes_moved: Formula
    operations: Formula


class Plan(Struct, frozen=True):
    signature: dict[str, list[int | str]]
    pinned: dict[str, bytes]
    guards: list[Formula]
    """It serves inputs whose shapes fit `signature`, whose bytes equal `pinned`, and for which no guard is negative."""
    buffers: list[Buffer]
    kernels: dict[str, str]
    """OpenCL C by kernel name, which ends in a digest of the text. Each builds alone or joined to any others."""
    setup: list[KernelStep]
    """Run once, to write the prepared buffers. They use no symbols."""
    steps: list[KernelStep]
    counts: dict[str, list[int | tuple[int, str, int]]] = {}
    """Inputs whose elements are sizes. Each is a number, or `(sign, symbol, offset)` for `sign * symbol + offset`."""
