"""The first k of a line in sorted order, in time n log k.

A team collects the elements that reach a bar, which at least k are known to reach. Whenever it holds 2k it merge-sorts
them, keeps k and tightens the bar. An entry is a pair: an unsigned key that rises in the order wanted, and a position.
"""

from collections.abc import Mapping
from string import Template

from engine.codegen.algorithms.team import Lines, Team, ceil_power_of_two
from engine.codegen.cpu.vectors import native_width
from engine.codegen.lanes import Register, floor_power_of_two, lane
from engine.codegen.routine import Routine, Stage
from engine.codegen.scope import Value
from engine.codegen.skeletons import write_algorithm
from engine.codegen.types import register_type
from engine.dtypes import INT32, INT64, UINT32, UINT64, DType
from engine.ir.algorithms import Sort
from engine.ir.guards import estimate, holds
from engine.ir.index import Index, ceil_div, minimum
from engine.ir.scalar import Scalar, const, where
from engine.ir.tensor import Tensor
from engine.passes.address import Memory
from engine.plan import Target

_EACH_MEMBER = 4

_SORT_ALONE = Template("""\
void sort_alone_$T(global $T* entries, global $T* spare, long count) {
    global $T *from = entries, *to = spare;
    for (long run = 1; run < count; run *= 2) {
        for (long start = 0; start < count; start += 2 * run) {
            const long middle = min(start + run, count), end = min(middle + run, count);
            long left = start, right = middle, next = start;
            while (left < middle && right < end) {
                const bool overtakes = from[right].x < from[left].x;
                to[next++] = from[overtakes ? right : left];
                right += overtakes;
                left += !overtakes;
            }
            while (left < middle) to[next++] = from[left++];
            while (right < end) to[next++] = from[right++];
        }
        global $T* swapped = from; from = to; to = swapped;
    }
    if (from != entries) for (long i = 0; i < count; i++) entries[i] = from[i];
}""")

# Each entry finds its place in the merged run by a binary search of the other run.
_SORT_TOGETHER = Template("""\
void sort_together_$T(global $T* entries, global $T* spare, long count) {
    global $T *from = entries, *to = spare;
    for (long run = 1; run < count || from != entries; run *= 2) {
        for (long i = get_local_id(0); i < count; i += get_local_size(0)) {
            const $T mine = from[i];
            const long other = min((i & -run) ^ run, count);
            long low = other, high = min(other + run, count);
            while (low < high) {
                const long middle = (low + high) / 2;
                const $T theirs = from[middle];
                if (theirs.x < mine.x || (theirs.x == mine.x && theirs.y < mine.y)) low = middle + 1;
                else high = middle;
            }
            to[(i & ~run) + low - other] = mine;
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
        global $T* swapped = from; from = to; to = swapped;
    }
}""")


@write_algorithm.register
def sort(node: Sort, memories: Mapping[Tensor, Memory], target: Target) -> list[Stage]:
    return [(_Selection(node, memories, target).write(),)]


def _rising_key(value: Scalar, to: DType) -> Scalar:
    top = 1 << 8 * value.dtype.itemsize - 1
    if not value.dtype.is_float:
        return value.cast(INT64).cast(to) + (top if value.dtype.kind == "int" else 0)
    bits = (value + 0).bitcast(INT32 if value.dtype.itemsize == 4 else INT64)  # adding 0 makes the two zeros one
    signed = where(bits < 0, bits.call("xor", top - 1), bits)
    return _rising_key(where(value.ne(value), top - 1, signed), to)


