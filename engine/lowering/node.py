"""Lowers one node: checks its operands against the operator's schema, and calls the operator."""

import reprlib
from collections.abc import Collection, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from engine.dtypes import BOOL, BY_ONNX, FLOAT32, FLOAT64, INT64, DType
from engine.errors import InvalidGraph, UnsupportedOperator
from engine.graph.model import SMALL, Constant, Literal, Node
from engine.ir.guards import pin, require
from engine.ir.index import Expr
from engine.ir.known import KnownValues
from engine.ir.tensor import Tensor, Weight, table
from engine.ops.registry import MAX_RANK, Known, require_supported_rank
from engine.ops.schema import Formal, Schema, schema_of

MAX_ELEMENTS = 2**62
MAX_KNOWN = 2**16
"""The most elements in a list of sizes, axes or other values that are needed while compiling."""


def constant_tensor(constant: Constant) -> Tensor:
    if constant.array is not None and constant.array.size <= SMALL:
        return table(constant.array)
    return Weight(constant.shape, constant.dtype, constant.digest)


def lower_node(node: Node, operands: Sequence[Tensor | Literal | None], known: KnownValues) -> list[Tensor]:
    schema = schema_of(node.op, node.opset)
    _check_arity("input", schema.inputs, [operand is not None for operand in operands])
    _check_arity("output", schema.outputs, [True] * len(node.outputs))
    inputs, types = _typed(schema, operands)
    context = {"outputs": len(node.outputs), "result_type": types.get(schema.outputs[0].variable)}
    returned = _call(schema, node, inputs, context, known)
    results = [returned] if isinstance(returned, Tensor) else list(returned)
    require(len(results) >= len(node.outputs), f"gives {len(results)} outputs here, not {len(node.outputs)}")
    formals = filter(None, map(schema.output, range(len(node.outputs))))
    return [_finished(result, formal, types) for result, formal in zip(results, formals)]


def _check_arity(side: str, formals: tuple[Formal, ...], given: list[bool]) -> None:
    if not (formals and formals[-1].variadic):
        require(len(given) <= len(formals), f"has at most {len(formals)} {side}s, not {len(given)}")
    for position in range(max(len(given), len(formals))):
        formal = formals[min(position, len(formals) - 1)]
        require(formal.optional or any(given[position : position + 1]), f"needs its {side} {formal.name}")


def _finished(result: Tensor, formal: Formal, types: dict[str | None, DType]) -> Tensor:
    """A result in the storage type that the schema gives it."""
    dtype = types.get(formal.variable, result.dtype)
    require(dtype in formal.dtypes, f"{formal.name} would be {dtype}, and must be one of {list(formal.dtypes)}")
    require_supported_rank(result.rank)
    elements = np.prod([size for size in result.shape if isinstance(size, int) and size], dtype=object)
    require(bool(elements <= MAX_ELEMENTS), f"{formal.name} would be {list(result.shape)}, over 2^62 elements")
    return result if dtype is result.dtype else result.stored_as(dtype)


def _typed(
    schema: Schema, operands: Sequence[Tensor | Literal | None]
) -> tuple[list[Tensor | None], dict[str | None, DType]]:
    """The operands as tensors, and the type that each of the schema's type variables has."""
    formals = list(filter(None, map(schema.input, range(len(operands)))))
    types: dict[str | None, DType] = {}
    tensors: list[Tensor | None] = [None] * len(operands)
    # Tensors settle a type before literals do, and a literal with a fraction before a whole one.
    for position in sorted(range(len(operands)), key=lambda position: _precedence(operands[position])):
        operand, formal = operands[position], formals[position]
        if operand is None:
            continue
        if isinstance(operand, Literal):
            operand = _literal(operand, types.get(formal.variable) or _natural_type(operand, formal, types.values()))
        dtype = operand.dtype
        require(dtype in formal.dtypes, f"{formal.name} is {dtype}, and must be one of {list(formal.dtypes)}")
        expected = types.setdefault(formal.variable, dtype) if formal.variable else dtype
        require(dtype is expected, f"types differ: {formal.name} is {dtype}, and an earlier input is {expected}")
        tensors[position] = operand
    return tensors, types


