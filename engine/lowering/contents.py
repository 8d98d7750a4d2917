"""Operands whose contents lowering has to know, such as a Reshape's shape, where they don't fold from constants.

Small inputs are read from the example. What is computed from data is *cut*: an earlier stage computes it, and it is
an input of this one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from engine.dtypes import INT32, INT64, Array
from engine.errors import UnsupportedOperator, quoted
from engine.graph.bodies import is_alias
from engine.graph.model import ARGUMENTS, SMALL, Node
from engine.ir.guards import pin
from engine.ir.index import Atom, Size, Symbol, leaves, product, substitute, terms
from engine.ir.known import KnownValues, NeedsValues
from engine.ir.program import over
from engine.ir.scalar import Reduction
from engine.ir.tensor import Computed, Input, Table, Tensor, in_order, table, tabulate
from engine.lowering.quantized import Value, stored
from engine.ops.joining import concat
from engine.ops.registry import Known
from engine.ops.schema import schema_of

Count: TypeAlias = int | tuple[int, str, int]
"""A number, or `(sign, symbol, offset)` for `sign * symbol + offset`."""

MAX_FOLDED = 4096
"""The most elements, or terms of a sum, that a tensor may have if it is to be computed while compiling."""

_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "Cast", "Concat", ARGUMENTS}
_MOVEMENT = {"Gather", "Slice", "Split", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Flatten"}
"""These fold over symbols: the first kind in all their inputs, and the second in their first."""


class NeedsContents(UnsupportedOperator):
    """Shapes alone don't settle a graph's program, so only a run can have it compiled."""


def known_inputs(node: Node) -> dict[int, Known]:
    """The positions of the values whose contents the operator needs."""
    if node.op == ARGUMENTS or not (operator := schema_of(node.op, node.opset).operator).known:
        return {}
    return {
        position: operator.known[parameter.name]
        for position, (parameter, name) in enumerate(zip(operator.parameters, node.inputs))
        if parameter.name in operator.known and isinstance(name, str)
    }


def holds_sizes(tensor: Tensor) -> bool:
    return tensor.dtype in (INT32, INT64) and isinstance(tensor.size, int) and 0 < tensor.size <= SMALL


def of_sizes(sizes: Sequence[Size], like: Tensor) -> Tensor:
    def vector(size: Size) -> Tensor:
        return tabulate([1], lambda _: size, like.dtype)

    return concat(*map(vector, sizes), axis=0).reshape(like.shape)


class Sources:
    """Traces values back to the data that their contents come from."""

    def __init__(self, values: Mapping[str, Value], known: KnownValues) -> None:
        self.producers: dict[str | None, Node] = {}
        self._values = values
        self._cheap: dict[Tensor, bool] = {}
        self._known = known

    def folds(self, name: object) -> bool:
        """Whether a value follows from constants and sizes, with little work, and without rounding a symbol."""
        if not isinstance(name, str):
            return True
        root = stored(self._values[name])
        for tensor in in_order([root], self._cheap):
            self._cheap[tensor] = _is_cheap(tensor) and all(self._cheap[source] for source in tensor.sources)
        try:
            if self._cheap[root] and not isinstance(root, Table):
                self._known(root)
        except (NeedsValues, RecursionError):
            return False
        return self._cheap[root]

    def of(self, name: str, *, direct: bool = False) -> list[str]:
        """The values that must be read for this one to fold. Unless `direct`, arithmetic on sizes is seen through."""
        found, seen, pending = [], {name}, [name]
        while pending:
            node = self.producers.get(value := pending.pop())
            if node and (is_alias(node) or (not direct and self._passes_sizes(node))):
                fresh = {x: None for x in node.inputs if isinstance(x, str) and x not in seen}
                seen.update(fresh)
                pending += [x for x in fresh if is_alias(node) or not self.folds(x)]
            else:
                found.append(value)
        return found

    def _passes_sizes(self, node: Node) -> bool:
        if node.backend == "host" or not (node.op in _ARITHMETIC or node.op in _MOVEMENT):
            return False
        if all(map(self.folds, node.inputs)) or (node.op in _MOVEMENT and not all(map(self.folds, node.inputs[1:]))):
            return False
        unknown = [name for name in (*node.inputs, *node.outputs) if isinstance(name, str) and not self.folds(name)]
        return all(isinstance(value := self._values[name], Tensor) and holds_sizes(value) for name in unknown)


def _is_cheap(tensor: Tensor) -> bool:
    if not isinstance(tensor, Computed):
        return isinstance(tensor, Table)
    extents = [axis.extent for axis in tensor.body.axes] if isinstance(tensor.body, Reduction) else []
    work = tensor.size * product(extents)
    return isinstance(work, int) and work <= MAX_FOLDED


def with_contents(root: Tensor, contents: Callable[[Input], Tensor]) -> Tensor:
    """The same computation, with each input's contents in its place."""
    new: dict[Tensor, Tensor] = {}
    for tensor in in_order([root]):
        new[tensor] = contents(tensor) if isinstance(tensor, Input) else over(tensor, new)
    return new[root]


class Readings:
    """The inputs that were read from an example. If `general`, sizes become symbols. All else is pinned."""

    def __init__(self, arrays: Mapping[str, Array], sizes: dict[str, int], *, general: bool = True) -> None:
        self.pinned: dict[str, Array] = {}
        self.counted: dict[str, list[Size]] = {}
        self._general = general
        self._arrays = arrays
        self._sizes = sizes

    def read(self, tensor: Input, mark: Known) -> Tensor:
        name = tensor.name
        dependence = f"a shape or an axis depends on the contents of {quoted(name)}"
        if pin(tensor.size) > SMALL:
            raise UnsupportedOperator(f"{dependence}, which may have at most {SMALL} elements")
        if name not in self._arrays:
            raise NeedsContents(dependence)
        if name not in self.counted and name not in self.pinned:
            if self._general and mark is Known.SIZES and holds_sizes(tensor):
                numbers = self._arrays[name].ravel().tolist()
                self.counted[name] = [self._size(f"{name}={place}", n) for place, n in enumerate(numbers)]
            else:
                self.pinned[name] = self._arrays[name]
        return table(self.pinned[name]) if name in self.pinned else of_sizes(self.counted[name], tensor)

    def specialize(self, replacements: Mapping[Atom, Size]) -> None:
        self.counted = {name: [substitute(x, replacements) for x in sizes] for name, sizes in self.counted.items()}

    def counts(self) -> dict[str, list[Count]]:
        def count(size: Size) -> Count:
            if isinstance(size, int):
                return size
            (symbol,) = leaves(size)
            parts = dict(terms(size))
            return parts[(symbol,)], str(symbol), parts.get((), 0)

        return {name: list(map(count, sizes)) for name, sizes in self.counted.items()}

    def _size(self, name: str, number: int) -> Size:
        """A symbol is 1 or more, so a number is written around one in a way that depends on its sign."""
        while name in self._sizes:
            name += "'"
        self._sizes[name] = abs(number) or 1
        return Symbol(name) if number > 0 else -Symbol(name) if number else Symbol(name) - 1
