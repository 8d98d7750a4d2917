"""Lowers a whole graph over symbolic sizes, and says which runs the result serves."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from engine.dtypes import Array
from engine.errors import InvalidGraph, InvalidTensor, UnsupportedOperator
from engine.graph.bodies import nested_graphs
from engine.graph.canonical import binds_names
from engine.graph.model import ARGUMENTS, Constant, Graph, Node, Quantization, TensorType
from engine.ir.guards import Assumptions, Specialize
from engine.ir.index import Atom, Shape, Size, Symbol, substitute
from engine.ir.program import Program
from engine.lowering.contents import Count, Readings
from engine.lowering.quantized import stored
from engine.lowering.survey import surveyed
from engine.lowering.walk import Lowering, NeedsStages, leaves_the_device


@dataclass(frozen=True)
class Example:
    """What compiling sees of one run's inputs."""

    shapes: Mapping[str, tuple[int, ...]]
    values: Mapping[str, Array] = field(default_factory=dict)
    """The contents of small inputs, in case a shape or an axis depends on them."""
    exact: bool = False
    """Whether to compile for these sizes alone."""


@dataclass(frozen=True)
class Lowered:
    """A program, for the runs whose inputs fit `signature`, `pinned` and `counts`, and whose sizes pass the guards."""

    program: Program
    signature: Mapping[str, Shape]
    pinned: Mapping[str, Array]
    counts: dict[str, list[Count]]
    assumptions: Assumptions


def lower(graph: Graph, example: Example, *, fuse: bool = True) -> Lowered:
    """Raises `NeedsStages` for a graph that is more than one program."""
    if any(map(leaves_the_device, graph.nodes)):
        raise NeedsStages
    signature, sizes = signature_of(graph, example)
    readings = Readings(example.values, sizes)
    while True:
        assumptions = Assumptions(sizes)
        try:
            with assumptions.active():
                walk = Lowering(graph, signature, readings)
                for position, node in enumerate(graph.nodes):
                    walk.lower(node, position)
                walk.report.refuse_if_any()
        except Specialize as request:
            signature = _specialized(signature, request.replacements)
            readings.specialize(request.replacements)
        except UnsupportedOperator:
            raise
        except InvalidGraph as error:
            if signature == example.shapes and not readings.counted:
                raise InvalidTensor(*error.problems) from None
            # It fails again, with numbers in the message.
            signature, readings = dict(example.shapes), Readings(example.values, sizes, general=False)
        else:
            if walk.cuts:
                raise NeedsStages(frozenset(walk.cuts))
            outputs = {name: stored(walk.values[value]) for name, value in graph.outputs.items()}
            boundaries = frozenset(() if fuse else map(stored, walk.values.values()))
            program = Program(outputs, walk.origins, boundaries)
            return Lowered(program, signature, readings.pinned, readings.counts(), assumptions)


def infer(graph: Graph) -> dict[str, TensorType | None]:
    """Validates every node without any run's sizes. An output is None if its type needs a run's values."""
    walk = surveyed(graph, signature_of(graph, None)[0], graph.nodes + graph.dead)
    if walk.report.problems and not graph.names_bind and binds_names(graph.inputs):
        return infer(replace(graph, inputs={name: _unnamed(declared) for name, declared in graph.inputs.items()}))
    walk.report.refuse_if_any()
    names = {size for declared in graph.inputs.values() for size in declared.shape or ()}

    def written(size: Size) -> int | str | None:
        return size if isinstance(size, int) else size.name if isinstance(size, Symbol) and size.name in names else None

    def type_of(name: str) -> TensorType | None:
        quantization = walk.quantization_of(name)
        if name in walk.values:
            tensor = stored(walk.values[name])
            return TensorType(tensor.dtype, tuple(map(written, tensor.shape)), quantization)
        return TensorType(quantization.dtype, None, quantization) if quantization else graph.inputs.get(name)

    return {name: type_of(value) for name, value in graph.outputs.items()}


def output_quantization(graph: Graph) -> dict[str, Quantization]:
    """Of the outputs that have one. Only a graph that declares some quantization is lowered to find it."""
    nodes = [node for inner in nested_graphs(graph) for node in inner.nodes]
    declared = [node.attributes["types"] for node in nodes if node.op == ARGUMENTS]
    constants = [inner.constants.values() for inner in nested_graphs(graph)]
    parts: Iterable[TensorType | Constant | Node] = chain(graph.inputs.values(), nodes, *constants, *declared)
    if not any(part.quantization for part in parts):
        return {}
    return {name: output.quantization for name, output in infer(graph).items() if output and output.quantization}


def _unnamed(declared: TensorType) -> TensorType:
    """A declaration without its dimension names, for a model that is only valid if those are wrong."""
    sizes = declared.shape and tuple(size if isinstance(size, int) else None for size in declared.shape)
    return replace(declared, shape=sizes)


def signature_of(graph: Graph, example: Example | None) -> tuple[dict[str, Shape], dict[str, int]]:
    """The inputs' most general shapes that the example fits, and its value for each symbol."""
    signature: dict[str, Shape] = {}
    sizes: dict[str, int] = {}
    for name, declared in graph.inputs.items():
        actual = example.shapes[name] if example else None
        if declared.shape is None and actual is None:
            continue
        shape: list[Size] = []
        for axis, size in enumerate(declared.shape or (None,) * len(actual or ())):
            symbol = size if isinstance(size, str) else f"{name}[{axis}]"
            if isinstance(size, int):
                shape.append(size)
            elif actual and example and (example.exact or actual[axis] == 0):
                shape.append(actual[axis])
            else:
                while actual and sizes.setdefault(symbol, actual[axis]) != actual[axis]:
                    symbol += "'"
                shape.append(Symbol(symbol))
        signature[name] = tuple(shape)
    return signature, sizes


def _specialized(signature: Mapping[str, Shape], replacements: Mapping[Atom, Size]) -> dict[str, Shape]:
    return {name: tuple(substitute(size, replacements) for size in shape) for name, shape in signature.items()}
