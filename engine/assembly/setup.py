"""Moves the work that reads only constants, such as folding and packing weights, ahead of all runs."""

from collections import Counter
from hashlib import sha256

from engine.assembly.calls import Call


def split_off_setup(calls: list[Call]) -> tuple[list[Call], list[Call]]:
    """The calls that run once, and the rest. What the first hand to the second is named by its recipe, and kept."""
    writers = Counter(storage for call in calls for storage in call.writes)
    recipes = {x: f"{x.kind} {x.key}" for call in calls for x in call.reads if x.kind in ("weight", "table")}
    setup: list[Call] = []
    rest: list[Call] = []
    for call in calls:
        assert all(x in writers for x in call.reads if x.kind == "scratch"), "a kernel reads what no kernel writes"
        routine, *others = call.stage
        is_fixed = not others and not routine.symbols and isinstance(routine.groups, int)
        is_private = all(storage.kind == "scratch" and writers[storage] == 1 for storage in call.writes)
        if is_fixed and is_private and all(storage in recipes for storage in call.reads):
            recipe = [routine.body, routine.helpers, routine.groups, *[recipes[storage] for storage in call.reads]]
            for position, storage in enumerate(call.writes):
                recipes[storage] = sha256(repr((recipe, storage.dtype, position)).encode()).hexdigest()
            setup.append(call)
        else:
            rest.append(call)
    for storage in (storage for call in rest for storage in call.reads):
        if storage.kind == "scratch" and storage in recipes:
            storage.kind, storage.key = "prepared", recipes[storage]
    return setup, rest
