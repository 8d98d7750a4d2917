"""Checks a run's inputs against what the graph declares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidRequest, InvalidTensor, Problem, pointer_to, quoted, suggestion
from engine.graph.model import Graph
from engine.runtime.device import Value


def check_inputs(graph: Graph, inputs: Mapping[str, Value]) -> None:
    if problems := [*_name_problems(graph, inputs), *_type_problems(graph, inputs)]:
        raise InvalidTensor(*problems)


def check_outputs(graph: Graph, names: Iterable[str], pointer: str) -> None:
    for name in names:
        if name not in graph.outputs:
            raise InvalidRequest(
                Problem(f"the graph has no output {quoted(name)}{suggestion(name, graph.outputs)}", pointer)
            )


def placeholders(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> dict[str, Array]:
    """Zeros that take no memory, for inputs known only by shape. A size that nothing settles is 1."""
    if unknown := [_unknown(graph, name) for name in shapes if name not in graph.inputs]:
        raise InvalidTensor(*unknown)
    named = {
        size: actual for name, shape in shapes.items() for size, actual in zip(graph.inputs[name].shape or (), shape)
    }
    arrays = {}
    for name, declared in graph.inputs.items():
        usual = [size if isinstance(size, int) else named.get(size, 1) if size else 1 for size in declared.shape or ()]
        shape = shapes.get(name, usual)
        try:
            arrays[name] = np.broadcast_to(np.zeros((), declared.dtype.numpy), shape)
        except ValueError:
            raise InvalidTensor(_problem(name, f"input '{name}' can't have the shape {list(shape)}")) from None
    return arrays


def _problem(name: str, message: str) -> Problem:
    return Problem(message, pointer_to("inputs", name))


def _unknown(graph: Graph, name: str) -> Problem:
    return _problem(name, f"the graph has no input {quoted(name)}{suggestion(name, graph.inputs)}")


def _name_problems(graph: Graph, inputs: Mapping[str, Value]) -> Iterator[Problem]:
    yield from (_unknown(graph, name) for name in inputs if name not in graph.inputs)
    yield from (Problem(f"input '{name}' is missing", "/inputs") for name in graph.inputs if name not in inputs)


def _type_problems(graph: Graph, inputs: Mapping[str, Value]) -> Iterator[Problem]:
    named: dict[str, tuple[str, int]] = {}
    for name, declared in graph.inputs.items():
        if (value := inputs.get(name)) is None:
            continue
        if value.dtype != declared.dtype.numpy:
            yield _problem(name, f"input '{name}' is {value.dtype}, and the graph declares {declared.dtype}")
        if declared.shape is None:
            continue
        pairs = list(zip(declared.shape, value.shape))
        if len(declared.shape) != len(value.shape) or any(isinstance(size, int) and size != n for size, n in pairs):
            written = ", ".join("null" if size is None else str(size) for size in declared.shape)
            yield _problem(name, f"input '{name}' has shape {list(value.shape)}, and the graph declares [{written}]")
            continue
        for size, actual in pairs:
            if isinstance(size, str) and graph.names_bind:
                first, expected = named.setdefault(size, (name, actual))
                if actual != expected:
                    yield _problem(
                        name, f"dimension '{size}' is {expected} in input '{first}' and {actual} in '{name}'"
                    )
