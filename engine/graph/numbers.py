"""Turns nested lists of JSON values into an array of a given type, refusing whatever would change a value."""

from itertools import chain
from typing import Any, NoReturn

import numpy as np

from engine.dtypes import BOOL, Array, DType
from engine.errors import pointer_to, quoted
from engine.graph.fields import check_rank, refuse

_NOT_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}
_FLOAT64_OVERFLOW = 2**1024 - 2**970


def flattened(data: Any, pointer: str) -> tuple[list[Any], tuple[int, ...]]:
    """The elements in row-major order, and the shape of their nesting."""
    level, shape = [data], list[int]()
    while level and isinstance(level[0], list):
        size = len(level[0])
        if set(map(type, level)) != {list} or len(set(map(len, level))) > 1:
            at, odd = next((at, row) for at, row in enumerate(level) if type(row) is not list or len(row) != size)
            found = f"a list of {len(odd)}" if isinstance(odd, list) else quoted(odd)
            refuse(f"the lists are ragged: expected a list of {size}, got {found}", _place(pointer, at, tuple(shape)))
        shape.append(size)
        check_rank(len(shape), pointer)
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return level, tuple(shape)


def to_array(data: Any, dtype: DType, pointer: str) -> Array:
    """`data` is a number, nested lists, or an array that a faster parser made of them."""
    if isinstance(data, np.ndarray):
        return data if data.dtype == dtype.numpy else _narrowed(data, dtype, pointer)
    elements, shape = flattened(data, pointer)
    return _narrowed(_widest(elements, shape, dtype, pointer).reshape(shape), dtype, pointer)


def _widest(elements: list[Any], shape: tuple[int, ...], dtype: DType, pointer: str) -> Array:
    """The elements in a type that holds them all."""
    wide = np.float64 if dtype.is_float else np.uint64 if dtype.kind == "uint" else np.int64
    plain: set[type] = {int, float} if dtype.is_float else {int, bool} if dtype is BOOL else {int}
    if set(map(type, elements)) <= plain:
        try:
            return np.array(elements, wide)
        except OverflowError:
            pass  # the loop below finds the element
    numbers = [_number(element, dtype) for element in elements]
    if None in numbers:
        at = numbers.index(None)
        _refuse_element(elements[at], dtype, _place(pointer, at, shape))
    return np.array(numbers, wide)


def _number(element: Any, dtype: DType) -> float | None:
    if isinstance(element, str):
        return _NOT_FINITE.get(element) if dtype.is_float else None
    if not isinstance(element, int | float) or (isinstance(element, bool) and dtype is not BOOL):
        return None
    if dtype.is_float:
        return element if isinstance(element, float) or abs(element) < _FLOAT64_OVERFLOW else None
    low, high = dtype.limits
    return int(element) if low <= element <= high and element == int(element) else None


def _narrowed(wide: Array, dtype: DType, pointer: str) -> Array:
    with np.errstate(all="ignore"):
        array = wide.astype(dtype.numpy)
        if dtype.is_float:
            if np.isfinite(array).all() and dtype.itemsize > 1:
                return array
            wrong = (np.isinf(array) != np.isinf(wide)) | (np.isnan(array) != np.isnan(wide))
            if dtype.bits < 8:  # these saturate
                wrong |= abs(wide) > np.array(np.inf).astype(dtype.numpy).astype(np.float64)
        else:
            low, high = dtype.limits
            wrong = (wide < int(low)) | (wide >= int(high) + 1) | (array.astype(wide.dtype) != wide)
    if wrong.any():
        at = int(wrong.argmax())
        _refuse_element(wide.flat[at].item(), dtype, _place(pointer, at, wide.shape))
    return array


def _refuse_element(element: Any, dtype: DType, pointer: str) -> NoReturn:
    if isinstance(element, list):
        refuse("the lists are ragged: expected a number, got a list", pointer)
    hint = ""
    if dtype.is_integer:
        hint = ", which holds the integers from {} to {}".format(*dtype.limits)
    elif dtype.is_float and not isinstance(element, int | float):
        hint = '; values that are not finite are written "NaN", "Infinity" and "-Infinity"'
    refuse(f"{quoted(element)} is not a value of {dtype}{hint}", pointer)


def _place(pointer: str, position: int, shape: tuple[int, ...]) -> str:
    return pointer + pointer_to(*np.unravel_index(position, shape))
