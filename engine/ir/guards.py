"""What compiling assumes about sizes that it doesn't know.

A graph is compiled over symbols, with the sizes of one request as an example. Where the symbols don't settle a
question, the example does, and the answer is recorded as a guard. The result serves every request that passes its
guards. Validation has no example, and takes each open question to come out the usual way.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from engine.errors import InvalidGraph
from engine.ir.formula import evaluate, formula
from engine.ir.index import Atom, Condition, Size, Symbol, Truth, leaves


class Specialize(Exception):
    """Asks for lowering to start again with some symbols replaced."""

    def __init__(self, replacements: Mapping[Atom, Size]) -> None:
        self.replacements = replacements


class Undecided(Exception):
    """Validation met something that only a run's sizes or values can settle."""


@dataclass
class Assumptions:
    example: Mapping[str, int] | None = None
    guards: dict[Condition, None] = field(default_factory=dict)
    typical: Mapping[str, int] = field(default_factory=dict)
    """Likely values of the symbols about which the graph itself says something."""

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


_active: ContextVar[Assumptions] = ContextVar("assumptions")


def holds(truth: Truth) -> bool:
    """Decides a comparison of sizes. Ask it so that true is the usual case: that is what validation assumes."""
    if isinstance(truth, bool):
        return truth
    assumptions = _active.get()
    if assumptions.example is None:
        return True
    answer = evaluate(formula(truth.slack), assumptions.example) >= 0
    if isinstance(guard := truth if answer else ~truth, Condition):
        assumptions.guards[guard] = None
    return answer


def same(a: Size, b: Size) -> bool:
    """Decides whether two sizes are equal. A symbol that is equal to another size is replaced by it everywhere."""
    difference = a - b
    if isinstance(difference, int):
        return difference == 0
    example = _active.get().example
    if example is None:
        return (a <= b) is not False and (a >= b) is not False
    if evaluate(formula(difference), example):
        return not holds(difference * difference > 0)
    for symbol, other in ((b, a), (a, b)):
        if isinstance(symbol, Symbol) and isinstance(other, int | Symbol):
            raise Specialize({symbol: other})
    if 1 in (a, b):
        pin(difference)  # an axis of size 1 broadcasts and squeezes, so it has to be that number
    return holds(a <= b) and holds(a >= b)


def pin(size: Size) -> int:
    """A size as a number. Each value of it is then compiled for on its own, so keep this for ranks and axes."""
    if isinstance(size, int):
        return size
    example = _active.get().example
    if example is None:
        raise Undecided
    raise Specialize({symbol: evaluate(formula(symbol), example) for symbol in leaves(size)})


def require(truth: Truth, message: str) -> None:
    """States an operator's rule. The message gives the rule and the actual values."""
    if not holds(truth):
        raise InvalidGraph(message)


def estimate(size: Size, typical: int = 64) -> int:
    """A size's typical value, for heuristics. It ignores the example, so a plan doesn't depend on who asked first."""
    if isinstance(size, int):
        return size
    return max(1, evaluate(formula(size), defaultdict(lambda: typical, _active.get(Assumptions()).typical)))