def _precedence(operand: Tensor | Literal | None) -> int:
    return [FLOAT32, INT64, BOOL].index(_written_type(operand)) if isinstance(operand, Literal) else -1


def _written_type(literal: Literal) -> DType:
    kinds = set(map(type, np.array(literal.value, object).ravel()))
    return FLOAT32 if float in kinds else BOOL if kinds == {bool} else INT64


def _natural_type(literal: Literal, formal: Formal, others: Collection[DType]) -> DType:
    """The type of a literal that shares a type variable with no tensor."""
    written = _written_type(literal)
    precise = FLOAT64 if written is FLOAT32 and FLOAT64 in others else written
    return next(dtype for dtype in (precise, written, INT64, FLOAT32, *formal.dtypes) if dtype in formal.dtypes)


def _literal(literal: Literal, dtype: DType) -> Tensor:
    """Floats are rounded to the type. Integers and booleans must be exact."""
    written = np.array(literal.value, object)
    numbers = written.ravel().tolist()
    shown = reprlib.repr(literal.value)
    require(all(isinstance(x, int | float) for x in numbers), f"the literal {shown} is not a regular list of numbers")
    require(written.ndim <= MAX_RANK, f"the literal {shown} has rank {written.ndim}, and the most is {MAX_RANK}")
    try:
        with np.errstate(all="ignore"):
            array = written.astype(np.float64 if dtype.is_float else dtype.compute.numpy).astype(dtype.numpy)
        if dtype.is_float or array.ravel().tolist() == numbers:
            return table(array)
    except (OverflowError, ValueError):
        pass
    raise InvalidGraph(f"the literal {shown} is not a value of {dtype}")


def _attribute(schema: Schema, node: Node, name: str, default: Any = None) -> Any:
    declared = schema.attributes.get(name)
    value = node.attributes.get(name, declared.default) if declared else None
    if declared and declared.kind == "dtype" and value == 0:  # ONNX's "undefined"
        value = declared.default or None
    if declared is None or value is None:
        require(not (declared and declared.required), f"needs the attribute '{name}'")
        return default
    if declared.kind == "dtype":
        if value not in BY_ONNX:
            raise UnsupportedOperator(f"'{name}' is ONNX's type {value}, which is not supported")
        return BY_ONNX[value]
    if isinstance(value, Constant):
        return constant_tensor(value)
    return list(value) if isinstance(value, tuple | list) else value


def _values(name: str, tensor: Tensor, mark: Known, known: KnownValues) -> list[Any]:
    count = pin(tensor.size)
    require(count <= MAX_KNOWN, f"{name} has {count} elements, and the most is {MAX_KNOWN}")
    return [pin(value) if isinstance(value, Expr) and mark is Known.NUMBERS else value for value in known(tensor)]


def _call(
    schema: Schema, node: Node, inputs: list[Tensor | None], context: dict[str, Any], known: KnownValues
) -> Tensor | Sequence[Tensor]:
    operator = schema.operator
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for position, parameter in enumerate(operator.parameters):
        name, default = parameter.name, None if parameter.default is Parameter.empty else parameter.default
        if parameter.kind is Parameter.VAR_POSITIONAL:
            positional += inputs[position:]
        elif parameter.kind is Parameter.KEYWORD_ONLY:
            keywords[name] = context[name] if name in context else _attribute(schema, node, name, default)
        elif parameter.kind is Parameter.VAR_KEYWORD:
            keywords |= {other: _attribute(schema, node, other) for other in schema.attributes if other not in keywords}
        elif position >= len(inputs) or (tensor := inputs[position]) is None:
            positional.append(_attribute(schema, node, name, default))
        else:
            positional.append(_values(name, tensor, operator.known[name], known) if name in operator.known else tensor)
    return operator.function(*positional, **keywords)
