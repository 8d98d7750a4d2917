"""How large a graph may be. Each limit is checked before the work that it bounds."""

from dataclasses import dataclass

from engine.errors import LimitExceeded, Problem


@dataclass(frozen=True)
class GraphLimits:
    max_nodes: int = 200_000
    """With calls and functions inlined, and subgraphs counted."""
    max_nesting: int = 16
    """Of subgraphs and functions."""
    max_rank: int = 16

    def check(self, setting: str, actual: int, pointer: str = "") -> None:
        limit = getattr(self, setting)
        if actual > limit:
            subject = {"max_nodes": "the node count", "max_nesting": "the nesting", "max_rank": "the rank"}[setting]
            message = f"{subject} reaches {actual}, and the limit is {limit} (setting FUSEWIRE_{setting.upper()})"
            raise LimitExceeded(Problem(message, pointer))


DEFAULT_LIMITS = GraphLimits()
