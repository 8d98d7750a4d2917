"""NVIDIA's instructions as OpenCL functions. Each has a twin in portable C that gives the same result.

A *tile* is rows of one line each, in local memory. The 16-byte chunk `c` of row `r` lies at chunk `c ^ r % 8`, which
spreads a column over all banks. In a warp's *fragment* of 8 rows by one chunk, lane `l` holds word `l % 4` of
row `l / 4`.
"""

from dataclasses import dataclass

from engine.codegen.gpu.features import EMULATED
from engine.codegen.gpu.formats import Format
from engine.codegen.gpu.group import Group
from engine.codegen.types import register_type

DORMANT = "//sm_90a "
"""The driver's OpenCL compiler refuses `wgmma`, so it passes through as a comment that the runtime then wakes."""


@dataclass(frozen=True)
class Primitive:
    head: str
    ptx: str | None
    """None if it needs no special instruction."""
    twin: str
    needs: tuple["Primitive", ...] = ()
    """What the twin calls."""

    def define(self, group: Group) -> str:
        is_twin = EMULATED in group.target.features or self.ptx is None
        for other in self.needs if is_twin else ():
            other.define(group)
        body = "".join(f"    {line}\n" for line in (self.twin if is_twin else self.ptx or "").strip().splitlines())
        return group.helper(
            f"{self.head} {{\n{body}}}", "inline" if is_twin else "inline __attribute__((always_inline))"
        )

    def __call__(self, group: Group, *arguments: object) -> str:
        return f"{self.define(group)}({', '.join(map(str, arguments))})"


def copy(size: int) -> Primitive:
    """Starts a copy of `size` bytes, or of zeros."""
    return Primitive(
        f"void copy_{size}(local char* to, global const char* from, int wanted)",
        f"""
__asm__ volatile("cp.async.{"cg" if size == 16 else "ca"}.shared.global [%0], [%1], {size}, %2;"
    :: "r"((uint)(ulong)to), "l"(from), "r"(wanted ? {size} : 0) : "memory");""",
        f"for (int i = 0; i < {size // 4}; i++) ((local uint*)to)[i] = wanted ? ((global const uint*)from)[i] : 0;",
    )


COMMIT_COPIES = Primitive("void commit_copies(void)", '__asm__ volatile("cp.async.commit_group;" ::: "memory");', "")


def await_copies(pending: int) -> Primitive:
    """Waits for all but the last `pending` commits of this thread."""
    return Primitive(
        f"void await_copies_{pending}(void)", f'__asm__ volatile("cp.async.wait_group {pending};" ::: "memory");', ""
    )


WORD = Primitive(
    "uint tile_word(local const char* tile, int row, int word)",
    None,
    "return ((local const uint*)tile)[row * 32 + (word ^ (row & 7) * 4)];",
)


def _fragments(name: str, row: str, chunk: str, *, turned: bool = False) -> Primitive:
    """Four fragments, of which number `m` starts at `row` and `chunk`. Those of 16-bit elements can be transposed."""
    if turned:
        halves = [f"tile_word(tile, {row} + lane % 4 * 2 + {n}, (first + {chunk}) * 4 + lane / 8)" for n in range(2)]
        word = f"({halves[0]} >> lane / 4 % 2 * 16 & 0xffff)\n    | {halves[1]} >> lane / 4 % 2 * 16 << 16"
    else:
        word = f"tile_word(tile, {row} + lane / 4, (first + {chunk}) * 4 + lane % 4)"
    return Primitive(
        f"uint4 {name}(local const char* tile, int first)",
        f"""
const int lane = get_local_id(0) % 32, m = lane / 8;
const uint address = (uint)(ulong)tile + ({row} + lane % 8) * 128 + ((first + {chunk}) ^ lane % 8) * 16;
uint x, y, z, w;
__asm__ volatile("ldmatrix.sync.aligned.m8n8.x4{".trans" * turned}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
    : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
return (uint4)(x, y, z, w);""",
        f"""
const int lane = get_local_id(0) % 32;
uint words[4];
for (int m = 0; m < 4; m++) words[m] = {word};
return vload4(0, words);""",
        (WORD,),
    )


