"""Lowers a whole graph over symbolic sizes, and says which runs the result serves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from engine.dtypes import Array
from engine.errors import InvalidGraph, InvalidTensor, Report, UnsupportedOperator, quoted
from engine.graph.canonical import binds_names
from engine.graph.model import ARGUMENTS, SMALL, Constant, Graph, Node, Quantization, TensorType
from engine.graph.strip import shape_sources
from engine.ir.guards import Assumptions, Specialize, Undecided, holds, pin
from engine.ir.index import Atom, Shape, Size, Symbol, substitute
from engine.ir.known import NeedsValues
from engine.ir.program import Program
from engine.ir.tensor import Input, Tensor, in_order, table
from engine.lowering.arguments import lower_arguments
from engine.lowering.node import constant_tensor
from engine.lowering.quantized import NodeLowering, Quantized, Value, labelled, moved_positions, stored
from engine.ops.schema import schema_of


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
    """A program, which serves the runs whose inputs fit `signature` and `pinned`, and whose sizes pass the guards."""

    program: Program
    signature: Mapping[str, Shape]
    pinned: Mapping[str, Array]
    assumptions: Assumptions


def lower(graph: Graph, example: Example, *, fuse: bool = True) -> Lowered:
    signature, sizes = _signature(graph, example)
    pinned: dict[str, Array] = {}
    while True:
        assumptions = Assumptions(sizes)
        try:
            with assumptions.active():
                walk = _Walk(graph, signature, pinned)
                for position, node in enumerate(graph.nodes):
                    walk.lower(node, position)
                walk.report.refuse_if_any()
        except Specialize as request:
            signature = _specialized(signature, request.replacements)
        except NeedsValues as request:
            pinned |= _values_of(request.tensors, example)
            symbols = [size for name in pinned for size in signature[name] if isinstance(size, Symbol)]
            signature = _specialized(signature, {symbol: sizes[symbol.name] for symbol in symbols})
        except UnsupportedOperator:
            raise
        except InvalidGraph as error:
            if signature == example.shapes:
                raise InvalidTensor(*error.problems) from None
            signature = dict(example.shapes)  # fails again, with numbers in the message
        else:
            outputs = {name: stored(walk.values[value]) for name, value in graph.outputs.items()}
            boundaries = frozenset(() if fuse else map(stored, walk.values.values()))
            return Lowered(Program(outputs, walk.origins, boundaries), signature, pinned, assumptions)


def infer(graph: Graph) -> dict[str, TensorType | None]:
    """Validates every node without any run's sizes. An output is None if its type needs a run's values."""
    signature, _ = _signature(graph, None)
    with Assumptions().active():
        walk = _Walk(graph, signature, {})
        for position, node in enumerate(graph.nodes + graph.dead):
            walk.validate(node, position)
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
    declared = [node.attributes["types"] for node in graph.nodes if node.op == ARGUMENTS]
    parts: Iterable[TensorType | Constant | Node] = chain(
        graph.inputs.values(), graph.constants.values(), graph.nodes, *declared
    )
    if not any(part.quantization for part in parts):
        return {}
    return {name: output.quantization for name, output in infer(graph).items() if output and output.quantization}


def _unnamed(declared: TensorType) -> TensorType:
    """A declaration without its dimension names, for a model that is only valid if those are wrong."""
    sizes = declared.shape and tuple(size if isinstance(size, int) else None for size in declared.shape)
    return replace(declared, shape=sizes)


def _signature(graph: Graph, example: Example | None) -> tuple[dict[str, Shape], dict[str, int]]:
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


def _values_of(tensors: list[Tensor], example: Example) -> dict[str, Array]:
    names = [tensor.name for tensor in tensors if isinstance(tensor, Input)]
    if missing := [quoted(name) for name in names if name not in example.values]:
        raise UnsupportedOperator(
            f"a shape or an axis depends on the contents of {', '.join(missing)}, "
            f"which takes a run whose input has at most {SMALL} elements"
        )
    return {name: example.values[name] for name in names}


class _Walk:
    """One pass over a graph's nodes. What follows a failed or an undecided node is passed over."""

    def __init__(self, graph: Graph, signature: Mapping[str, Shape], pinned: Mapping[str, Array]) -> None:
        self.report = Report()
        self.values: dict[str, Value] = {}
        read = shape_sources(graph)
        for name, constant in graph.constants.items():
            tensor = table(constant.array) if name in read and constant.array is not None else constant_tensor(constant)
            self.values[name] = labelled(tensor, constant.quantization)
        for name, shape in signature.items():
            declared = graph.inputs[name]
            tensor = table(pinned[name]) if name in pinned else Input(shape, declared.dtype, name)
            self.values[name] = labelled(tensor, declared.quantization)
        self.origins: dict[Tensor, frozenset[int]] = dict.fromkeys(map(stored, self.values.values()), frozenset())
        self._lowering = NodeLowering()
        self._undecided = {
            name: declared.quantization for name, declared in graph.inputs.items() if name not in signature
        }
        """The values whose shapes only a run settles, each with its quantization."""

    def lower(self, node: Node, position: int) -> None:
        if any(isinstance(name, str) and name not in self.values for name in node.inputs):
            return
        try:
            results = self._results(node)
        except InvalidGraph as error:
            self._blame(node, error)
            return
        for tensor in in_order(map(stored, results), self.origins):
            self.origins[tensor] = frozenset([position])
            for size in tensor.shape:
                if not holds(size >= 1):
                    pin(size)  # so a symbolic extent is never 0
        self.values |= {name: value for name, value in zip(node.outputs, results) if name}

    def validate(self, node: Node, position: int) -> None:
        if any(isinstance(name, str) and name in self._undecided for name in node.inputs):
            self._pass_over(node)
            return
        try:
            self.lower(node, position)
        except (Undecided, NeedsValues):
            self._pass_over(node)

    def quantization_of(self, name: object) -> Quantization | None:
        if not isinstance(name, str):
            return None
        value = self.values.get(name)
        return value.quantization if isinstance(value, Quantized) else self._undecided.get(name)

    def _results(self, node: Node) -> Sequence[Value]:
        operands = [self.values[x] if isinstance(x, str) else x for x in node.inputs]
        try:
            if node.op == ARGUMENTS:
                return lower_arguments(node, operands, self._lowering)
            return self._lowering(node, operands)
        except NeedsValues as request:
            if all(isinstance(tensor, Input) for tensor in request.tensors):
                raise
            raise UnsupportedOperator(
                "a shape or an axis comes from values that can't be found while compiling"
            ) from None
        except RecursionError:
            raise UnsupportedOperator("a shape or an axis comes from too long a chain of nodes") from None

    def _pass_over(self, node: Node) -> None:
        """Carries quantization past an undecided node, since a reply has to state it whatever the shapes."""
        if node.op == ARGUMENTS:
            self._undecided |= {x: t.quantization for x, t in zip(node.outputs, node.attributes["types"]) if x}
            return
        schema = schema_of(node.op, node.opset)
        moved = [self.quantization_of(node.inputs[at]) for at in moved_positions(schema, len(node.inputs))]
        kept = next(filter(None, moved), None)
        if kept and kept.axis is not None and node.op != "Identity":
            self._blame(node, InvalidGraph("moves a tensor quantized per axis, so its shapes can't be left to the run"))
        for place, name in enumerate(node.outputs):
            real = (formal := schema.output(place)) and any(dtype.is_float for dtype in formal.dtypes)
            if name:
                self._undecided[name] = kept or (node.quantization if real else None)

    def _blame(self, node: Node, error: InvalidGraph) -> None:
        self.report.include(error, node.pointer, node.label, node.title)
