"""The engine's limits. Each is a setting of the same name."""

from dataclasses import dataclass

MIB = 1 << 20
GIB = 1 << 30


@dataclass(frozen=True)
class Limits:
    run_bytes: int = 16 * GIB
    """For the inputs, outputs and scratch memory of one run."""
    run_operations: int = 10**14
    memory_bytes: int | None = None
    """For all the tensors in one device's memory, or in the host's. By default, most of what there is."""
    compile_s: float = 300.0
    """For all the lowering and building that one request needs."""
    compile_bytes: int = 8 * GIB
    """For one compile worker's memory."""
    cache_memory_bytes: int = 512 * MIB
    """For plans and programs. Weights count against `memory_bytes`."""
    cache_disk_bytes: int = 2 * GIB
    contexts: int = 1024
    context_bytes: int = 4 * GIB
    context_tensors: int = 4096
    context_idle_s: float = 600.0


def past(need: str, setting: str, limit: float) -> str:
    """The message for a need that is past a limit."""
    return f"{need}, and the limit is {limit:,} (setting FUSEWIRE_{setting.upper()})"
