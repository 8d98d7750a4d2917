"""What an operator takes and gives in one opset: from ONNX's definitions, or for `fusewire.*` from its signature."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import onnx
from onnx.defs import OpSchema

from engine.dtypes import BY_ONNX, COMMON, FLOAT32, FLOAT64, INT32, INT64, DType
from engine.errors import UnsupportedOperator, suggestion
from engine.ir.tensor import Tensor
from engine.ops.registry import OPERATORS, Floats, Operator, Typed, find, mark_of

OLDEST_OPSET = 7
NEWEST_OPSET = onnx.defs.onnx_opset_version()

Kind = Literal["int", "float", "string", "ints", "floats", "strings", "tensor", "graph", "dtype", "sparse_tensor"]

_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype", "stash_type", "precision", "softmax_precision"}
_BY_ONNX_NAME = {f"tensor({onnx.TensorProto.DataType.Name(n).lower()})": dtype for n, dtype in BY_ONNX.items()}
_KINDS: Mapping[Any, Kind] = {
    int: "int",
    bool: "int",
    float: "float",
    str: "string",
    list[int]: "ints",
    list[float]: "floats",
    list[str]: "strings",
    Tensor: "tensor",
    DType: "dtype",
}


@dataclass(frozen=True)
class Formal:
    """An input or an output."""

    name: str
    variable: str | None
    """Those with one variable have one type."""
    dtypes: tuple[DType, ...]
    optional: bool = False
    variadic: bool = False
    moved: bool = False
    """Whether it is an input whose elements are only copied to the outputs."""


@dataclass(frozen=True)
class Attribute:
    kind: Kind
    required: bool
    default: Any
    """None where there is none. A dtype is written as ONNX's number."""


@dataclass(frozen=True)
class Schema:
    operator: Operator
    version: int
    """The opset in which this definition first appeared."""
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: Mapping[str, Attribute]

    def input(self, position: int) -> Formal | None:
        return _formal_at(self.inputs, position)

    def output(self, position: int) -> Formal | None:
        return _formal_at(self.outputs, position)


def _formal_at(formals: tuple[Formal, ...], position: int) -> Formal | None:
    if position < len(formals):
        return formals[position]
    return formals[-1] if formals and formals[-1].variadic else None


@cache
def schema_of(op: str, opset: int) -> Schema:
    """Raises `UnsupportedOperator` with a message that reads on from the operator's name."""
    if op not in OPERATORS:
        in_onnx = op.isascii() and op.isalnum() and onnx.defs.has(op)
        raise UnsupportedOperator("is not supported" if in_onnx else f"is not an operator{suggestion(op, OPERATORS)}")
    if not 1 <= opset <= NEWEST_OPSET:
        raise UnsupportedOperator(f"is in opset {opset}, and opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported")
    if opset < (needed := first_opset(op)):
        raise UnsupportedOperator(f"needs opset {needed} or later, and the graph has opset {opset}")
    operator = find(op, opset)
    assert operator is not None
    return _from_signature(operator) if op.startswith("fusewire.") else _from_onnx(operator, opset)


@cache
def first_opset(op: str) -> int:
    """The oldest opset that has a supported definition: one that still stood in opset 7, or a later one."""
    if op.startswith("fusewire."):
        return 1
    opset = next(opset for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1) if onnx.defs.has(op, opset))
    return max(onnx.defs.get_schema(op, opset).since_version, OPERATORS[op][-1].since)


