"""Values that are known while compiling: constants, and arithmetic on shapes, which is folded over symbols."""

from collections.abc import Callable, Mapping
from itertools import product as combinations

from engine.dtypes import BOOL, INT32, INT64
from engine.ir.guards import holds, pin, same
from engine.ir.index import Index, Size
from engine.ir.rewrite import Rewriter, binding
from engine.ir.scalar import Apply, Const, Load, Position, Reduction, Scalar, Test, apply, const, scalar
from engine.ir.tensor import Computed, Indices, Input, Table, Tensor, in_order


class NeedsValues(Exception):
    """A shape or an axis depends on the contents of these tensors, which are not known while compiling."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors


def _truncated(a: Size, b: Size) -> Size:
    if not holds(b >= 0):
        return -_truncated(a, -b)
    return 0 if not holds(b > 0) else a // b if holds(a >= 0) else -(-a // b)


_ON_SIZES: Mapping[str, Callable[..., Size]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": _truncated,
    "rem": lambda a, b: a - b * _truncated(a, b),
    "neg": lambda a: -a,
    "abs": lambda a: a if holds(a >= 0) else -a,
    "min": lambda a, b: a if holds(a <= b) else b,
    "max": lambda a, b: a if holds(a >= b) else b,
    "lt": lambda a, b: holds(a < b),
    "le": lambda a, b: holds(a <= b),
    "eq": same,
    "ne": lambda a, b: not same(a, b),
}


def _as_size(value: Scalar) -> Size | None:
    match value:
        case Const() if value.dtype.is_integer:
            return int(value.value)
        case Position(size) | Apply("cast", _, (Position(size),)) if value.dtype in (INT32, INT64):
            return size
    return None


class _Folder(Rewriter):
    def rebuild(self, node: Scalar) -> Scalar:
        node = super().rebuild(node)
        if isinstance(node, Test):
            return const(holds(node.condition), BOOL)
        if isinstance(node, Apply):
            sizes = [size for size in map(_as_size, node.arguments) if size is not None]
            if len(sizes) == len(node.arguments) and node.op in _ON_SIZES:
                return scalar(_ON_SIZES[node.op](*sizes), node.dtype)
            if sizes and node.op == "cast" and node.type in (INT32, INT64):
                return scalar(sizes[0], node.type)
        return node


class KnownValues:
    """Evaluates small tensors element by element, and remembers the answers."""

    def __init__(self) -> None:
        self._elements: dict[tuple[Tensor, Indices], Scalar] = {}

    def __call__(self, tensor: Tensor) -> list[Size | float]:
        """The elements in row-major order: numbers, or sizes where they depend on symbols."""
        values: list[Size | float] = []
        for index in combinations(*[range(pin(size)) for size in tensor.shape]):
            value = self._element(tensor, index)
            if isinstance(value, Const):
                values.append(value.value.item())
            elif (size := _as_size(value)) is not None:
                values.append(size)
            else:
                raise NeedsValues([tensor])
        return values

    def _element(self, tensor: Tensor, index: tuple[Index, ...]) -> Scalar:
        if (tensor, index) not in self._elements:
            self._elements[tensor, index] = self._evaluate(tensor, index)
        return self._elements[tensor, index]

    def _evaluate(self, tensor: Tensor, index: Indices) -> Scalar:
        load = tensor[index]
        if not isinstance(load, Load) or not all(map(holds, load.guards)):
            return const(0, tensor.dtype)
        if isinstance(tensor, Table) and all(isinstance(i, int) for i in index):
            return const(tensor.array[tuple(map(pin, index))], tensor.dtype)
        if not isinstance(tensor, Computed):
            raise NeedsValues([source for source in in_order([tensor]) if isinstance(source, Input)] or [tensor])
        at = binding(tensor.axes, index)
        body = tensor.body
        if not isinstance(body, Reduction):
            return _Folder(at, self._element)(body)
        result: Scalar | None = None
        for inner in combinations(*[range(pin(axis.extent)) for axis in body.axes]):
            folder = _Folder(at | binding(body.axes, inner), self._element)
            term = folder(apply("mul", *body.arguments) if body.op == "dot" else body.arguments[0])
            result = term if result is None else _Folder()(apply("add" if body.op == "dot" else body.op, result, term))
        assert result is not None
        return result
