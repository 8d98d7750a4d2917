"""Loads and stores of a buffer's bits, each classed by how its offset moves along the lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from engine.codegen.lane_indices import creeps, fits_lanes, in_lanes, moving_part
from engine.codegen.lanes import Lane, at_lane, is_gathered, lane, lane_in, pattern, width_of, windows
from engine.codegen.scope import Value
from engine.codegen.types import memory_type, signed, vector
from engine.ir.index import Condition, Index, Size, Truth, ceil_div, clamp, maximum, minimum, nonnegative, stride
from engine.ir.scalar import Scalar
from engine.passes.address import Fetch

if TYPE_CHECKING:
    from engine.codegen.printer import Printer

UNROLLED_LANES = 4


def load(printer: Printer, fetch: Fetch) -> Value:
    width, dtype = width_of(fetch), fetch.memory.dtype
    if width == 1:
        pointer, offset = printer.pointer(fetch.memory), printer.index(fetch.offset)
        element = Value(f"{pointer.name}[{offset.text}]", max(pointer.depth, offset.depth))
        return _guarded(printer, element, fetch.guards, f"({memory_type(dtype)})0")
    distances = pattern(fetch.offset, width)
    if not any(lane_in(guard.slack.leaves) for guard in fetch.guards) and distances:
        return _load_pattern(printer, fetch, distances, fetch.guards)
    span = _Span.of(fetch)
    if not (span or fetch.guards) and width > UNROLLED_LANES and fits_lanes(moving_part(fetch.offset)):
        return _load_irregular(printer, fetch)
    if not span and distances and width > UNROLLED_LANES and (wanted := _wanted_lanes(fetch)):
        return _load_lanes(printer, fetch, distances, wanted)
    if span is None or (width <= UNROLLED_LANES and span.step != 1):
        return lane_by_lane(printer, fetch, memory_type(dtype), lambda one: _load_one(printer, one))
    some = span.call(printer, "load")
    if distances is None:
        return some
    if width <= UNROLLED_LANES:
        safe, whole = span.is_whole, _load_pattern(printer, fetch, distances, span.is_whole)
    else:
        # Away from the buffer's ends the lanes that aren't wanted can be read too, and then cleared.
        first = at_lane(fetch.offset, 0)
        safe = (first + min(distances) >= 0, first + max(distances) < fetch.memory.size)
        whole, mask = _load_pattern(printer, fetch, distances, safe), span.mask(printer)
        whole = Value(f"({mask.text} ? {whole.text} : ({memory_type(dtype, width)})0)", max(mask.depth, whole.depth))
    test = printer.condition(*safe)
    return Value(f"{test.text} ? {whole.text} : {some.text}", max(test.depth, whole.depth, some.depth))


def store(printer: Printer, target: Fetch, bits: Value) -> None:
    width, pointer = width_of(target), printer.pointer(target.memory, write=True)
    span = _Span.of(target) if width > 1 else None
    if width == 1:
        with printer.when(*target.guards):
            printer.line(f"{pointer.name}[{printer.index(target.offset).text}] = {bits.text};")
    elif span and span.step == 1:
        address, is_whole = _address(printer, target, at_lane(target.offset, 0), width)
        whole = f"*{address.text} = {bits.text};" if is_whole else f"vstore{width}({bits.text}, 0, {address.text});"
        if not target.guards:
            printer.line(whole)
            return
        test, some = printer.condition(*span.is_whole), span.call(printer, "store", bits.text)
        printer.line(f"if ({test.text}) {whole}")
        printer.line(f"else {some.text};")
    else:
        for position in range(width):
            if isinstance(one := printer.in_lane(target, position), Fetch):
                store(printer, one, Value(f"{bits.text}.s{position:x}", bits.depth))


def lane_by_lane(printer: Printer, node: Scalar, element: str, print_one: Callable[[Scalar], Value]) -> Value:
    """Builds a vector from its lanes' own scalar values."""
    width = width_of(node)
    if width <= UNROLLED_LANES:
        parts = [print_one(printer.in_lane(node, position)) for position in range(width)]
        return Value(f"({element}{width})({', '.join(part.text for part in parts)})", max(part.depth for part in parts))
    lanes = printer.fresh("lanes")
    printer.line(f"{element} {lanes}[{width}];")
    with printer.loop("l", width) as position:
        printer.line(f"{lanes}[{printer.index(position).text}] = {print_one(printer.in_lane(node, position)).text};")
    return Value(f"vload{width}(0, {lanes})", printer.depth)


