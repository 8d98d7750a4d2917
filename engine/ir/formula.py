"""Sizes as plain data, which plans store and the runtime evaluates."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from engine.ir.index import Binary, Size, Symbol, terms

Formula: TypeAlias = int | str | list[Any]
"""A number, a symbol's name, or an operator followed by its operands."""

_OPERATORS: Mapping[str, Callable[[list[int]], int]] = {
    "+": sum,
    "*": math.prod,
    "//": lambda pair: pair[0] // pair[1] if pair[1] else 0,
    "%": lambda pair: pair[0] % pair[1] if pair[1] else 0,
    "min": min,
    "max": max,
}


def formula(size: Size) -> Formula:
    match size:
        case int():
            return size
        case Symbol(name):
            return name
        case Binary(op, left, right):
            return [op, formula(left), formula(right)]
    return ["+", *(["*", factor, *map(formula, monomial)] for monomial, factor in terms(size))]


def evaluate(size: Formula, sizes: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    if isinstance(size, str):
        return sizes[size]
    return _OPERATORS[size[0]]([evaluate(operand, sizes) for operand in size[1:]])
