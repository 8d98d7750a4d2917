"""float32 `exp`, `tanh` and `erf` for CPUs, where the runtimes' own are slow to run and to build.

The coefficients are minimax fits for relative error. Each comparison is written so that NaN passes through.
"""

from functools import reduce
from string import Template

from engine.codegen.types import vector
from engine.dtypes import FLOAT32
from engine.ir.scalar import Apply, Const, Scalar
from engine.plan import Target


def _horner(x: str, coefficients: list[float]) -> str:
    """Lowest degree first."""
    highest, *rest = (f"(float$n)({coefficient!r}f)" for coefficient in reversed(coefficients))
    return reduce(lambda text, coefficient: f"fma({text}, {x}, {coefficient})", rest, highest)


def _saturating(limit: float, numerator: list[float], denominator: list[float]) -> str:
    """An odd function that is 1 in float32 from `limit` on."""
    return f"""
    x = x > {limit}f ? (float$n)({limit}f) : x;
    x = x < -{limit}f ? (float$n)(-{limit}f) : x;
    const float$n square = x * x;
    const float$n above = {_horner("square", numerator)};
    const float$n below = {_horner("square", denominator)};
    float$n y = x * above / below;
    y = y > 1.0f ? (float$n)(1.0f) : y;
    return y < -1.0f ? (float$n)(-1.0f) : y;"""


_EXP_SERIES = [1.0, 1.0, 0.49999994, 0.166665211, 0.041668389, 0.00836873613, 0.00138145604]


def _exponential(lowest: float, bias: int, factor: int) -> str:
    """x = n ln 2 + r. Adding 1.5 * 2^23 rounds to n, and leaves n + `bias` in the low bits. y is `factor` * exp(r)."""
    rounder = f"{(3 << 22) + bias}.0f"
    return f"""
    x = x > 89.0f ? (float$n)(89.0f) : x;
    x = x < {lowest}f ? (float$n)({lowest}f) : x;
    const float$n shifted = fma(x, (float$n)(1.44269502f), (float$n)({rounder})), n = shifted - {rounder};
    const float$n r = fma(n, (float$n)(1.90465421e-9f), fma(n, (float$n)(-0.693147182f), x));
    const float$n y = {_horner("r", [factor * coefficient for coefficient in _EXP_SERIES])};"""


_BODIES = {
    # AVX-512 scales by 2^n in one instruction, if the runtime compiles for it. Otherwise 2^n is applied in two parts,
    # so that both ends of the range work.
    "exp": f"""{_exponential(-150.0, 254, 1)}
#if $avx512 && (defined(__AVX512F__) || !defined(__x86_64__))
    float16 times_power_of_two(float16, float16, float16, ushort, int) __asm__("llvm.x86.avx512.mask.scalef.ps.512");
    return times_power_of_two(y, n, y, 0xffff, 4);
#else
    const float$n coarse = x < 0.0f ? (float$n)(0x1p-96f) : (float$n)(0x1p96f);
    const float$n fine = as_float$n((as_uint$n(shifted) << 23) - as_uint$n(coarse));
    return y * fine * (x < -104.0f ? (float$n)(0.0f) : coarse);
#endif""",
    # The 1 hides the lower end of the range.
    "exp_plus_one": f"""{_exponential(-80.0, 126, 2)}
    return fma(y, as_float$n(as_uint$n(shifted) << 23), (float$n)(1.0f));""",
    "tanh": _saturating(
        9.02,
        [1.0, 0.133797184, 0.00349403429, 2.05834767e-05, 1.33190676e-08],
        [1.0, 0.467130333, 0.025871072, 0.000328309252, 7.76201716e-07],
    ),
    "erf": _saturating(
        3.92,
        [1.12837911, 0.190407291, 0.0527488366, 0.00376565359, 0.000284883776, 2.05008382e-06],
        [1.0, 0.502076805, 0.114109457, 0.0149692893, 0.00116254482, 3.80917372e-05],
    ),
}


def approximated(node: Apply) -> tuple[str, Scalar] | None:
    """Which of these functions `node` is, and of what."""
    if node.dtype is not FLOAT32:
        return None
    match node.op, node.arguments:
        case "add", (Const() as c, Apply("exp", _, (x,))) | (Apply("exp", _, (x,)), Const() as c) if c.value == 1:
            return "exp_plus_one", x
        case op, (x,) if op in _BODIES:
            return op, x
    return None


def approximation(op: str, width: int, target: Target) -> str:
    text = Template(f"float$n {op}_{width}(float$n x) {{{_BODIES[op]}\n}}")
    return text.substitute(n=vector("", width), avx512=int(width == 16 and "avx512f" in target.features))
