"""Checks of the small pieces of a JSON document. Each raises `InvalidTensor` or returns the piece."""

import math
from collections.abc import Collection
from typing import Any, NoReturn

from engine.dtypes import BY_NAME, DType
from engine.errors import MAX_PROBLEMS, InvalidTensor, Problem, pointer_to, quoted, suggestion

MAX_ELEMENTS = 2**59
"""No shape multiplies to more, whatever its zeros, so a size in bytes always fits 63 bits."""
_NUMPY_RANK = 64
_OTHER_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}


def refuse(message: str, pointer: str) -> NoReturn:
    raise InvalidTensor(Problem(message, pointer))


def field_problems(value: Any, pointer: str, required: Collection[str], optional: Collection[str]) -> list[Problem]:
    if not isinstance(value, dict):
        return [Problem(f"expected an object, got {quoted(value)}", pointer)]
    known = [*required, *optional]
    unknown = [key for key in value if key not in known][:MAX_PROBLEMS]
    hints = [suggestion(str(key), known) for key in unknown]
    problems = [
        Problem(f"unknown field {quoted(key)}{hint}", pointer + pointer_to(key)) for key, hint in zip(unknown, hints)
    ]
    missing = [key for key in required if key not in value and not any(quoted(key) in hint for hint in hints)]
    return problems + [Problem(f"the field '{key}' is missing", pointer) for key in missing]


def read_object(value: Any, pointer: str, required: Collection[str], optional: Collection[str]) -> dict[str, Any]:
    if problems := field_problems(value, pointer, required, optional):
        raise InvalidTensor(*problems)
    return dict(value)


def read_name(value: Any, pointer: str) -> str:
    """A name is printable in any encoding. It has no NUL, which marks the names that inlining makes."""
    if not isinstance(value, str) or not value:
        refuse(f"expected a name, got {quoted(value)}", pointer)
    if "\0" in value or (not value.isascii() and value.encode(errors="replace").decode() != value):
        refuse(f"the name {quoted(value)} holds a NUL or half of a surrogate pair", pointer)
    return value


def read_dtype(value: Any, pointer: str) -> DType:
    if not isinstance(value, str):
        refuse(f"expected a dtype's name, got {quoted(value)}", pointer)
    if value not in BY_NAME:
        refuse(f"unknown dtype {quoted(value)}{suggestion(_OTHER_SPELLINGS.get(value, value), BY_NAME)}", pointer)
    return BY_NAME[value]


def whole(value: Any) -> Any:
    """JSON has one kind of number, so 3.0 is the integer 3. Anything else stays as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def read_shape(value: Any, pointer: str, *, symbolic: bool = False) -> tuple[Any, ...]:
    """A list of sizes. In a symbolic shape, a size may also be a name or null."""
    if not isinstance(value, list | tuple):
        refuse(f"expected a list of sizes, got {quoted(value)}", pointer)
    check_rank(len(value), pointer)
    value = tuple(map(whole, value))
    for axis, size in enumerate(value):
        if symbolic and isinstance(size, str):
            read_name(size, f"{pointer}/{axis}")
        elif not (symbolic and size is None) and (type(size) is not int or size < 0):
            others = ", a name or null" if symbolic else ""
            refuse(f"a size is an integer of 0 or more{others}, got {quoted(size)}", f"{pointer}/{axis}")
    if math.prod(min(size, MAX_ELEMENTS + 1) for size in value if isinstance(size, int) and size) > MAX_ELEMENTS:
        refuse("the sizes multiply to more than any memory holds", pointer)
    return tuple(value)


def check_rank(rank: int, pointer: str) -> None:
    if rank > _NUMPY_RANK:
        refuse(f"a tensor has at most {_NUMPY_RANK} axes", pointer)
