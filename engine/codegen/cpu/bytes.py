"""Quantized products, in which each lane multiplies a word's worth of factors and adds them up.

AVX-512 VNNI takes four bytes a word. Other processors take two 16-bit numbers, and widen the weights as they load.
"""

from dataclasses import replace
from functools import reduce
from operator import or_
from string import Template

from engine.codegen.lanes import Register
from engine.codegen.phases import replaced
from engine.codegen.printer import Printer
from engine.dtypes import INT8, INT16, INT32, UINT8, DType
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

# Intel's runtime has no built-in function for `pmaddwd`, and finds it in the second form, where PoCL doesn't.
_DOT_PAIRS = Template("""\
int$n dot_pairs_$n(int$n total, int$n a, short$n b) {
    typedef char chars __attribute__((ext_vector_type($twice)));
    typedef short shorts __attribute__((ext_vector_type($twice)));
    typedef int ints __attribute__((ext_vector_type($twice)));
    const shorts codes = __builtin_astype(a, shorts);
    const shorts weights = __builtin_convertvector(__builtin_astype(b, chars), shorts);
#if $bits <= 256 ? defined(__AVX2__) : defined(__AVX512BW__)
    return total + __builtin_astype(__builtin_ia32_pmaddwd$bits(codes, weights), int$n);
#else
    const ints products = __builtin_convertvector(codes, ints) * __builtin_convertvector(weights, ints);
    return total + (products.even + products.odd);
#endif
}""")


def _bytes_of(factor: Scalar, dtype: DType) -> Fetch | None:
    match factor:
        case Apply("cast", _, (Fetch() as fetch,)) if fetch.memory.dtype is dtype and not fetch.children:
            return fetch
    return None


def in_words(nest: Nest, product: Product, width: int, target: Target) -> Nest | None:
    """The nest with each factor in words, if the left one has its parts side by side."""
    has_vnni = "avx512_vnni" in target.features
    left, right = _bytes_of(product.left, UINT8 if has_vnni else INT16), _bytes_of(product.right, INT8)
    fits = width >= 4 and "clang" in target.features
    if not fits or product.reduction.op != "dot" or not left or not right or left.guards:
        return None
    count, packed = (4, INT32) if has_vnni else (2, INT16)
    along = next((var for var in product.depth if stride(left.offset, var) == 1), None)
    if along is None or along.extent % count != 0 or along.extent == count:
        return None
    word = Var(along.name, along.extent // count)
    offset, misaligned = divide(Placement({along: word * count}).index(left.offset), count)
    if misaligned != 0:
        return None
    parts = [Placement({along: word * count + n})(right).cast(UINT8).cast(packed) for n in range(count)]
    weights = reduce(or_, [part.call("shl", 8 * n) for n, part in enumerate(parts)])
    axes = variables(*[word if var is along else var for var in product.depth])
    in_place = reduction("dot", axes, (left.memory.seen_as(INT32).at(offset), weights.cast(INT32)))
    return replace(nest, stores=tuple(replaced(nest.stores, {product.reduction: in_place})))


def packed_part(weights: Scalar) -> Scalar:
    """A word of weights, without the cast that gives it the type of the sum."""
    return weights.operands[0] if isinstance(weights, Apply) and weights.op == "cast" else weights


def accumulate_words(printer: Printer, total: Register, codes: Scalar, weights: Scalar) -> None:
    n = total.width
    template = _DOT_BYTES if weights.dtype is INT32 else _DOT_PAIRS
    function = printer.helper(template.substitute(n=n, twice=2 * n, bytes=4 * n, bits=32 * n))
    a, b = (printer.value(factor, n).text for factor in (codes, weights))
    printer.line(f"{total.text} = {function}({total.text}, {a}, {b});")
