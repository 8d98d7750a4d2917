"""Names in a routine: its parameters, its loop variables, and the indices computed from them.

Each named value goes into the outermost block in which all that it depends on is known, which hoists invariants.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from engine.codegen.routine import Parameter, Routine
from engine.codegen.source import Source
from engine.codegen.types import INDEX, memory_type
from engine.dtypes import DType
from engine.ir.guards import holds
from engine.ir.index import (
    Atom,
    Binary,
    Condition,
    Index,
    Size,
    Symbol,
    Truth,
    Var,
    bounds,
    format_sum,
    nonnegative,
    product,
    terms,
    total,
)
from engine.ir.interned import Interned
from engine.passes.address import Memory
from engine.plan import Target


class Declared(Var):
    """A variable of the C text. It is never equal to one of a nest's, whatever their names."""


class Value(NamedTuple):
    text: str
    depth: int


@dataclass(frozen=True)
class Pointer:
    name: str
    space: str
    depth: int


class Scope(Source):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self._known: dict[Interned, Value] = {}
        self._by_depth: list[list[Interned]] = [[]]
        self._pointers: dict[Memory, Pointer] = {}
        self._parameters: dict[Memory, Parameter] = {}
        self._symbols: list[Symbol] = []
        self._helpers: dict[str, str] = {}
        self._indices: list[Index] = []
        self._reports = False

    @contextmanager
    def block(self, *header: str) -> Iterator[None]:
        self._by_depth.append([])
        with super().block(*header):
            yield
        for node in self._by_depth.pop():
            del self._known[node]

    def recall(self, node: Interned) -> Value | None:
        return self._known.get(node)

    def remember(self, node: Interned, value: Value) -> Value:
        self._known[node] = value
        self._by_depth[value.depth].append(node)
        return value

    def name(self, type_name: str, value: Value, stem: str = "v") -> Value:
        name = self.fresh(stem)
        self.line(f"const {type_name} {name} = {value.text};", value.depth)
        return Value(name, value.depth)

    def helper(self, definition: str, qualifiers: str = "inline") -> str:
        """Defines a function for this routine to call, and returns its name."""
        name = definition[: definition.index("(")].split()[-1]
        self.define(name, f"static {qualifiers} {definition}")
        return name

    def define(self, name: str, text: str) -> None:
        self._helpers.setdefault(name, text)

    def report(self, word: int, condition: str, depth: int | None = None) -> None:
        """Sets a word of the status buffer if `condition` holds."""
        self._reports = True
        self.line(f"if ({condition}) status[{word}] = 1;", depth)

    # Memory

    def pointer(self, memory: Memory, *, write: bool = False) -> Pointer:
        if memory.of:
            whole = self.pointer(memory.of, write=write)
            return replace(whole, name=f"(({whole.space} {memory_type(memory.dtype)}*){whole.name})")
        if memory not in self._pointers:
            self._pointers[memory] = Pointer(self.fresh("out" if write else "in"), "global", 0)
            self._parameters[memory] = Parameter(memory, self._pointers[memory].name, write)
        if write and memory in self._parameters:
            self._parameters[memory] = Parameter(memory, self._pointers[memory].name, True)
        return self._pointers[memory]

    def array(self, stem: str, dtype: DType, size: int) -> Memory:
        """Private memory. Within one block, write all of it before reading any."""
        name = self.fresh(stem)
        self.line(f"{memory_type(dtype)} {name}[{size}] __attribute__((aligned(64)));")
        return self._adopt(name, "private", dtype, size)

    def view(self, stem: str, space: str, dtype: DType, size: Size, address: str) -> Memory:
        """Memory at `address`. Its loads stay in this block, so a new view after a barrier sees new contents."""
        name, kind = self.fresh(stem), f"{space} {memory_type(dtype)}*"
        self.line(f"{kind} {name} = ({kind})({address});")
        return self._adopt(name, space, dtype, size)

    def _adopt(self, name: str, space: str, dtype: DType, size: Size) -> Memory:
        memory = Memory(name, dtype, size)
        self._pointers[memory] = Pointer(name, space, self.depth)
        return memory

    # Variables

    def variable(self, stem: str, extent: Size, value: Index | str) -> Index:
        """Names a value that the skeleton knows to lie in `[0, extent)` within this block."""
        if extent == 1 or isinstance(value, int):
            return value if isinstance(value, int) else 0
        text = value if isinstance(value, str) else self.index(value).text
        named = self.name(INDEX, Value(text, self.depth), stem)
        var = Declared(named.text, extent)
        self.remember(var, named)
        return var

    @contextmanager
    def loop(
        self, stem: str, stop: Index, start: Index = 0, step: Index = 1, extent: Size | None = None, pragma: str = ""
    ) -> Iterator[Index]:
        if (start, stop) == (0, 1):
            yield 0
            return
        name = self.fresh(stem)
        advance = f"{name}++" if step == 1 else f"{name} += {self.index(step).text}"
        header = f"for ({INDEX} {name} = {self.index(start).text}; {name} < {self.named(stop).text}; {advance})"
        with self.block(*([f"#pragma {pragma}"] if pragma else []), header):
            var = Declared(name, bounds(stop)[1] if extent is None else extent)
            self.remember(var, Value(name, self.depth))
            yield var

    @contextmanager
    def when(self, *truths: Truth) -> Iterator[None]:
        """A block that runs if all of `truths` hold. Only variables named inside it may rely on them."""
        if all(truth is True for truth in truths):
            yield
            return
        with self.block(f"if ({self.condition(*truths).text})"):
            yield

    @contextmanager
    def cases(self) -> Iterator[Callable[[Truth], bool]]:
        """Gives a function that opens the next branch of an if-else chain, or returns False if that can't be taken."""
        earlier: list[Condition] = []
        is_settled = False

        def case(truth: Truth) -> bool:
            nonlocal is_settled
            if is_settled or truth is False:
                return False
            branch.close()
            branch.enter_context(self.when(*[~other for other in earlier], truth))
            if isinstance(truth, Condition):
                earlier.append(truth)
            is_settled = truth is True
            return True

        with ExitStack() as branch:
            yield case

    # Indices

    def index(self, x: Index) -> Value:
        """A C expression. The terms that an outer block can add up are named there."""
        if isinstance(x, int):
            return Value(str(x), 0)
        if x in self._known:
            return self._known[x]
        if isinstance(x, Atom):
            return self.remember(x, self._atom(x))
        self._indices.append(x)
        depths = {monomial: max(self.index(atom).depth for atom in monomial) for monomial, _ in x.terms if monomial}
        depth = max(depths.values())
        outer = total(product(monomial) * factor for monomial, factor in x.terms if depths.get(monomial, depth) < depth)
        text = format_sum(x - outer, lambda atom: self.index(atom).text)
        return Value(text if outer == 0 else f"{self.named(outer).text} + {text}".replace("+ -", "- "), depth)

    def named(self, x: Index) -> Value:
        value = self.index(x)
        return value if isinstance(x, int) or x in self._known else self.remember(x, self.name(INDEX, value, "at"))

    def condition(self, *truths: Truth) -> Value:
        parts = []
        for truth in truths:
            if isinstance(truth, Condition):
                smaller = -total(product(monomial) * factor for monomial, factor in truth.slack.terms if factor < 0)
                low, high = self.index(smaller), self.index(truth.slack + smaller)
                parts.append(Value(f"{low.text} <= {high.text}", max(low.depth, high.depth)))
            elif not truth:
                return Value("0", 0)
        return Value(" && ".join(part.text for part in parts) or "1", max((part.depth for part in parts), default=0))

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Symbol):
            self._symbols.append(atom)
            return self.name(INDEX, Value(f"size{len(self._symbols) - 1}", 0), "n")
        assert isinstance(atom, Binary), f"{atom} is not in scope"
        left, right = self.named(atom.left), self.named(atom.right)
        a, b = left.text, right.text
        if atom.op in ("min", "max"):
            text = f"{a} {'<' if atom.op == 'min' else '>'} {b} ? {a} : {b}"
        elif nonnegative(atom.left):
            text = f"(u{INDEX}){a} {atom.op[0]} {b}"
        else:
            text = f"{a} / {b} - ({a} % {b} < 0)" if atom.op == "//" else f"({a} % {b} + {b}) % {b}"
        return self.name(INDEX, Value(text, max(left.depth, right.depth)), "at")

    def _fits_32_bits(self, groups: Size) -> bool:
        """Bounds every index that was written, and every partial sum of one, by a single polynomial."""
        largest: dict[Index, int] = {}
        for x in (*self._indices, groups, *self._symbols, *[memory.size for memory in self._parameters]):
            magnitude = total(bounds(product(monomial) * abs(factor))[1] for monomial, factor in terms(x))
            for monomial, factor in terms(magnitude):
                largest[product(monomial)] = max(abs(factor), largest.get(product(monomial), 0))
        return holds(total(monomial * factor for monomial, factor in largest.items()) < 1 << 30)

    def finish(self, title: str, groups: Size, group_size: int = 1, local_bytes: int = 0, when: Size = 0) -> Routine:
        index_type = "int" if self.target.family == "gpu" and self._fits_32_bits(groups) else "long"
        return Routine(
            re.sub(INDEX, index_type, self.text()),
            tuple(sorted(self._parameters.values(), key=lambda parameter: parameter.written)),
            tuple(self._symbols),
            tuple(self._helpers.items()),
            self._reports,
            groups,
            group_size,
            local_bytes,
            when,
            title,
        )
