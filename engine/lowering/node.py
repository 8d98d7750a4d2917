"""Lowers one node: checks its operands' types against ONNX's schema, and calls its operator."""

from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import numpy as np
import onnx

from engine.dtypes import BOOL, BY_ONNX, FLOAT32, INT64, DType
from engine.errors import InvalidGraph, UnsupportedOperator
from engine.graph.model import SMALL, Constant, Literal, Node
from engine.ir.guards import pin, require
from engine.ir.index import Expr
from engine.ir.known import KnownValues
from engine.ir.tensor import Tensor, Weight, table
from engine.ops.registry import Known, Operator, find

_BY_SCHEMA_NAME = {f"tensor({onnx.TensorProto.DataType.Name(n).lower()})": dtype for n, dtype in BY_ONNX.items()}


def constant_tensor(constant: Constant) -> Tensor:
    if constant.array is not None and constant.array.size <= SMALL:
        return table(constant.array)
    return Weight(constant.shape, constant.dtype, constant.digest)


def lower_node(node: Node, operands: Sequence[Tensor | Literal | None], known: KnownValues) -> list[Tensor]:
    operator = find(node.op, node.opset)
    if operator is None:
        raise UnsupportedOperator("is not supported")
    schema = onnx.defs.get_schema(node.op, node.opset)
    inputs, types = _typed(schema, operands)
    returned = _call(operator, node, schema, inputs, known)
    results = [returned] if isinstance(returned, Tensor) else list(returned)
    for position, result in enumerate(results):
        declared = types.get(schema.outputs[min(position, len(schema.outputs) - 1)].type_str, result.dtype)
        if declared is not result.dtype:
            results[position] = result.stored_as(declared)
    return results


def _typed(
    schema: onnx.defs.OpSchema, operands: Sequence[Tensor | Literal | None]
) -> tuple[list[Tensor | None], dict[str, DType]]:
    """The operands as tensors, and the type that each of the schema's type variables has."""
    constraints = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    formals = [schema.inputs[min(position, len(schema.inputs) - 1)] for position in range(len(operands))]
    types: dict[str, DType] = {}
    tensors: list[Tensor | None] = [None] * len(operands)
    for position in sorted(range(len(operands)), key=lambda position: isinstance(operands[position], Literal)):
        operand, formal = operands[position], formals[position]
        if operand is None:
            continue
        names = constraints.get(formal.type_str, [formal.type_str])
        allowed = [_BY_SCHEMA_NAME[name] for name in names if name in _BY_SCHEMA_NAME]
        tensor = _literal(operand, types.get(formal.type_str), allowed) if isinstance(operand, Literal) else operand
        require(tensor.dtype in allowed, f"{formal.name} is {tensor.dtype}, and must be one of {allowed}")
        expected = types.setdefault(formal.type_str, tensor.dtype)
        require(tensor.dtype is expected, f"types differ: {formal.name} is {tensor.dtype}, another is {expected}")
        tensors[position] = tensor
    return tensors, types


def _literal(literal: Literal, dtype: DType | None, allowed: list[DType]) -> Tensor:
    written = np.array(literal.value)
    if dtype is None:
        natural = {"b": BOOL, "f": FLOAT32}.get(written.dtype.kind, INT64) if written.size else INT64
        dtype = next(option for option in (natural, INT64, FLOAT32, *allowed) if option in allowed)
    with np.errstate(all="ignore"):
        array = written.astype(dtype.numpy)
    if not dtype.is_float and (array != written).any():
        raise InvalidGraph(f"the literal {literal.value} is not a value of {dtype}")
    return table(array)


def _call(
    operator: Operator, node: Node, schema: onnx.defs.OpSchema, inputs: list[Tensor | None], known: KnownValues
) -> Tensor | Sequence[Tensor]:
    def attribute(parameter: Parameter) -> Any:
        value = node.attributes.get(parameter.name)
        declared = schema.attributes.get(parameter.name)
        if value is None and declared is not None and declared.default_value.name:
            value = onnx.helper.get_attribute_value(declared.default_value)
        if value is None:
            return None if parameter.default is Parameter.empty else parameter.default
        if isinstance(value, Constant):
            return constant_tensor(value)
        return value.decode() if isinstance(value, bytes) else value

    def argument(parameter: Parameter, tensor: Tensor | None) -> Any:
        if tensor is None:
            return attribute(parameter)
        if parameter.name not in operator.known:
            return tensor
        symbolic = operator.known[parameter.name] is Known.SIZES
        return [pin(value) if isinstance(value, Expr) and not symbolic else value for value in known(tensor)]

    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for position, parameter in enumerate(operator.parameters):
        if parameter.kind is Parameter.VAR_POSITIONAL:
            positional += inputs[position:]
        elif parameter.kind is Parameter.KEYWORD_ONLY:
            keywords[parameter.name] = len(node.outputs) if parameter.name == "outputs" else attribute(parameter)
        else:
            positional.append(argument(parameter, inputs[position] if position < len(inputs) else None))
    return operator.function(*positional, **keywords)
