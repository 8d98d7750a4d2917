"""What can be learnt of a graph without compiling it. These functions run in compile workers."""

from collections.abc import Mapping
from dataclasses import dataclass

from engine.batching import row_axes
from engine.compiler import contract_of
from engine.errors import FusewireError
from engine.graph.model import Graph, TensorType
from engine.lowering.graph import Example, infer, lower
from engine.lowering.walk import NeedsStages
from engine.plan import Plan

_SOME_ROWS = 3
_SOME_SIZE = 64


@dataclass(frozen=True)
class Independence:
    """A proof that rows are independent, among the runs that `contract` serves."""

    contract: Plan
    axes: Mapping[str, int | None]


def examine(graph: Graph) -> tuple[dict[str, TensorType | None], Independence | str]:
    """Validates a graph, and analyses it at typical sizes."""
    shapes = {
        name: tuple(
            size if isinstance(size, int) else _SOME_SIZE if axis else _SOME_ROWS
            for axis, size in enumerate(declared.shape or ())
        )
        for name, declared in graph.inputs.items()
    }
    return infer(graph), analyse(graph, shapes)


def analyse(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Independence | str:
    """The proof for inputs like these, or the reason that there is none."""
    if not graph.inputs:
        return "the graph has no inputs"
    for name, declared in graph.inputs.items():
        if not declared.shape or isinstance(declared.shape[0], int):
            return f"input '{name}' doesn't start with a named dimension"
    try:
        lowered = lower(graph, Example(shapes))
    except NeedsStages as need:
        return str(need)
    except FusewireError as error:
        return f"it could not be analysed for several rows: {error}"
    axes = row_axes(graph, lowered)
    return axes if isinstance(axes, str) else Independence(contract_of(lowered), axes)