class _Selection:
    def __init__(self, node: Sort, memories: Mapping[Tensor, Memory], target: Target) -> None:
        self._node = node
        self._source, self._result = memories[node.operands[0]], memories[node]
        self._lines, self._firsts = Lines.along(node.operands[0], node.axis), Lines.along(node, node.axis)
        length = self._lines.length
        self._team = Team(target, min(256, length) if isinstance(length, int) else 256)
        self._printer = self._team.printer
        self._key_type = UINT32 if self._source.dtype.itemsize <= 4 and holds(length < 2**32) else UINT64
        self._entry = register_type(self._key_type, 2)
        self._width = 1 if self._team.on_gpu else min(native_width(target), floor_power_of_two(estimate(length)))
        self._chunk = _EACH_MEMBER * self._team.size if self._team.on_gpu else self._width
        self._room = minimum(length, 2 * self._firsts.length + self._chunk)

    def write(self) -> Routine:
        team, printer, lines, k = self._team, self._printer, self._lines, self._firsts.length
        chunks, wanted = ceil_div(lines.length, self._chunk), printer.named(k).text
        with team.units(lines.count, lines.count * (lines.length + 256 * k)) as line:
            scratch = printer.pointer(Memory("entries", self._key_type, team.count * self._room * 4), write=True).name
            start = printer.index(team.number() * self._room * 2).text
            printer.line(f"global {self._entry}* entries = (global {self._entry}*){scratch} + {start};")
            printer.line(f"{register_type(self._key_type)} bar = -1;")
            self._guess_bar(line)
            printer.line("long held = 0;")
            with printer.loop("chunk", chunks) as chunk:
                (self._collect_together if team.on_gpu else self._collect_alone)(line, chunk)
                is_last = printer.condition(chunk >= chunks - 1).text
                with printer.block(f"if (held > 2 * {wanted} || {is_last})"):
                    self._sort("held")
                    printer.line(f"held = {wanted};")
                    printer.line("bar -= bar > 0;  // later ties lose")
            with team.each("rank", k) as rank:
                position = Register(f"(long)entries[{printer.index(rank).text}].y", INT64, 1, printer.depth)
                printer.store(self._result.at(self._firsts.offset(line, rank)), position)
            team.sync()
        return team.finish("sort", 4 * team.on_gpu)

    def _sort(self, count: str) -> None:
        """Sorts the first entries, and makes the k-th the bar."""
        printer = self._printer
        sort = printer.helper((_SORT_TOGETHER if self._team.on_gpu else _SORT_ALONE).substitute(T=self._entry))
        printer.line(f"{sort}(entries, entries + {printer.named(self._room).text}, {count});")
        printer.line(f"bar = entries[{printer.index(self._firsts.length - 1).text}].x;")

    def _key(self, line: Index, position: Index) -> Scalar:
        value = self._source.at(self._lines.offset(line, position), [position < self._lines.length])
        key = _rising_key(value, self._key_type)
        return ~key if self._node.descending else key

    def _guess_bar(self, line: Index) -> None:
        """Deals the line out into about 2k hands. Few elements reach the k-th best of the hands' bests."""
        team, printer, k, width = self._team, self._printer, self._firsts.length, self._width
        bundles = ceil_div(2 * k, width * team.size) * team.size
        rounds = self._lines.length // (bundles * width)
        kept = min(width, ceil_power_of_two(2 * k - 1)) if isinstance(k, int) else width
        if (rounds > 1) is False:
            return
        with printer.when(rounds > 1):
            with team.each("bundle", bundles) as bundle:
                best = printer.register("best", const(self._key_type.limits[1], self._key_type), width)
                with printer.loop("round", rounds) as number:
                    key = self._key(line, (number * bundles + bundle) * width + lane(width))
                    printer.assign(best, printer.current(best).call("min", key))
                folded = best.text
                for level in range((width // kept).bit_length() - 1):
                    kind = register_type(self._key_type, width >> level + 1)
                    folded = printer.name(kind, Value(f"min({folded}.lo, {folded}.hi)", printer.depth)).text
                for hand in range(kept):
                    at = printer.index(bundle * kept + hand).text
                    printer.line(f"entries[{at}] = ({self._entry})({folded}{f'.s{hand:x}' * (kept > 1)}, {at});")
            team.sync()
            self._sort(printer.index(bundles * kept).text)

    def _collect_alone(self, line: Index, chunk: Index) -> None:
        """Most chunks hold nothing that reaches the bar, which one comparison of vectors shows."""
        printer, first, length = self._printer, chunk * self._chunk, self._lines.length
        keys = printer.value(self._key(line, first + lane(self._width)), self._width)
        with (
            printer.block(f"if ({f'any({keys.text} <= bar)' if self._width > 1 else 'true'})"),
            printer.loop("l", minimum(self._width, length - first), extent=self._width) as step,
        ):
            key = printer.component(keys, self._key_type, step).text if self._width > 1 else keys.text
            printer.line(f"entries[held] = ({self._entry})({key}, {printer.index(first + step).text});")
            printer.line(f"held += {key} <= bar;")

    def _collect_together(self, line: Index, chunk: Index) -> None:
        team, printer, length = self._team, self._printer, self._lines.length
        printer.line("local uint* added = (local uint*)shared;")
        printer.line(f"if ({printer.index(team.member).text} == 0) *added = 0;")
        team.sync()
        with team.each("l", self._chunk) as step, printer.when(chunk * self._chunk + step < length):
            position = printer.variable("i", length, chunk * self._chunk + step)
            key = printer.value(self._key(line, position)).text
            entry = f"({self._entry})({key}, {printer.index(position).text})"
            printer.line(f"if ({key} <= bar) entries[held + atomic_inc(added)] = {entry};")
        team.sync()
        printer.line("held += *added;")
        team.sync()
