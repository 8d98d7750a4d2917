"""Turns literals into constants where their type is certain, so that both spellings have one id.

Types are followed through the schemas alone. A literal that this leaves as it is gets its type in lowering.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from engine.dtypes import BOOL, BY_ONNX, FLOAT32, FLOAT64, INT64, DType
from engine.errors import InvalidTensor
from engine.graph.canonical import constant_of
from engine.graph.model import ARGUMENTS, Constant, Literal, Node, TensorType
from engine.graph.numbers import flattened, to_array
from engine.ops.control import CONTROL
from engine.ops.schema import Formal, schema_of


def with_constants(
    nodes: Sequence[Node], sources: Mapping[str, TensorType | Constant], define: Callable[[Constant], str]
) -> Iterator[Node]:
    """`nodes` has producers first, and `define` names a new constant. A quantized value counts as of unknown type."""
    dtypes: dict[str | None, DType | None] = {name: _plain_type(source) for name, source in sources.items()}
    made: dict[tuple[str, DType], str] = {}

    def typed(value: str | Literal | None, dtype: DType | None) -> str | Literal | None:
        if isinstance(value, Literal) and dtype:
            key = (repr(value.value), dtype)
            with suppress(InvalidTensor):
                made[key] = made.get(key) or define(constant_of(to_array(value.value, dtype, "")))
            return made.get(key, value)
        return value

    for node in nodes:
        taken, given = _node_types(node, dtypes)
        if not node.quantization:
            dtypes.update(zip(node.outputs, given))
        if Literal in map(type, node.inputs):
            node = replace(node, inputs=tuple(map(typed, node.inputs, taken)))
        yield node


def _plain_type(source: TensorType | Constant) -> DType | None:
    return None if source.quantization else source.dtype


def _node_types(node: Node, dtypes: Mapping[str | None, DType | None]) -> tuple[list[DType | None], list[DType | None]]:
    """The types of a node's inputs and of its outputs."""
    if node.op == ARGUMENTS:
        declared = [_plain_type(declared) for declared in node.attributes["types"]]
        return declared, declared
    schema = schema_of(node.op, node.opset)
    if node.op in CONTROL:
        return [_own_type(x, schema.input(position)) for position, x in enumerate(node.inputs)], []
    formals = [schema.input(position) for position in range(len(node.inputs))]
    bound: dict[str, DType | None] = {}
    literals: dict[str, list[Literal]] = {}
    for value, formal in zip(node.inputs, formals):
        if formal and isinstance(value, Literal):
            literals.setdefault(formal.variable or formal.name, []).append(value)
        elif formal and formal.variable and isinstance(value, str):
            dtype = dtypes.get(value)
            bound[formal.variable] = dtype if bound.get(formal.variable, dtype) is dtype else None
    may_be_float64 = any(dtypes.get(value) in (None, FLOAT64) for value in node.inputs if isinstance(value, str))
    for variable, written in literals.items():
        if variable not in bound:
            dtype = _written_type(written)
            bound[variable] = None if dtype is FLOAT32 and may_be_float64 else dtype

    def type_of(formal: Formal | None) -> DType | None:
        if formal is None:
            return None
        dtype = bound.get(formal.variable or formal.name)
        return formal.dtypes[0] if len(formal.dtypes) == 1 else dtype if dtype in formal.dtypes else None

    given = [type_of(schema.output(position)) for position in range(len(node.outputs))]
    if node.op == "Cast":
        given = [BY_ONNX.get(node.attributes.get("to", 0))]
    return [type_of(formal) for formal in formals], given


def _own_type(value: str | Literal | None, formal: Formal | None) -> DType | None:
    """For a node whose inputs share no type."""
    if not (formal and isinstance(value, Literal)):
        return None
    return formal.dtypes[0] if len(formal.dtypes) == 1 else _written_type([value])


def _written_type(literals: list[Literal]) -> DType:
    kinds = {type(element) for literal in literals for element in flattened(literal.value, "")[0]}
    return FLOAT32 if float in kinds else BOOL if kinds == {bool} else INT64