LEFT_FRAGMENTS = _fragments("left_fragments", "m % 2 * 8", "m / 2")
"""16 rows by two chunks: one instruction's left operand."""
RIGHT_FRAGMENTS = _fragments("right_fragments", "0", "m")
"""8 rows by four chunks: two instructions' right operands."""
TURNED_HALVES = _fragments("turned_halves", "m * 8", "0", turned=True)
"""The same from a tile whose rows are the depth: 32 rows by one chunk."""
_TURNED_WORDS = """
const int lane = get_local_id(0) % 32, row = lane % 4 * 2, word = first * 4 + lane / 4;
return (uint4)(tile_word(tile, row, word), tile_word(tile, row + 1, word),
    tile_word(tile, row + 8, word), tile_word(tile, row + 9, word));"""
TURNED_WORDS = Primitive("uint4 turned_words(local const char* tile, int first)", None, _TURNED_WORDS, (WORD,))
"""For float32, 16 rows by two chunks. The depth comes in the order in which lanes hold the columns of their sums."""


def pair(name: str) -> Primitive:
    """Two numbers, rounded to a 16-bit format, in one word."""
    twins = {
        "f16": "uint word;\nvstore_half2_rte((float2)(low, high), 0, (private half*)&word);\nreturn word;",
        "bf16": """
const uint2 bits = as_uint2((float2)(low, high));
const uint2 rounded = ((bits << 1) > 0xff000000u ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
return rounded.x | rounded.y << 16;""",
    }
    return Primitive(
        f"uint pair_{name}(float low, float high)",
        f'uint word;\n__asm__("cvt.rn.{name}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));\nreturn word;',
        twins[name],
    )


EXP = Primitive(
    "float quick_exp(float x)",
    'float y;\n__asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * M_LOG2E_F));\nreturn y;',
    "return exp2(x * M_LOG2E_F);",
)
"""For softmax weights, which matter only where `x` is near zero."""


def word_product(format: Format) -> Primitive:
    """What a tensor core makes of one word of each operand."""
    bodies = {
        "tf32": "return as_float(a & 0xffffe000u) * as_float(b & 0xffffe000u);",
        "bf16": "return as_float(a << 16) * as_float(b << 16) + as_float(a & 0xffff0000u) * as_float(b & 0xffff0000u);",
        "f16": "const float2 x = vload_half2(0, (private half*)&a) * vload_half2(0, (private half*)&b);\n"
        "return x.x + x.y;",
    }
    if not format.storage.is_float:
        a, b = ({"s8": "as_char4", "u8": "as_uchar4"}[name] for name in format.name.split("_"))
        bodies[format.name] = (
            f"const int4 x = convert_int4({a}(a)) * convert_int4({b}(b));\nreturn x.x + x.y + x.z + x.w;"
        )
    head = f"{register_type(format.sums)} word_product_{format.name}(uint a, uint b)"
    return Primitive(head, None, bodies[format.name])


def sum_operands(format: Format, count: int) -> str:
    """The elements of `sums`, as an `asm` statement's operands."""
    operands = [f'"+{"f" if format.storage.is_float else "r"}"(sums[{position}])' for position in range(count)]
    return ",\n      ".join(", ".join(operands[start : start + 6]) for start in range(0, count, 6))


def mma(format: Format) -> Primitive:
    """Adds to a warp's 16 by 8 sums. Lane `l` has columns `l % 4 * 2` and the next, of rows `l / 4` and 8 on."""
    name = format.name
    return Primitive(
        f"void mma_{name}({register_type(format.sums)}* sums, uint4 a, uint2 b, local uint* exchange)",
        f"""
__asm__ volatile("mma.sync.aligned.m16n8k{format.depth}.row.col.{format.types}.{format.types[:3]} "
    "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
    : {sum_operands(format, 4)}
    : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));""",
        f"""
const int thread = get_local_id(0), lane = thread % 32;
vstore8((uint8)(a, b, b), thread, exchange);
barrier(CLK_LOCAL_MEM_FENCE);
for (int i = 0; i < 4; i++) for (int k = 0; k < 8; k++) {{
    const int left = thread - lane % 4 + k % 4, right = thread - lane + (lane % 4 * 2 + i % 2) * 4 + k % 4;
    sums[i] += word_product_{name}(exchange[left * 8 + k / 4 * 2 + i / 2], exchange[right * 8 + 4 + k / 4]);
}}
barrier(CLK_LOCAL_MEM_FENCE);""",
        (word_product(format),),
    )
