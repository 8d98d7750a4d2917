"""Lets independent calls share a launch: those that are alike, as Q, K and V are, and those that are small."""

from engine.assembly.calls import Call
from engine.ir.guards import estimate
from engine.plan import Target

_LOOK_BACK = 8
_MAX_ARGUMENTS = 96
_SMALL = {"cpu": 1 << 15, "gpu": 1 << 20}
"""Operations for each core, below which the launch is a large part of a call's time."""


def merge_launches(calls: list[Call], target: Target) -> list[list[Call]]:
    launches: list[list[Call]] = []
    for call in calls:
        host = None
        for launch in reversed(launches[-_LOOK_BACK:]):
            if any(_depends(call, earlier) for earlier in launch):
                break
            if _fits(call, launch, target):
                host = launch
        if host is None:
            launches.append([call])
        else:
            host.append(call)
    return launches


def argument_count(calls: list[Call]) -> int:
    """At most, for a kernel that makes all these calls. OpenCL promises room for 128."""
    symbols = {symbol for call in calls for routine in call.stage for symbol in routine.symbols}
    return len(symbols) + sum(max(len(routine.parameters) for routine in call.stage) + 3 for call in calls)


def _depends(call: Call, earlier: Call) -> bool:
    touched = {*call.reads, *call.writes}
    return not (touched.isdisjoint(earlier.writes) and set(call.writes).isdisjoint(earlier.reads))


def _fits(call: Call, launch: list[Call], target: Target) -> bool:
    def classes(member: Call) -> list[object]:
        return [(routine.when, routine.group_size) for routine in member.stage]

    members = [*launch, call]
    if argument_count(members) > _MAX_ARGUMENTS or classes(call) != classes(launch[0]):
        return False
    is_small = all(0 < estimate(member.operations) <= _SMALL[target.family] * target.cores for member in members)
    return is_small or all(_are_alike(member, call, target) for member in launch)


def _are_alike(a: Call, b: Call, target: Target) -> bool:
    """On a GPU, products of like size in the same tiles are alike too, whatever their epilogues."""
    tiles = [[routine.local_bytes for routine in call.stage] for call in (a, b)]
    less, more = sorted(estimate(call.operations) for call in (a, b))
    return a.stage == b.stage or (target.family == "gpu" and tiles[0] == tiles[1] and all(tiles[0]) and more < 2 * less)
