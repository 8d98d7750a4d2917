"""The walk that needs no run: it validates every node, inside subgraphs too, and finds the types of the values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from engine.dtypes import INT64
from engine.errors import InvalidGraph, Report
from engine.graph.bodies import Body, Trips, branches_of, trips_of
from engine.graph.model import ARGUMENTS, Graph, Node, Quantization
from engine.ir.guards import Assumptions, Specialize, Undecided, require, same
from engine.ir.index import Shape, Size, Symbol, leaves
from engine.ir.known import KnownValues, NeedsValues
from engine.ir.tensor import Input, Tensor
from engine.lowering.contents import holds_sizes, known_inputs, of_sizes, with_contents
from engine.lowering.quantized import Operand, Quantized, Value, moved_positions, stored
from engine.lowering.walk import Walk
from engine.ops.operands import one_element
from engine.ops.registry import Known, normal_axis
from engine.ops.schema import schema_of
from engine.ops.selection import SELECTING


class Survey(Walk):
    """A value that is not in `values` is *undecided*: only a run settles its rank, or the node that gives it failed."""

    def __init__(self, graph: Graph, signature: Mapping[str, Shape]) -> None:
        super().__init__(graph, signature)
        self.truths: dict[str, bool] = {}
        """Conditions that are the same whatever the inputs, if none is empty."""
        self._undecided = {name: x.quantization for name, x in graph.inputs.items() if name not in signature}
        self._varying: dict[str, set[int] | None] = {}
        """For a loop's parameter, the axes whose sizes change between trips, or None if its rank does."""

    @property
    def quantizations(self) -> dict[str, Quantization]:
        return {name: found for name in (*self._undecided, *self.values) if (found := self.quantization_of(name))}

    def quantization_of(self, name: object) -> Quantization | None:
        if not isinstance(name, str):
            return None
        value = self.values.get(name)
        return value.quantization if isinstance(value, Quantized) else self._undecided.get(name)

    def visit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for name in filter(None, node.outputs):
                self.values.pop(name, None)  # from an earlier pass over a loop's body
            try:
                self._visit(node)
            except InvalidGraph as error:
                self._blame(node, error)

    def _visit(self, node: Node) -> None:
        if node.op == "If":
            self._branch(node)
        elif node.op in ("Loop", "Scan"):
            self._repeat(trips_of(node))
        elif self._has_inputs(node):
            require(not (node.op in SELECTING and node.quantization), "runs on the host, and takes no quantization")
            try:
                results = self._call(node)
                self._define(node, self._unclamped(node, results[0]) if node.op == "Slice" else results, 0)
            except (Undecided, NeedsValues, RecursionError):
                self._pass_over(node)
        else:
            self._pass_over(node)

    def _call(self, node: Node) -> Sequence[Value]:
        marks = {at: mark for at, mark in known_inputs(node).items() if not self._sources.folds(node.inputs[at])}
        for place in marks:
            self._check_readable(node, sources := self._sources.of(str(node.inputs[place])))
            self._cut(sources)
        operands = self._operands(node)
        unknown = {place: self.values[str(node.inputs[place])] for place in marks}
        try:
            return self._results(node, _replaced(operands, {at: _opaque("", x) for at, x in unknown.items()}))
        except NeedsValues:
            if self._is_cut_range(node):
                name, dtype = node.outputs[0] or "", stored(next(iter(unknown.values()))).dtype
                return [_opaque(name, Input((1,), dtype, name), [0])]
            if not marks or Known.NUMBERS in marks.values() or not all(map(holds_sizes, map(stored, unknown.values()))):
                raise
        return self._with_any_sizes(node, operands, unknown)

    def _unclamped(self, node: Node, result: Value) -> list[Value]:
        """The first 100 along an open axis may be fewer."""
        source = self._operands(node)[0]
        if not isinstance(source, Tensor | Quantized):
            return [result]
        pairs = enumerate(zip(stored(source).shape, stored(result).shape))
        axes = [axis for axis, (size, part) in pairs if part not in (size, 1) and _may_clamp(size, part)]
        return [_opaque(node.outputs[0] or "", result, axes) if axes else result]

    def _with_any_sizes(self, node: Node, operands: list[Operand], unknown: Mapping[int, Value]) -> list[Value]:
        """The results, given symbols for the sizes that a run will read. Those may be negative, so no rule is held."""
        guesses: set[Symbol] = set()

        def guessed(x: Tensor) -> Tensor:
            assert isinstance(x.size, int)
            symbols = [Symbol(f"\0guess {len(guesses) + place}") for place in range(x.size)]
            guesses.update(symbols)
            return of_sizes([symbol - 1 for symbol in symbols], x)

        def contents(place: int) -> Tensor:
            x, name = stored(unknown[place]), str(node.inputs[place])
            return with_contents(x, guessed) if all(map(self._is_input, self._sources.of(name))) else guessed(x)

        try:
            results = self._results(node, _replaced(operands, {place: contents(place) for place in unknown}))
        except InvalidGraph:
            raise Undecided from None
        return [
            _opaque(name or "", x, [axis for axis, size in enumerate(stored(x).shape) if leaves(size) & guesses])
            for name, x in zip(node.outputs, results)
        ]

    def _pass_over(self, node: Node) -> None:
        """Carries quantization past an undecided node, since a reply has to state it whatever the shapes."""
        if node.op == ARGUMENTS:
            self._undecided |= {x: t.quantization for x, t in zip(node.outputs, node.attributes["types"]) if x}
            return
        schema = schema_of(node.op, node.opset)
        moved = [self.quantization_of(node.inputs[at]) for at in moved_positions(schema, len(node.inputs))]
        kept = next(filter(None, moved), None)
        if kept and kept.axis is not None and node.op != "Identity":
            raise InvalidGraph("moves a tensor quantized per axis, so its shapes can't be left to the run")
        for place, name in enumerate(node.outputs):
            real = (formal := schema.output(place)) and any(dtype.is_float for dtype in formal.dtypes)
            if name:
                self._undecided[name] = kept or (node.quantization if real else None)

    def _pass_on(self, name: str | None, source: str, value: Value | None) -> None:
        """Defines a value that is of the type of `source`."""
        if name and value is not None:
            self._add(name, value)
        elif name:
            self.values.pop(name, None)
            self._undecided[name] = self.quantization_of(source)

    def _enter(self, body: Body) -> None:
        self._add_constants(body.constants)
        self.visit(body.nodes)
        cuts, self.cuts = self.cuts, set()  # a node that never runs needs none
        self.visit(body.dead)
        self.cuts = cuts

    def _fixed(self, name: str) -> Size | float | None:
        """The one element of a value, if it follows from constants and sizes with nothing assumed."""
        if name not in self.values or not self._sources.folds(name):
            return None
        trial = Assumptions(defaultdict(lambda: 1))
        with suppress(Specialize, NeedsValues), trial.active():
            elements = KnownValues()(stored(self.values[name]))
            return None if trial.guards else elements[0]
        return None

    def _truth(self, name: str) -> bool | None:
        if name in self.values:
            self._condition(name)
        if (fixed := self._fixed(name)) is not None:
            self.truths[name] = bool(fixed)
        return None if fixed is None else bool(fixed)

    def _require_alike(self, a: str, b: str, message: str) -> None:
        if a in self.values and b in self.values:
            dtypes = [stored(self.values[name]).dtype for name in (a, b)]
            require(dtypes[0] is dtypes[1], message.format(*dtypes))
        if all(name in self.values or self._undecided.get(name) for name in (a, b)):
            alike = self.quantization_of(a) == self.quantization_of(b)
            require(alike, message.format("of one quantization", "of another"))

    def _branch(self, node: Node) -> None:
        branches = branches_of(node)
        truth = None
        try:
            truth = self._truth(branches.condition)
        except InvalidGraph as error:
            self._blame(node, error)
        possible = []
        for body, ruled_out in ((branches.then, truth is False), (branches.otherwise, truth is True)):
            if ruled_out:
                self._enter_quietly(body)
            else:
                self._enter(body)
                possible.append(body)
        for place, (name, a, b) in enumerate(zip(node.outputs, possible[0].results, possible[-1].results)):
            self._require_alike(a, b, f"output {place} is {{}} in one branch and {{}} in the other")
            value, axes = self.values.get(a), self._differences(a, b)
            if truth is None:
                value = None if value is None or axes is None else _opaque(name or "", value, axes)
            self._pass_on(name, a, value)

    def _enter_quietly(self, body: Body) -> None:
        """Exporters leave branches that suit other shapes. Their types still serve a run on empty inputs."""
        report, self.report = self.report, Report()
        with suppress(InvalidGraph):
            self._enter(body)
        self.report = report

    def _differences(self, a: str, b: str) -> set[int] | None:
        """The axes on which two values' sizes may differ, or None if their ranks may."""
        if a not in self.values or b not in self.values:
            return None
        x, y = stored(self.values[a]), stored(self.values[b])
        return {axis for axis in range(x.rank) if x.shape[axis] != y.shape[axis]} if x.rank == y.rank else None

    def _repeat(self, trips: Trips) -> None:
        body, carried = trips.body, len(trips.initial)
        length = self._length(trips)
        sequences = {name: (self.values[name], axis) for name, axis in trips.lengths if name in self.values}
        if length == 0:  # the body is checked on elements that aren't there
            self.values |= {name: _opaque(name, x, [axis % stored(x).rank]) for name, (x, axis) in sequences.items()}
        self._settle(trips)
        self.values |= {name: x for name, (x, _) in sequences.items()}
        for place, (start, result) in enumerate(zip(trips.initial, body.results), -trips.conditional):
            subject = f"carried value {place}" if place >= 0 else "the condition"
            self._require_alike(start, result, f"{subject} starts as {{}}, and the body gives it back {{}}")
        if trips.conditional:
            first, later = self._truth(trips.initial[0]), self._truth(body.results[0])
            length = length if first and (later or body.results[0] == body.parameters[0]) else None
        for name, parameter in zip(trips.outputs, body.parameters):
            self._pass_on(name, parameter, self.values.get(parameter))
        for name, result, (axis, _) in zip(trips.outputs[carried:], body.results[carried:], trips.stacking):
            count = Symbol(trips.counter) if length is None else length
            self._pass_on(name, result, _stacked(name or "", self.values.get(result), axis, count))

    def _length(self, trips: Trips) -> Size | None:
        """How many trips there are unless a condition ends them, if that is known."""
        if trips.count and trips.count in self.values:
            count = one_element("the trip count", stored(self.values[trips.count]))
            require(count.dtype is INT64, f"the trip count must be int64, not {count.dtype}")
            fixed = self._fixed(trips.count)
            return None if isinstance(fixed, float) else max(fixed, 0) if isinstance(fixed, int) else fixed
        tensors = [(stored(self.values[name]), axis) for name, axis in trips.lengths if name in self.values]
        lengths = [x.shape[normal_axis(axis, x.rank)] for x, axis in tensors]
        require(all(same(length, lengths[0]) for length in lengths), f"the scanned inputs' lengths differ: {lengths}")
        return next(iter(lengths), None)

    def _settle(self, trips: Trips) -> None:
        """Goes over a body until its parameters' types cover those that it gives back."""
        self._add(trips.counter, Input((), INT64, trips.counter))
        problems = len(self.report.problems)
        changed = True
        while changed and len(self.report.problems) == problems:
            for parameter, start in zip(trips.body.parameters, trips.initial):
                value, axes = self.values.get(start), self._varying.setdefault(parameter, set())
                self._pass_on(
                    parameter, start, None if value is None or axes is None else _opaque(parameter, value, axes)
                )
            self._enter(trips.body)
            changed = False
            for parameter, result in zip(trips.body.parameters, trips.body.results):
                if parameter in self.values and (known := self._varying[parameter]) is not None:
                    axes = self._differences(parameter, result)
                    self._varying[parameter] = None if axes is None else known | axes
                    changed |= self._varying[parameter] != known