def _from_onnx(operator: Operator, opset: int) -> Schema:
    definition = onnx.defs.get_schema(operator.name, opset)
    constraints = {c.type_param_str: c.allowed_type_strs for c in definition.type_constraints}
    marks = [mark_of(operator.hints.get(parameter.name), Typed) for parameter in operator.parameters]
    moved = {position for position, mark in enumerate(marks) if mark and mark.moved}

    def formal(parameter: OpSchema.FormalParameter, moved: bool = False) -> Formal:
        allowed = constraints.get(parameter.type_str, [parameter.type_str])
        return Formal(
            parameter.name,
            parameter.type_str if parameter.is_homogeneous else None,
            tuple(dtype for name, dtype in _BY_ONNX_NAME.items() if name in allowed),
            parameter.option == OpSchema.FormalParameterOption.Optional or parameter.min_arity == 0,
            parameter.option == OpSchema.FormalParameterOption.Variadic,
            moved,
        )

    def attribute(declared: OpSchema.Attribute) -> Attribute:
        stored: Any = declared.type
        kind: Kind = "dtype" if declared.name in _TYPE_ATTRIBUTES else stored.name.lower()
        default = onnx.helper.get_attribute_value(declared.default_value) if declared.default_value.type else None
        return Attribute(kind, declared.required, _decoded(default))

    return Schema(
        operator,
        definition.since_version,
        tuple(formal(parameter, position in moved) for position, parameter in enumerate(definition.inputs)),
        tuple(map(formal, definition.outputs)),
        {name: attribute(declared) for name, declared in sorted(definition.attributes.items())},
    )


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _from_signature(operator: Operator) -> Schema:
    inputs, attributes = [], {}
    for parameter in operator.parameters:
        hint = operator.hints[parameter.name]
        if parameter.kind is not Parameter.KEYWORD_ONLY:
            inputs.append(_hinted(parameter.name, hint, variadic=parameter.kind is Parameter.VAR_POSITIONAL))
        elif parameter.name != "outputs":
            attributes[parameter.name] = _keyword(hint, parameter.default)
    returned = operator.hints["return"]
    hints = get_args(returned) if get_origin(returned) in (tuple, list) else [returned]
    outputs = [
        _hinted(f"output{position}", hint, optional=position > 0, variadic=get_origin(returned) is list)
        for position, hint in enumerate(hints)
    ]
    return Schema(operator, operator.since, tuple(inputs), tuple(outputs), attributes)


def _unwrapped(hint: Any) -> tuple[Any, bool]:
    """A hint without its `| None`, and whether it had one."""
    if get_origin(hint) in (Union, UnionType):
        return next(option for option in get_args(hint) if option is not NoneType), True
    return hint, False


def _hinted(name: str, hint: Any, *, optional: bool = False, variadic: bool = False) -> Formal:
    hint, nullable = _unwrapped(hint)
    if typed := mark_of(hint, Typed):
        return Formal(name, typed.name, typed.dtypes, optional or nullable, variadic, typed.moved)
    dtypes = COMMON if hint is Tensor else (FLOAT32, FLOAT64) if hint == Floats else (INT32, INT64)
    return Formal(name, None, dtypes, optional or nullable, variadic)


def _keyword(hint: Any, default: Any) -> Attribute:
    hint, nullable = _unwrapped(hint)
    kind = _KINDS[get_args(hint)[0] if get_origin(hint) is Annotated else hint]
    if default is Parameter.empty or default is None:
        return Attribute(kind, default is not None and not nullable, None)
    return Attribute(kind, False, default.onnx if kind == "dtype" else int(default) if kind == "int" else default)


def listing(opset: int = NEWEST_OPSET) -> list[dict[str, Any]]:
    """Every operator in an opset, as JSON data."""

    def formal(x: Formal) -> dict[str, Any]:
        return {"name": x.name, "types": [t.name for t in x.dtypes], "optional": x.optional, "variadic": x.variadic}

    def described(schema: Schema) -> dict[str, Any]:
        return {
            "name": schema.operator.name,
            "since_opset": first_opset(schema.operator.name),
            "version": schema.version,
            "inputs": [formal(x) for x in schema.inputs],
            "outputs": [formal(x) for x in schema.outputs],
            "attributes": {name: dict(vars(attribute)) for name, attribute in schema.attributes.items()},
        }

    return [described(schema_of(op, opset)) for op in sorted(OPERATORS) if first_opset(op) <= opset]
