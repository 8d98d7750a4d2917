"""How element types are spelt in OpenCL C, in registers and in memory.

A boolean in a register is what C's comparisons give: an `int` of 0 or 1, or in a vector of 0 or -1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from string import Template

from engine.dtypes import BOOL, FLOAT32, DType
from engine.ir.scalar import Const

INDEX = "index_t"
"""Stands for `int` or `long` until a whole routine has been written and its largest index is known."""

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def vector(name: str, width: int) -> str:
    return name if width == 1 else f"{name}{width}"


def signed(itemsize: int, width: int = 1) -> str:
    return vector(_INTEGERS[itemsize], width)


def register_type(dtype: DType, width: int = 1) -> str:
    dtype = dtype.compute
    if dtype.is_float:
        return vector("float" if dtype is FLOAT32 else "double", width)
    return vector("int", width) if dtype is BOOL else "u" * (dtype.kind == "uint") + signed(dtype.itemsize, width)


def memory_type(dtype: DType, width: int = 1) -> str:
    is_coded = dtype.name in CODECS or dtype.is_narrow
    return "u" + signed(dtype.itemsize, width) if is_coded else register_type(dtype, width)


def literal(node: Const) -> str:
    value, name = node.value.item(), register_type(node.dtype)
    if node.dtype is BOOL:
        return str(int(value))
    if node.dtype.is_integer:
        suffix = "UL" if value >= 1 << 63 else ""
        return "LONG_MIN" if value == -(1 << 63) else f"({name}){value}{suffix}"
    if math.isfinite(value):
        text = str(node.value[()]) + "f" * (node.dtype is FLOAT32)
        return f"({text})" if text.startswith("-") else text
    return f"({name}){'NAN' if math.isnan(value) else 'INFINITY' if value > 0 else '-INFINITY'}"


@dataclass(frozen=True)
class Codec:
    """The bodies of two functions of `x`, between a type's bits and its value. `$n` is the vector width, or nothing."""

    decode: str
    encode: str

    def functions(self, dtype: DType, width: int) -> Mapping[str, str]:
        bits, value = memory_type(dtype, width), register_type(dtype, width)
        n = vector("", width)
        return {
            "decode": f"{value} decode_{dtype}_{width}({bits} x) {{ {Template(self.decode).substitute(n=n)} }}",
            "encode": f"{bits} encode_{dtype}_{width}({value} x) {{ {Template(self.encode).substitute(n=n)} }}",
        }


CODECS = {
    "bool": Codec("return convert_int$n(x) != 0;", "return convert_uchar$n(x & 1);"),
    "float16": Codec(
        "return vload_half$n(0, (private half*)&x);",
        "ushort$n bits; vstore_half${n}_rte(x, 0, (private half*)&bits); return bits;",
    ),
    "bfloat16": Codec(
        "return as_float$n(convert_uint$n(x) << 16);",
        "uint$n bits = as_uint$n(x);"
        " return convert_ushort$n((x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);",
    ),
}
