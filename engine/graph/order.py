"""Puts nodes in an order that depends only on what the outputs compute, and finds cycles."""

from collections.abc import Iterable, Iterator, Sequence

from engine.errors import Report, quoted
from engine.graph.model import Node

_CYCLE_SHOWN = 8


def ordered(nodes: Sequence[Node], outputs: Iterable[str], report: Report) -> tuple[list[Node], list[Node]]:
    """The nodes that `outputs` need, and the others. In each list, producers come first."""
    producers = {name: position for position, node in enumerate(nodes) for name in node.outputs if name}
    seen: set[int] = set()

    def sources(values: Iterable[object]) -> Iterator[int]:
        return iter([producers[value] for value in values if isinstance(value, str) and value in producers])

    def depth_first(roots: Iterator[int]) -> list[Node]:
        order: list[Node] = []
        path: dict[int, None] = {}
        pending = [roots]
        while pending:
            position = next(pending[-1], None)
            if position is None:
                pending.pop()
                if path:
                    order.append(nodes[path.popitem()[0]])
            elif position in path:
                walked = list(path)
                _report_cycle([nodes[member] for member in walked[walked.index(position) :]], report)
            elif position not in seen:
                seen.add(position)
                path[position] = None
                pending.append(sources(nodes[position].inputs))
        return order

    return depth_first(sources(outputs)), depth_first(iter(range(len(nodes))))


def _report_cycle(cycle: list[Node], report: Report) -> None:
    first = cycle[0]
    labels = [quoted(node.label) for node in cycle[:_CYCLE_SHOWN]] + ["..."] * (len(cycle) > _CYCLE_SHOWN)
    chain = " needs ".join([*labels, labels[0]])
    report.add(f"{first.title}: is part of a cycle: {chain}", first.pointer, first.label)
