"""Which inputs a plan serves."""

from collections.abc import Mapping

from engine.ir.formula import evaluate
from engine.plan import Plan
from engine.runtime.device import Value, on_host


def sizes_for(plan: Plan, inputs: Mapping[str, Value]) -> dict[str, int] | None:
    """Each symbol's value, or None if the plan doesn't serve these inputs."""
    sizes: dict[str, int] = {}
    for name, shape in plan.signature.items():
        actual = inputs[name].shape
        if len(actual) != len(shape):
            return None
        for size, n in zip(shape, actual):
            if n != (size if isinstance(size, int) else sizes.setdefault(size, n or 1)):
                return None
    if any(on_host(inputs[name]).tobytes() != data for name, data in plan.pinned.items()):
        return None
    for name, counts in plan.counts.items():
        for count, n in zip(counts, on_host(inputs[name]).ravel().tolist()):
            if not isinstance(count, int):
                sign, symbol, offset = count
                count = sign * sizes.setdefault(symbol, max(1, sign * (n - offset))) + offset
            if n != count:
                return None
    return sizes if all(evaluate(guard, sizes) >= 0 for guard in plan.guards) else None


def generality(plan: Plan) -> int:
    """How many sizes the plan leaves open. Among plans that serve a run, the least general is the fastest."""
    return sum(isinstance(size, str) for shape in plan.signature.values() for size in shape)
