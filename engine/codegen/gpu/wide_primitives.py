"""Hopper's `wgmma`: four warps multiply 64 rows by a whole tile of columns, in the background.

Each warp has 16 of the rows, and its sums lie as those of `mma` do, one block of 8 columns after another.
"""

from engine.codegen.gpu.formats import Format
from engine.codegen.gpu.primitives import DORMANT, WORD, Primitive, sum_operands, word_product
from engine.codegen.types import register_type

PUBLISH = Primitive("void publish_tiles(void)", '__asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");', "")
"""Lets `wgmma` see what this thread wrote to local memory, once a barrier has passed."""
BEGIN = Primitive(
    "void begin_products(void)", f'__asm__ volatile("\\n{DORMANT}wgmma.fence.sync.aligned;\\n" ::: "memory");', ""
)
COMMIT = Primitive(
    "void commit_products(void)",
    f'__asm__ volatile("\\n{DORMANT}wgmma.commit_group.sync.aligned;\\n" ::: "memory");',
    "",
)
HOLD = Primitive("void hold(uint4 a)", '__asm__ volatile("" :: "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w) : "memory");', "")
"""Makes the compiler finish an operand before the products begin."""


def settle(format: Format, count: int) -> Primitive:
    """Keeps the compiler from moving its own uses of `sums` past this point."""
    kind = register_type(format.sums)
    text = f'__asm__ volatile(""\n    : {sum_operands(format, count)} :: "memory");'
    return Primitive(f"void settle_{kind}_{count}({kind}* sums)", text, "")


def await_products(pending: int) -> Primitive:
    text = f'__asm__ volatile("\\n{DORMANT}wgmma.wait_group.sync.aligned {pending};\\n" ::: "memory");'
    return Primitive(f"void await_products_{pending}(void)", text, "")


def _descriptor(tile: str) -> str:
    """A tile's address, the 1024 bytes from each 8 rows to the next, and the 128-byte swizzle."""
    return f'"l"((ulong)(((uint)(ulong){tile} & 0x3ffff) / 16 + part * 2) | 0x4000004000010000UL)'


def wgmma(format: Format, columns: int, *, from_registers: bool) -> Primitive:
    """Multiplies one `part` of the four in a line. The product joins the sums if `adds`, or else replaces them."""
    name, count = format.name, columns // 2
    if from_registers:
        parameter, operand = "uint4 a", "{" + ", ".join(f"%{count + 2 + i}" for i in range(4)) + "}"
        inputs = '"r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w)'
        share = "vstore4(a, thread, exchange);\nbarrier(CLK_LOCAL_MEM_FENCE);"
        left = "exchange[(thread - lane % 4 + k % 4) * 4 + k / 4 * 2 + i / 2 % 2]"
    else:
        parameter, operand, inputs, share = "local const char* a", f"%{count + 2}", _descriptor("a"), ""
        left = "tile_word(a, thread / 32 % 4 * 16 + i / 2 % 2 * 8 + lane / 4, part * 8 + k)"
    as_they_are = {4: ", 1, 1", 2: ", 1, 1" + ", 0" * (1 if from_registers else 2), 1: ""}[format.storage.itemsize]
    kind = register_type(format.sums)
    registers = ", ".join(f"%{position}" for position in range(count))
    return Primitive(
        f"void wgmma_{name}_{columns}_{'registers' if from_registers else 'tile'}"
        f"({kind}* sums, {parameter}, local const char* b, int part, int adds, local uint* exchange)",
        f"""
__asm__ volatile("{{\\n.reg .pred adds;\\nsetp.ne.b32 adds, %{count}, 0;\\n"
    "{DORMANT}wgmma.mma_async.sync.aligned.m64n{columns}k{format.depth}.{format.types} "
    "{{{registers}}}, "
    "{operand}, %{count + 1}, adds{as_they_are};\\n}}"
    : {sum_operands(format, count)}
    : "r"(adds), {_descriptor("b")},
      {inputs});""",
        f"""
const int thread = get_local_id(0), lane = thread % 32;
{share}
for (int i = 0; i < {count}; i++) {{
    {kind} sum = adds ? sums[i] : 0;
    for (int k = 0; k < 8; k++)
        sum += word_product_{name}({left}, tile_word(b, i / 4 * 8 + lane % 4 * 2 + i % 2, part * 8 + k));
    sums[i] = sum;
}}
{"barrier(CLK_LOCAL_MEM_FENCE);" * from_registers}""",
        (WORD, word_product(format)),
    )