def _load_one(printer: Printer, node: Scalar) -> Value:
    return load(printer, node) if isinstance(node, Fetch) else Value("0", 0)


def _guarded(printer: Printer, value: Value, guards: tuple[Truth, ...], zero: str) -> Value:
    if all(guard is True for guard in guards):
        return value
    test = printer.condition(*guards)
    return Value(f"({test.text} ? {value.text} : {zero})", max(test.depth, value.depth))


def _address(printer: Printer, fetch: Fetch, offset: Index, width: int) -> tuple[Value, bool]:
    """A pointer to an element, or where that can be had to a whole vector, which is then moved at once."""
    pointer, at = printer.pointer(fetch.memory), printer.index(offset)
    text = f"{pointer.name} + ({at.text})" if " " in at.text else f"{pointer.name} + {at.text}"
    is_whole = printer.target.family == "gpu" and width > 1 and offset % width == 0
    if is_whole:
        text = f"({pointer.space} {memory_type(fetch.memory.dtype, width)}*)({text})"
    elif width > 1 and "clang" in printer.target.features:  # PoCL's `vload` reads element by element
        whole, is_whole = memory_type(fetch.memory.dtype, width), True
        printer.define(f"loose_{whole}", f"typedef {whole} __attribute__((aligned(1))) loose_{whole};")
        text = f"({pointer.space} loose_{whole}*)({text})"
    return Value(text, max(pointer.depth, at.depth)), is_whole


def _load_pattern(printer: Printer, fetch: Fetch, distances: tuple[int, ...], guards: tuple[Truth, ...]) -> Value:
    """Lanes at fixed distances: a few whole vectors and a shuffle, or failing that one load a lane."""
    dtype, first = fetch.memory.dtype, at_lane(fetch.offset, 0)
    width, starts = windows(distances)
    if 2 * len(starts) > len(distances) or (printer.target.family == "gpu" and len(starts) > 1):
        width, starts = 1, sorted(set(distances))

    def window(start: int) -> Value:
        if width == 1:
            return load(printer, Fetch(fetch.memory, first + start, ()))
        address, is_whole = _address(printer, fetch, first + start, width)
        return Value(f"*{address.text}" if is_whole else f"vload{width}(0, {address.text})", address.depth)

    result_type = memory_type(dtype, len(distances))
    if distances == tuple(range(width)):
        return _guarded(printer, window(0), guards, f"({result_type})0")
    if width == 1:
        parts = [window(distance) for distance in distances]
    else:
        kind = memory_type(dtype, width)
        loaded = {start: printer.name(kind, _guarded(printer, window(start), guards, f"({kind})0")) for start in starts}
        homes = [max(start for start in starts if start <= distance) for distance in distances]
        parts = [Value(f"{loaded[home].text}.s{at - home:x}", loaded[home].depth) for at, home in zip(distances, homes)]
    joined = Value(f"({result_type})({', '.join(part.text for part in parts)})", max(part.depth for part in parts))
    return _guarded(printer, joined, guards, f"({result_type})0") if width == 1 else joined


def _wanted_lanes(fetch: Fetch) -> list[int] | None:
    """The lanes that pass the guards, if that depends on nothing but the lane, as it does in an interleaving."""
    truths = [[at_lane(guard.slack, at) >= 0 for guard in fetch.guards] for at in range(width_of(fetch))]
    is_known = all(isinstance(truth, bool) for each in truths for truth in each)
    return [at for at, each in enumerate(truths) if all(each)] if is_known else None


def _load_lanes(printer: Printer, fetch: Fetch, distances: tuple[int, ...], wanted: list[int]) -> Value:
    """The other lanes repeat a wanted one's load, and are then cleared."""
    lanes, dtype = range(len(distances)), fetch.memory.dtype
    whole = _load_pattern(printer, fetch, tuple(distances[at if at in wanted else wanted[0]] for at in lanes), ())
    mask = f"({signed(dtype.itemsize, len(lanes))})({', '.join(str(-(at in wanted)) for at in lanes)})"
    return Value(f"({mask} ? {whole.text} : ({memory_type(dtype, len(lanes))})0)", whole.depth)


