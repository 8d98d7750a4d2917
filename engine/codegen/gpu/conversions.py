"""float16 to and from float32 with NVIDIA's own conversions, which work on whole words in registers."""

from engine.codegen.types import vector

_ONE = {
    "decode": 'float y;\n    __asm__("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));',
    "encode": 'ushort y;\n    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));',
}
_DECODE_WORD = (
    '__asm__("{{.reg .b16 a, b; mov.b32 {{a, b}}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}}"\n'
    '        : "=f"(y[{low}]), "=f"(y[{high}]) : "r"({word}));'
)
_ENCODE_WORD = '__asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y[{number}]) : "f"(x.s{high:x}), "f"(x.s{low:x}));'


def conversion(direction: str, width: int) -> str:
    """The definition of a function that does `direction`, "decode" or "encode", to a vector."""
    floats, bits, count = vector("float", width), vector("ushort", width), width // 2
    result, parameter = (floats, bits) if direction == "decode" else (bits, floats)
    words = vector("uint", count)
    if width == 1:
        lines = [_ONE[direction], "return y;"]
    elif direction == "decode":
        names = [f"as_{words}(x)" + f".s{number:x}" * (count > 1) for number in range(count)]
        lines = [_DECODE_WORD.format(low=2 * n, high=2 * n + 1, word=word) for n, word in enumerate(names)]
        lines = [f"float y[{width}];", *lines, f"return ({floats})({_elements(width)});"]
    else:
        lines = [_ENCODE_WORD.format(number=n, low=2 * n, high=2 * n + 1) for n in range(count)]
        lines = [f"uint y[{count}];", *lines, f"return as_{bits}(({words})({_elements(count)}));"]
    return "\n    ".join([f"{result} {direction}_halves_{width}({parameter} x) {{", *lines]) + "\n}"


def _elements(count: int) -> str:
    return ", ".join(f"y[{position}]" for position in range(count))
