"""Checks what an inlined call passes against what its callee declares."""

from collections.abc import Sequence

from engine.dtypes import FLOAT32
from engine.errors import InvalidGraph, InvalidTensor, quoted
from engine.graph.model import Literal, Node, TensorType
from engine.graph.numbers import to_array
from engine.ir.guards import require, same
from engine.ir.index import Size
from engine.ir.tensor import Tensor, table
from engine.lowering.quantized import NodeLowering, Operand, Quantized, Value, labelled, quantize, stored


def lower_arguments(node: Node, operands: Sequence[Operand], lowering: NodeLowering) -> list[Value]:
    values = []
    named: dict[str, Size] = {}
    for name, declared, operand in zip(node.attributes["names"], node.attributes["types"], operands):
        subject = f"input {quoted(name)}"
        value = _typed(subject, operand, declared, lowering)
        _check_shape(subject, stored(value), declared, named if node.attributes["names_bind"] else None)
        values.append(value)
    return values


def _typed(subject: str, operand: Operand, declared: TensorType, lowering: NodeLowering) -> Value:
    """Plain integers are taken as the codes of a quantized input, and a quantized tensor as a float32 one's values."""
    assert operand is not None
    if isinstance(operand, Literal):
        try:
            tensor = table(to_array(operand.value, FLOAT32 if declared.quantization else declared.dtype, ""))
        except InvalidTensor as error:
            raise InvalidGraph(f"{subject}: {error}") from None
        return quantize(tensor, declared.quantization) if declared.quantization else tensor
    if isinstance(operand, Quantized) and declared.dtype is FLOAT32:
        return lowering.real(operand)
    dtype = stored(operand).dtype
    require(dtype is declared.dtype, f"{subject} is {dtype}, and the callee declares {declared.dtype}")
    value = labelled(stored(operand), declared.quantization)
    require(isinstance(operand, Tensor) or operand == value, f"{subject} has another quantization than the callee's")
    return value


def _check_shape(subject: str, tensor: Tensor, declared: TensorType, named: dict[str, Size] | None) -> None:
    if declared.shape is None:
        return
    mismatch = f"{subject} is {list(tensor.shape)}, and the callee declares {list(declared.shape)}"
    require(tensor.rank == len(declared.shape), mismatch)
    for size, actual in zip(declared.shape, tensor.shape):
        if isinstance(size, int):
            require(same(actual, size), mismatch)
        elif size and named is not None:
            require(same(named.setdefault(size, actual), actual), f"{mismatch}, with {quoted(size)} = {named[size]}")
