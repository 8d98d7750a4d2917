"""The operator registry. An operator is a function from IR tensors to IR tensors:

    @operator("Tile")
    def tile(x: Moved, repeats: Sizes) -> Tensor: ...

Positional parameters are the node's inputs, and keyword-only ones its attributes, under ONNX's names and with ONNX's
defaults; `**rest` takes the other attributes. An input annotated `Sizes`, `Ints` or `Floats` arrives as a list of
values known while compiling; in an opset where ONNX has it as an attribute, it comes from there. A type attribute
arrives as a `DType`. A keyword `outputs` receives the number of outputs wanted, and `result_type` the type that the
inputs fix for the first. For a `fusewire.*` operator the signature is the whole schema.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_type_hints

from engine.dtypes import COMMON, DType
from engine.ir.guards import require
from engine.ir.index import Size
from engine.ir.tensor import Tensor

MAX_RANK = 32


class Known(Enum):
    SIZES = auto()
    NUMBERS = auto()


@dataclass(frozen=True)
class Typed:
    """A type variable for `fusewire.*` operators: the inputs and outputs that share its name have one type."""

    name: str
    dtypes: tuple[DType, ...] = COMMON
    moved: bool = False


Sizes: TypeAlias = Annotated[list[Size], Known.SIZES]
"""Integers that may depend on symbols."""
Ints: TypeAlias = Annotated[list[int], Known.NUMBERS]
Floats: TypeAlias = Annotated[list[float], Known.NUMBERS]
Moved: TypeAlias = Annotated[Tensor, Typed("T", moved=True)]
"""An input whose elements are only copied to the outputs, which therefore keep its quantization."""
Real: TypeAlias = Annotated[Tensor, Typed("T", tuple(dtype for dtype in COMMON if dtype.is_float))]
Same: TypeAlias = Annotated[Tensor, Typed("T")]

Mark = TypeVar("Mark")
Lowering = TypeVar("Lowering", bound=Callable[..., Tensor | Sequence[Tensor]])


@dataclass(frozen=True)
class Operator:
    name: str
    since: int
    function: Callable[..., Tensor | Sequence[Tensor]]

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def known(self) -> dict[str, Known]:
        """The parameters that take values instead of tensors."""
        return {name: mark for name, hint in self.hints.items() if (mark := mark_of(hint, Known))}


def mark_of(hint: Any, kind: type[Mark]) -> Mark | None:
    """What a type hint, optional or not, is annotated with."""
    marks = (mark for option in (hint, *get_args(hint)) for mark in getattr(option, "__metadata__", ()))
    return next((mark for mark in marks if isinstance(mark, kind)), None)


OPERATORS: dict[str, list[Operator]] = {}


def operator(name: str, since: int = 1) -> Callable[[Lowering], Lowering]:
    """Registers an operator's meaning from opset `since` up to the next registration of that name."""

    def register(function: Lowering) -> Lowering:
        versions = OPERATORS.setdefault(name, [])
        versions.append(Operator(name, since, function))
        versions.sort(key=lambda version: -version.since)
        return function

    return register


def find(name: str, opset: int) -> Operator | None:
    return next((version for version in OPERATORS.get(name, ()) if version.since <= opset), None)


def require_supported_rank(rank: int) -> None:
    require(rank <= MAX_RANK, f"the rank would be {rank}, and the most is {MAX_RANK}")


def normal_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normal_axes(axes: Sequence[int], rank: int) -> list[int]:
    normal = [normal_axis(axis, rank) for axis in axes]
    require(len(set(normal)) == len(normal), f"axes {list(axes)} repeat an axis")
    return normal
