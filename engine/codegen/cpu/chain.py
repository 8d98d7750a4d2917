"""Several dependent launches as the phases of one kernel, which a CPU's cores pass through together.

A runtime takes about 5 microseconds between kernels, and deals their work-groups to cores anew each time. Here one
work-item for each core claims the groups of a phase from counters: first its own share, so that it finds the
previous phase's results in its cache, then what the others have not begun. It then waits until all have finished.
It waits only for groups that a running work-item has claimed, so the kernel ends however the runtime schedules it.
If that takes too long, the other has lost its core; the waiter then leaves the kernel, and so frees its own.
"""

from collections.abc import Sequence

from engine.codegen.kernel import KernelSource, KernelText
from engine.codegen.routine import Routine
from engine.ir.index import Size, total

_LINE = 32
"""Each counter has 128 bytes to itself. A phase has one for each work-item's share, then one for finished groups."""
_PATIENCE = 1 << 19
"""Turns of the waiting loop, besides one for each operation of a group."""

_CLAIMING = f"""\
#ifndef HAS_next_group
#define HAS_next_group
typedef struct {{ global int* counters; int groups; long patience; int visited, done; }} Phase;

static int next_group(Phase* phase) {{
    const int item = get_group_id(0), items = get_num_groups(0);
    global int* finished = phase->counters + items * {_LINE};
    for (; phase->visited < items; phase->visited++) {{
        const long owner = (item + phase->visited) % items;
        const int first = owner * phase->groups / items, count = (owner + 1) * phase->groups / items - first;
        global int* claimed = phase->counters + owner * {_LINE};
        if (__atomic_load_n(claimed, __ATOMIC_RELAXED) >= count) continue;
        const int number = __atomic_fetch_add(claimed, 1, __ATOMIC_RELAXED);
        if (number >= count) continue;
        phase->done++;
        return first + number;
    }}
    __atomic_fetch_add(finished, phase->done, __ATOMIC_RELEASE);
    while (__atomic_load_n(finished, __ATOMIC_ACQUIRE) < phase->groups && --phase->patience > 0) {{}}
    return -1;
}}

// The last work-item to leave clears the counters for the next launch.
static void leave(global int* counters, int count) {{
    if (__atomic_fetch_add(counters + count * {_LINE}, 1, __ATOMIC_ACQ_REL) + 1 < get_num_groups(0)) return;
    for (int counter = 0; counter <= count; counter++) counters[counter * {_LINE}] = 0;
}}
#endif"""


def counter_words(phases: int, cores: int) -> int:
    return (phases * (cores + 1) + 1) * _LINE


def chain_source(
    phases: Sequence[Sequence[Routine]], operations: Sequence[Size], operators: Sequence[str], cores: int
) -> KernelSource:
    """It is launched with `cores` work-groups. Its last buffer holds the counters, which start as zeros."""
    text = KernelText([routine for phase in phases for routine in phase], is_chain=True)
    text.definitions.append(_CLAIMING)
    body = ["    Phase phase;"]
    for number, (routines, work) in enumerate(zip(phases, operations)):
        groups = text.size(total(routine.groups for routine in routines))
        patience = text.size(_PATIENCE + work // total(routine.groups for routine in routines))
        body.append(f"    phase = (Phase){{counters + {number * (cores + 1) * _LINE}, {groups}, {patience}, 0, 0}};")
        body.append("    for (int group; (group = next_group(&phase)) >= 0;) {")
        body += [f"    {line}" for line in text.dispatch(routines, "continue")]
        body += ["    }", "    if (phase.patience <= 0) goto end;"]
    body.append(f"end:\n    leave(counters, {len(phases) * (cores + 1)});")
    return text.finish("chain", operators, [*text.buffers, "global int* counters"], body)
