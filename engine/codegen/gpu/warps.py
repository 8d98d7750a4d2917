"""A warp's block of sums, and the products that `mma.sync` adds to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from engine.codegen.gpu import primitives
from engine.codegen.gpu.features import EMULATED, WARP
from engine.codegen.gpu.formats import BRAIN, LINE_BYTES, TF32, Format
from engine.codegen.gpu.group import Group
from engine.codegen.lanes import Register
from engine.codegen.types import register_type
from engine.dtypes import UINT32
from engine.ir.index import Index

ROWS, COLUMNS, PARTS = 16, 8, 4
"""One instruction's rows and columns, and the instructions in a line."""

_ROUNDED = """uint4 rounded_to_tf32(uint4 x) {
    return (x + 0x1000u) & 0xffffe000u;
}"""
_ROUNDED_OR_NAN = """uint4 tf32_or_nan(uint4 x) {
    return as_float4(x) == as_float4(x) ? (x + 0x1000u) & 0xffffe000u : (uint4)(0x7fffe000u);
}"""
_REMAINDERS = """uint4 $name(uint4 x, uint4 part) {
    const float4 whole = as_float4(x), high = as_float4(part), rest = whole - high;
    return (uint4)($x, $y, $z, $w);
}"""


def remainders(group: Group, whole: str, high: str, *, left: bool) -> str:
    """bfloat16 pairs whose product is what that of the TF32 parts lacks: (rest, high) times (whole, rest)."""
    low, upper = ("rest", "high") if left else ("whole", "rest")
    text = _REMAINDERS.replace("$name", "left_remainders" if left else "right_remainders")
    for i in "xyzw":
        text = text.replace(f"${i}", primitives.pair("bf16")(group, f"{low}.{i}", f"{upper}.{i}"))
    return f"{group.helper(text)}({whole}, {high})"


def right_remainders(group: Group, whole: str) -> str:
    """Tensor cores drop the low bits of a float32, so the operand serves as its own TF32 part."""
    return remainders(group, whole, f"{whole} & 0xffffe000u", left=False)


def rounded(group: Group, format: Format, words: str) -> str:
    """A split keeps a NaN in its remainder, so it can round in fewer steps."""
    return f"{group.helper(_ROUNDED if format.is_split else _ROUNDED_OR_NAN)}({words})"


def exchange(group: Group, start: int) -> str:
    """The local memory through which portable twins pass what the real instructions read from other threads."""
    if EMULATED not in group.target.features:
        return "0"
    return group.pointer(group.local("exchange", UINT32, 8 * group.size, start)).name