def surveyed(graph: Graph, signature: Mapping[str, Shape], nodes: Iterable[Node]) -> Survey:
    with Assumptions().active():
        survey = Survey(graph, signature)
        survey.visit(nodes)
    return survey


def _may_clamp(size: Size, part: Size) -> bool:
    """Whether an axis has a size that a run finds, or an open one that a slice's length doesn't follow."""
    symbols = leaves(size)
    return any(str(symbol).startswith("\0") or symbols.isdisjoint(leaves(part)) for symbol in symbols)


def _replaced(operands: Sequence[Operand], others: Mapping[int, Value]) -> list[Operand]:
    return [others.get(place, operand) for place, operand in enumerate(operands)]


def _opaque(name: str, like: Value, axes: Iterable[int] = ()) -> Value:
    """A value of the same type, of which nothing else is known, with sizes of its own on some axes."""
    x, own = stored(like), {axis: Symbol(f"\0{name}[{axis}]") for axis in axes}
    tensor = Input(tuple(own.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype, name)
    return replace(like, codes=tensor) if isinstance(like, Quantized) else tensor


def _stacked(name: str, element: Value | None, axis: int, count: Size) -> Value | None:
    if element is None:
        return None
    x = stored(element)
    axis = normal_axis(axis, x.rank + 1)
    tensor = Input((*x.shape[:axis], count, *x.shape[axis:]), x.dtype, name)
    if not isinstance(element, Quantized):
        return tensor
    along = element.quantization.axis
    return Quantized(tensor, replace(element.quantization, axis=along if along is None else along + (along >= axis)))
