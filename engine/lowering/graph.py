"""Lowers a whole graph over symbolic sizes, and says which runs the result serves."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.dtypes import Array
from engine.errors import InvalidGraph, InvalidTensor, Problem, UnsupportedOperator
from engine.graph.model import Graph, Node, TensorType
from engine.ir.guards import Assumptions, Specialize, Undecided, holds, pin
from engine.ir.index import Shape, Size, Symbol, substitute
from engine.ir.known import KnownValues, NeedsValues
from engine.ir.program import Program
from engine.ir.tensor import Input, Tensor, in_order, table
from engine.lowering.node import constant_tensor, lower_node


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
                values, origins = _lower_nodes(graph, graph.nodes, signature, pinned)
        except Specialize as request:
            signature = {
                name: tuple(substitute(size, request.replacements) for size in shape)
                for name, shape in signature.items()
            }
        except NeedsValues as request:
            pinned |= _values_of(request.tensors, example)
        except InvalidGraph as error:
            if signature == example.shapes:
                raise InvalidTensor(*error.problems) from None
            signature = dict(example.shapes)  # fails again, with numbers in the message
        else:
            outputs = {name: values[value] for name, value in graph.outputs.items()}
            boundaries = frozenset(() if fuse else values.values())
            return Lowered(Program(outputs, origins, boundaries), signature, pinned, assumptions)


def infer(graph: Graph) -> dict[str, TensorType | None]:
    """Validates every node without any run's sizes. An output is None if its type needs a run's values."""
    with Assumptions().active():
        values, _ = _lower_nodes(graph, graph.nodes + graph.dead, _signature(graph, None)[0], {}, validating=True)
    names = {size for declared in graph.inputs.values() for size in declared.shape or ()}

    def written(size: Size) -> int | str | None:
        return size if isinstance(size, int) else size.name if isinstance(size, Symbol) and size.name in names else None

    return {
        name: TensorType(values[value].dtype, tuple(map(written, values[value].shape))) if value in values else None
        for name, value in graph.outputs.items()
    }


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


def _values_of(tensors: list[Tensor], example: Example) -> dict[str, Array]:
    names = [tensor.name for tensor in tensors if isinstance(tensor, Input)]
    if len(names) < len(tensors) or not example.values.keys() >= set(names):
        raise UnsupportedOperator(f"a shape or an axis depends on the contents of {names or 'a large constant'}")
    return {name: example.values[name] for name in names}


def _lower_nodes(
    graph: Graph,
    nodes: tuple[Node, ...],
    signature: Mapping[str, Shape],
    pinned: Mapping[str, Array],
    *,
    validating: bool = False,
) -> tuple[dict[str, Tensor], dict[Tensor, frozenset[int]]]:
    """Each value's tensor, and each tensor's nodes. What follows a failed or undecided node is passed over."""
    values = {name: constant_tensor(constant) for name, constant in graph.constants.items()}
    for name, shape in signature.items():
        values[name] = table(pinned[name]) if name in pinned else Input(shape, graph.inputs[name].dtype, name)
    origins: dict[Tensor, frozenset[int]] = dict.fromkeys(values.values(), frozenset())
    known = KnownValues()
    errors: list[InvalidGraph] = []
    for position, node in enumerate(nodes):
        if any(isinstance(name, str) and name not in values for name in node.inputs):
            continue
        try:
            results = lower_node(node, [values[x] if isinstance(x, str) else x for x in node.inputs], known)
        except InvalidGraph as error:
            errors.append(type(error)(Problem(f"{node.op} '{node.label}': {error}", node.pointer, node.label)))
            continue
        except (Undecided, NeedsValues):
            if validating:
                continue
            raise
        for tensor in in_order(results, origins):
            origins[tensor] = frozenset([position])
            for size in tensor.shape:
                if not holds(size >= 1):
                    pin(size)  # so a symbolic extent is never 0
        values |= {name: tensor for name, tensor in zip(node.outputs, results) if name}
    if errors:
        kind = UnsupportedOperator if any(isinstance(e, UnsupportedOperator) for e in errors) else InvalidGraph
        raise kind(*[problem for error in errors for problem in error.problems])
    return values, origins
