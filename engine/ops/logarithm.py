"""Log, which keeps the digits of a log-probability however the softmax before it is spelt."""

from engine.ir.rewrite import definition
from engine.ir.scalar import Apply, Load, Reduction, Scalar, where
from engine.ir.tensor import Reduce, Tensor, tabulate
from engine.ops.registry import operator


@operator("Log")
def log(x: Tensor) -> Tensor:
    """In a sum of exponentials, the terms that are exactly 1 would round away the others, so they are counted apart."""
    match definition(x[x.axes]):
        case Load(Reduce(shape, dtype, Reduction("add", axes, (term,))), index) as load if not load.guards:
            term = definition(term)
        case _:
            return x.call("log")
    if not (isinstance(term, Apply) and term.op == "exp"):
        return x.call("log")

    def summed(value: Scalar) -> Scalar:
        return Reduce(shape, dtype, Reduction("add", axes, (value,)))[index]

    ones, rest = summed(term.eq(1).cast(dtype)), summed(where(term.eq(1), 0, term))
    return tabulate(x.shape, lambda _: where(ones > 0, (rest + (ones - 1)).call("log1p"), rest.call("log")))