def _load_irregular(printer: Printer, fetch: Fetch) -> Value:
    """Lanes that lie within one vector of the first, as when an image grows, are shuffled out of that vector."""
    memory, width, moving = fetch.memory, width_of(fetch), moving_part(fetch.offset)
    is_one_register = memory.dtype.itemsize == 4 and 4 * width <= printer.target.vector_bytes
    can_shuffle = is_one_register and "clang" in printer.target.features  # PoCL's own `shuffle` is a loop
    if can_shuffle and creeps(moving) and nonnegative(last := memory.size - width):
        start = printer.variable("start", last + 1, minimum(at_lane(fetch.offset, 0), last))
        whole = load(printer, Fetch(memory, start + lane(width), ()))
        places = in_lanes(printer, fetch.offset - start, width)
        text = f"__builtin_shufflevector({whole.text}, as_uint{width}({places.text}))"
        return Value(text, max(whole.depth, places.depth))
    base, places = _address(printer, fetch, fetch.offset - moving, 1)[0], in_lanes(printer, moving, width)
    parts = [f"({base.text})[{places.text}.s{position:x}]" for position in range(width)]
    return Value(f"({memory_type(memory.dtype, width)})({', '.join(parts)})", max(base.depth, places.depth))


class _Span:
    """An access at a constant stride, whose guards let through one run of lanes."""

    def __init__(self, fetch: Fetch, step: Size, slopes: dict[Condition, int]) -> None:
        self._fetch = fetch
        self._slopes = slopes
        self.step = step
        self._width = width_of(fetch)
        worst_lanes = [at_lane(guard.slack, 0 if slope > 0 else self._width - 1) for guard, slope in slopes.items()]
        self.is_whole = tuple(slack >= 0 for slack in worst_lanes)

    @classmethod
    def of(cls, fetch: Fetch) -> _Span | None:
        along = lane(width_of(fetch))
        assert isinstance(along, Lane)
        if any(map(is_gathered, fetch.indices)) or (step := stride(fetch.offset, along)) is None:
            return None
        slopes = {guard: slope for guard in fetch.guards if isinstance(slope := stride(guard.slack, along), int)}
        return cls(fetch, step, slopes) if len(slopes) == len(fetch.guards) else None

    def _limits(self) -> tuple[Index, Index]:
        first: Index = 0
        end: Index = self._width
        for guard, slope in self._slopes.items():
            slack = at_lane(guard.slack, 0)
            if slope > 0:
                first = maximum(first, ceil_div(-slack, slope))
            else:
                end = minimum(end, slack // -slope + 1 if slope else (slack + 1) * self._width)
        return first, end

    def mask(self, printer: Printer) -> Value:
        kind = signed(self._fetch.memory.dtype.itemsize)
        first, end = (printer.named(clamp(limit, 0, self._width)) for limit in self._limits())
        lanes = f"({kind}{self._width})({', '.join(map(str, range(self._width)))})"
        # Not `&&`, which Clang folds to 1 and not -1 when both vectors are constant.
        test = f"({lanes} >= ({kind}){first.text}) & ({lanes} < ({kind}){end.text})"
        return printer.name(f"{kind}{self._width}", Value(test, max(first.depth, end.depth)))

    def call(self, printer: Printer, verb: str, *bits: str) -> Value:
        address, _ = _address(printer, self._fetch, at_lane(self._fetch.offset, 0), 1)
        arguments = [address, *map(printer.index, (self.step, *self._limits()))]
        text = f"{self._helper(printer, verb)}({', '.join([*[argument.text for argument in arguments], *bits])})"
        return Value(text, max(argument.depth for argument in arguments))

    def _helper(self, printer: Printer, verb: str) -> str:
        element, width = memory_type(self._fetch.memory.dtype), self._width
        space, whole = printer.pointer(self._fetch.memory).space, vector(element, width)
        name, span = f"{verb}_some_{space}_{whole}", "long step, long first, long end"
        if width <= UNROLLED_LANES:
            loop, qualifiers = f"for (int l = 0; l < {width}; l++) if (first <= l && l < end)", "inline"
        else:
            loop, qualifiers = "for (long l = first; l < end; l++)", "__attribute__((noinline))"
        if verb == "load":
            head = f"{whole} {name}({space} const {element}* p, {span})"
            body = [f"{element} x[{width}] = {{0}};", f"{loop} x[l] = p[l * step];", f"return vload{width}(0, x);"]
        else:
            head = f"void {name}({space} {element}* p, {span}, {whole} bits)"
            body = [f"{element} x[{width}];", f"vstore{width}(bits, 0, x);", f"{loop} p[l * step] = x[l];"]
        return printer.helper("\n    ".join([f"{head} {{", *body]) + "\n}", qualifiers)
