"""Products of bytes through AVX-512 VNNI, whose one instruction multiplies four pairs in each lane and adds them up."""

from dataclasses import replace
from functools import reduce
from string import Template

from engine.codegen.lanes import Register
from engine.codegen.phases import replaced
from engine.codegen.printer import Printer
from engine.dtypes import INT8, INT32, UINT8, DType
from engine.ir.index import Var, divide, stride
from engine.ir.scalar import Apply, Scalar, reduction, variables
from engine.passes.address import Fetch, Placement
from engine.passes.nest import Nest
from engine.passes.product import Product
from engine.plan import Target

# PoCL compiles for some x86, not always the one that it runs on, and takes assembly. Intel's runtime compiles for SPIR,
# where only LLVM's own name for the instruction gets through, and that has had this signature since LLVM 22.
_DOT_BYTES = Template("""\
int$n dot_bytes_$n(int$n total, int$n a, int$n b) {
#if defined(__AVX512VL__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
#elif !defined(__x86_64__) && __clang_major__ >= 22
    typedef char bytes __attribute__((vector_size($bytes)));
    int$n vpdpbusd_$n(int$n, bytes, bytes) __asm__("llvm.x86.avx512.vpdpbusd.$bits");
    total = vpdpbusd_$n(total, (bytes)a, (bytes)b);
#else
    for (int shift = 0; shift < 32; shift += 8)
        total += (a >> shift & 255) * (b << (24 - shift) >> 24);
#endif
    return total;
}""")


def _bytes_of(factor: Scalar, dtype: DType) -> Fetch | None:
    match factor:
        case Apply("cast", _, (Fetch() as fetch,)) if fetch.memory.dtype is dtype and not fetch.children:
            return fetch
    return None


def in_words(nest: Nest, product: Product, target: Target) -> Nest | None:
    """The nest with each factor as words of four bytes, if the left one has them side by side."""
    left, right = _bytes_of(product.left, UINT8), _bytes_of(product.right, INT8)
    if "avx512_vnni" not in target.features or product.reduction.op != "dot" or not left or not right or left.guards:
        return None
    along = next((var for var in product.depth if stride(left.offset, var) == 1), None)
    if along is None or along.extent % 4 != 0 or along.extent == 4:
        return None
    word = Var(along.name, along.extent // 4)
    offset, misaligned = divide(Placement({along: word * 4}).index(left.offset), 4)
    if misaligned != 0:
        return None
    parts = [Placement({along: word * 4 + n})(right).cast(UINT8).cast(INT32).call("shl", 8 * n) for n in range(4)]
    factors = (left.memory.seen_as(INT32).at(offset), reduce(lambda a, b: a | b, parts))
    axes = variables(*[word if var is along else var for var in product.depth])
    return replace(nest, stores=tuple(replaced(nest.stores, {product.reduction: reduction("dot", axes, factors)})))


def accumulate_bytes(printer: Printer, total: Register, unsigned: Scalar, signed: Scalar) -> None:
    function = printer.helper(_DOT_BYTES.substitute(n=total.width, bytes=4 * total.width, bits=32 * total.width))
    a, b = (printer.value(factor, total.width).text for factor in (unsigned, signed))
    printer.line(f"{total.text} = {function}({total.text}, {a}, {b});")
