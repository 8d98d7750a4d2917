"""What a skeleton produces: the body of a kernel, and how to launch it."""

from dataclasses import dataclass
from typing import TypeAlias

from engine.ir.index import Size, Symbol
from engine.passes.address import Memory


@dataclass(frozen=True)
class Parameter:
    memory: Memory
    name: str
    written: bool


@dataclass(frozen=True, eq=False)
class Routine:
    """Its body sees its parameters, `group` (its work-group's number), and `shared` if it asked for local memory."""

    body: str
    parameters: tuple[Parameter, ...]
    symbols: tuple[Symbol, ...]
    """The sizes that it knows as `size0`, `size1` and so on."""
    helpers: tuple[tuple[str, str], ...]
    """The name and the text of each function that it calls."""
    reports: bool
    """Whether it writes to `status`."""
    groups: Size
    group_size: int = 1
    local_bytes: int = 0
    when: Size = 0
    """It is chosen if this is zero or more, and no earlier size class was."""
    title: str = ""


Stage: TypeAlias = tuple[Routine, ...]
"""One launch, in at most three size classes. A skeleton returns a list of stages, which run in order.

Besides the memories of its nest it may make up others. Those are scratch, or are written once ahead of all runs if
their stage reads only constants.
"""
