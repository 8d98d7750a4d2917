"""On a CPU, joins a model's short launches into chains, whose phases follow each other inside one kernel."""

from dataclasses import dataclass

from engine.assembly.calls import Call, Storage
from engine.assembly.merging import argument_count
from engine.codegen.cpu.chain import counter_words
from engine.codegen.cpu.rows import zeros
from engine.dtypes import INT32
from engine.ir.guards import estimate
from engine.passes.address import Memory
from engine.plan import Target

_MANY_LAUNCHES = 12
"""A plan with fewer gains little, and is easier to read and to profile as it is."""
_MAX_PHASES = 16
_MAX_ARGUMENTS = 124
_SHORT = 1 << 24
"""Operations for each core, above which the time between kernels is lost in the kernel's own."""


@dataclass(frozen=True)
class Step:
    """What one launch does. The calls of a phase are independent of each other."""

    phases: list[list[Call]]
    counters: Storage | None = None


def chain_launches(launches: list[list[Call]], target: Target) -> tuple[list[Call], list[Step]]:
    """The call that prepares the chains' counters, if there are chains, and the steps."""
    if target.family != "cpu" or "clang" not in target.features or len(launches) < _MANY_LAUNCHES:
        return [], [Step([launch]) for launch in launches]
    chains: list[list[list[Call]]] = []
    for launch in launches:
        if chains and _extends(chains[-1], launch, target):
            chains[-1].append(launch)
        else:
            chains.append([launch])
    words = counter_words(_MAX_PHASES, target.cores)
    memory, counters = Memory("counters", INT32, words), Storage("prepared", f"counters {words}", INT32, (words,))
    clearing = [Call(stage, {memory: counters}, frozenset(), "", 0) for stage in zeros(memory, target)]
    steps = [Step(chain, counters if len(chain) > 1 else None) for chain in chains]
    return clearing if any(step.counters for step in steps) else [], steps


def _extends(chain: list[list[Call]], launch: list[Call], target: Target) -> bool:
    """A chain ends where its first phase comes again, so that layers which repeat share one kernel."""

    def is_short(call: Call) -> bool:
        return len(call.stage) == 1 and estimate(call.operations, typical=1) <= _SHORT * target.cores

    calls = [call for phase in (*chain, launch) for call in phase]
    repeats = len(chain) > 2 and launch[0].stage == chain[0][0].stage
    has_room = len(chain) < _MAX_PHASES and argument_count(calls) <= _MAX_ARGUMENTS
    return has_room and not repeats and all(map(is_short, calls))
