"""The scalar functions in OpenCL C, with the meanings that `engine.ir.functions` gives them.

What C leaves undefined or defines differently is first expanded into primitives, which are then spelt directly.
"""

from functools import reduce

from engine.codegen.types import register_type, signed
from engine.dtypes import BOOL, FLOAT32, INT32, UINT32, UINT64, DType
from engine.ir.scalar import Apply, Const, Scalar, const, where

_INFIX = {"add": "+", "sub": "-", "mul": "*", "divide": "/", "modulo": "%", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"shift_left": "<<", "shift_right": ">>"}
_WRAPPING = {"add", "sub", "mul", "shift_left"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def primitive(op: str, *arguments: Scalar, dtype: DType | None = None) -> Scalar:
    return Apply(op, dtype or arguments[0].dtype, arguments)


def multiply_add(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return a.call("fma", b, c) if a.dtype.is_float else a * b + c


def expand(node: Apply) -> Scalar:
    """`node` in terms of primitives, or itself if it is one."""
    dtype = node.dtype
    match node.op, node.arguments:
        case "cast", (x,):
            return _cast(x, node.type)
        case "min" | "max", (a, b):
            return _extreme(node.op, a, b)
        case "div" | "rem", (a, b) if dtype.is_float:
            return primitive("divide" if node.op == "div" else "fmod", a, b)
        case "div" | "rem", (a, b):
            return _divide(node.op, a, b)
        case "pow", (a, b):
            return _power(a, b) or node
        case "abs", (x,):
            return primitive("fabs", x) if dtype.is_float else where(x < 0, -x, x)
        case "neg", (x,) if dtype.is_integer:
            return 0 - x
        case "neg", (x,):
            # Intel's runtime miscompiles a `-x` that lives across a barrier.
            bits = UINT32 if dtype is FLOAT32 else UINT64
            return where(x.eq(0), x.bitcast(bits).call("xor", 1 << 8 * dtype.itemsize - 1).bitcast(dtype), 0 - x)
        case "floor" | "ceil" | "rint", (x,) if not dtype.is_float:
            return x
        case "shl" | "shr", (x, count):
            fits = (count >= 0) & (count < 8 * dtype.itemsize)
            if node.op == "shl":
                return where(fits, primitive("shift_left", x, count), 0)
            sign = where(x < 0, ~const(0, dtype), 0)
            return where(fits, primitive("shift_right", x, count), sign)
    return node


def _cast(x: Scalar, to: DType) -> Scalar:
    if to.widens_to:
        if to.is_integer and x.dtype.is_float:
            x = x.call("max", to.limits[0]).call("min", to.limits[1])
        return Apply("round", to, (x.cast(to.compute),))
    if to is BOOL:
        return x.ne(0)
    if x.dtype is BOOL:
        return where(x, const(1, to), 0)
    if x.dtype.is_float and to.is_integer:
        low, high = to.limits
        number = x if to.kind == "uint" and to.itemsize < 4 else where(x.eq(x), x, 0)
        if to.itemsize < 4:  # its limits are floats too
            above = where(number > low, number, low)
            return primitive("convert", primitive("convert", where(above < high, above, high), dtype=INT32), dtype=to)
        exact = primitive("convert", number, dtype=to)
        return where(x >= float(high), const(high, to), where(x <= float(low), const(low, to), exact))
    return primitive("convert", x, dtype=to)


def _extreme(op: str, a: Scalar, b: Scalar) -> Scalar:
    if a.dtype is BOOL:
        return a & b if op == "min" else a | b
    a, b = (b, a) if isinstance(a, Const) else (a, b)
    chosen = where(b < a if op == "min" else b > a, b, a)  # a NaN in `a` passes
    return where(b.ne(b), b, chosen) if a.dtype.is_float else chosen


def _divide(op: str, a: Scalar, b: Scalar) -> Scalar:
    """Dividing by 0, or the least integer by -1, would trap."""
    minus_one = b.eq(-1) if a.dtype.kind == "int" else const(False, BOOL)
    divisor = where(b.eq(0) | minus_one, 1, b)
    if op == "rem":
        return primitive("modulo", a, divisor)
    return where(b.eq(0), 0, where(minus_one, -a, primitive("divide", a, divisor)))


def _power(x: Scalar, exponent: Scalar) -> Scalar | None:
    if isinstance(exponent, Const) and exponent.value in (2, 3, 4):
        return reduce(lambda a, b: a * b, [x] * int(exponent.value))
    if x.dtype.is_float:
        is_root = isinstance(exponent, Const) and exponent.value == 0.5
        return where(x.eq(-float("inf")), float("inf"), abs(x.call("sqrt"))) if is_root else None
    result: Scalar = const(1, x.dtype)
    square = x
    for bit in range(8 * x.dtype.itemsize - (x.dtype.kind == "int")):
        result = where((exponent & (1 << bit)).ne(0), result * square, result)
        square = square * square
    return where((exponent < 0) & abs(x).ne(1), 0, result)


def spell(node: Apply, operands: list[str], width: int) -> str:
    """A primitive, applied to operands that all have `width` lanes."""
    op, dtype, name = node.op, node.dtype, register_type(node.dtype, width)
    if op in _COMPARISONS:
        test = f" {_COMPARISONS[op]} ".join(
            operands[::-1] if node.arguments[0].dtype is BOOL and width > 1 else operands
        )
        return test if width == 1 or node.arguments[0].dtype in (FLOAT32, BOOL) else f"convert_{name}({test})"
    if op == "where":
        mask, then, otherwise = operands
        if width > 1 and dtype is not BOOL and dtype.itemsize != 4:
            mask = f"convert_{signed(dtype.itemsize, width)}({mask})"
        return f"{mask} ? {then} : {otherwise}"
    if op in _WRAPPING and dtype.is_integer:
        # Signed overflow is undefined, and narrow scalars are promoted to int.
        if width == 1:
            unsigned = "u" + signed(max(dtype.itemsize, 4))
            return f"({name})(" + f" {_INFIX[op]} ".join(f"({unsigned}){x}" for x in operands) + ")"
        unsigned = "u" + signed(dtype.itemsize, width)
        return f"as_{name}(" + f" {_INFIX[op]} ".join(f"as_{unsigned}({x})" for x in operands) + ")"
    if op in _INFIX:
        return f" {_INFIX[op]} ".join(operands)
    if op == "not":
        return ("!" if dtype is BOOL and width == 1 else "~") + operands[0]
    function = {"convert": f"convert_{name}", "bitcast": f"as_{name}"}.get(op, op)
    return f"{function}({', '.join(operands)})"