class Sums:
    """`tall` by `wide` blocks of one instruction each."""

    def __init__(self, group: Group, format: Format, stem: str, tall: int, wide: int, *, zeroed: bool = True) -> None:
        self._group = group
        self.tall, self.wide = tall, wide
        self.count = tall * wide * 4
        self.name = group.fresh(stem)
        self._dtype = format.sums
        group.line(f"{register_type(format.sums)} {self.name}[{self.count}]{' = {0}' * zeroed};")

    def block(self, i: Index, j: Index) -> str:
        return f"{self.name} + {self._group.index((i * self.wide + j) * 4).text}"

    def element(self, i: Index, j: Index, lower: Index, second: Index) -> str:
        return f"{self.name}[{self._group.index((i * self.wide + j) * 4 + lower * 2 + second).text}]"

    @contextmanager
    def pairs(self) -> Iterator[tuple[Index, Index, Register]]:
        """A loop over this thread's pairs of neighbouring sums, with their row and column in the warp's block."""
        group, place = self._group, self._group.thread % WARP
        with group.unrolled("i", 2 * self.tall) as i, group.unrolled("j", self.wide) as j:
            both = ", ".join(self.element(i // 2, j, i % 2, second) for second in range(2))
            yield (
                i * 8 + place // 4,
                j * COLUMNS + place % 4 * 2,
                group.expression(f"({register_type(self._dtype, 2)})({both})", self._dtype, 2),
            )


class Left:
    """A warp's fragments of one line of the left operand, in registers."""

    def __init__(self, group: Group, format: Format, tall: int, parts: int = PARTS) -> None:
        self._group, self.format = group, format
        self.tall, self.parts = tall, parts
        self._words, self._remainders = group.fresh("left"), group.fresh("rests")
        for name in (self._words, self._remainders)[: 1 + format.is_split]:
            group.line(f"uint4 {name}[{tall * parts}];")

    def words(self, i: Index, part: Index) -> str:
        return f"{self._words}[{self._group.index(i * self.parts + part).text}]"

    def remainders(self, i: Index, part: Index) -> str:
        return f"{self._remainders}[{self._group.index(i * self.parts + part).text}]"

    def put(self, i: Index, part: Index, words: str) -> None:
        group, format = self._group, self.format
        whole = group.let("uint4", "whole", words)
        group.line(f"{self.words(i, part)} = {rounded(group, format, whole) if format.name == 'tf32' else whole};")
        if format.is_split:
            group.line(f"{self.remainders(i, part)} = {remainders(group, whole, self.words(i, part), left=True)};")

    def load(self, start: Index) -> "Left":
        """Reads the rows that begin at a byte of local memory."""
        group = self._group
        with group.unrolled("i", self.tall) as i, group.unrolled("part", self.parts) as part:
            tile = group.address(start + i * ROWS * LINE_BYTES)
            self.put(i, part, primitives.LEFT_FRAGMENTS(group, tile, group.index(2 * part).text))
        return self


Rights: TypeAlias = Callable[[Index, int], str]
"""Reads the right operands of a block of columns, for the first or the second two instructions of a line."""


def rights_in_rows(group: Group, start: Index) -> Rights:
    """From a tile that has a row for each column."""
    return lambda j, half: primitives.RIGHT_FRAGMENTS(group, group.address(start + j * COLUMNS * LINE_BYTES), 4 * half)


def rights_in_columns(group: Group, format: Format, start: Index, tile_bytes: int) -> Rights:
    """From tiles, side by side, whose rows are the depth."""
    read = primitives.TURNED_WORDS if format.name == "tf32" else primitives.TURNED_HALVES

    def rights(j: Index, half: int) -> str:
        tile = start + j * COLUMNS // format.line * tile_bytes + 2 * half * format.depth * LINE_BYTES
        return read(group, group.address(tile), group.index(j * COLUMNS % format.line * 8 // format.line).text)

    return rights


def multiply(group: Group, sums: Sums, left: Left, read: Rights, shared: str) -> None:
    """Adds one line's products.

    Tensor cores round their sums toward zero. So a split product starts each line afresh, the small terms first, and
    ordinary additions keep the running total.
    """
    format = left.format
    with group.unrolled("j", sums.wide) as j:
        halves = [read(j, half) for half in range(-(-left.parts // 2))]
        target, column = (Sums(group, format, "fresh", sums.tall, 1), 0) if format.is_split else (sums, j)
        rights = _pairs(group, "right", [rounded(group, format, x) if format is TF32 else x for x in halves])
        products = [(format, left.words, rights)]
        if format.is_split:
            wholes = [f"(uint4)({rights}[{2 * n}], {rights}[{2 * n + 1}])" for n in range(len(halves))]
            products.insert(
                0, (BRAIN, left.remainders, _pairs(group, "rests", [right_remainders(group, x) for x in wholes]))
            )
        with group.unrolled("i", sums.tall) as i:
            for kind, lefts, pairs in products:
                with group.unrolled("part", left.parts) as part:
                    right = f"{pairs}[{group.index(part).text}]"
                    group.run(primitives.mma(kind)(group, target.block(i, column), lefts(i, part), right, shared))
            if format.is_split:
                with group.unrolled("e", 4) as e:
                    group.line(f"{sums.element(i, j, 0, e)} += {target.element(i, 0, 0, e)};")


def _pairs(group: Group, stem: str, halves: list[str]) -> str:
    """An array with each instruction's two words."""
    names, array = [group.let("uint4", "words", half) for half in halves], group.fresh(stem)
    group.line(f"const uint2 {array}[] = {{{', '.join(f'{name}.lo, {name}.hi' for name in names)}}};")
    return array
