"""Running totals along an axis, and TopK."""

from engine.dtypes import INT64
from engine.ir.algorithms import Scan, Sort
from engine.ir.functions import identity
from engine.ir.guards import require
from engine.ir.scalar import Scalar, where
from engine.ir.tensor import Indices, Tensor, tabulate
from engine.ops.registry import Ints, Sizes, normal_axis, operator
from engine.ops.rules import (
    replaced,
    single,
)


def scan(op: str, x: Tensor, axis: int, *, reverse: bool = False, exclusive: bool = False) -> Tensor:
    axis, dtype = normal_axis(axis, x.rank), x.dtype.compute
    if x.size == 0:
        return x
    totals = Scan(x.shape, dtype, (x.cast(dtype),), op, axis, reverse)

    def previous(index: Indices) -> Scalar:
        i = index[axis] + (1 if reverse else -1)
        return where(i < x.shape[axis] if reverse else i >= 0, totals[replaced(index, axis, i)], identity(op, dtype))

    return tabulate(x.shape, previous) if exclusive else totals


@operator("CumSum")
def cumulative_sum(x: Tensor, axis: Ints, *, exclusive: int, reverse: int) -> Tensor:
    return scan("add", x, single("axis", axis), reverse=bool(reverse), exclusive=bool(exclusive))


@operator("CumProd")
def cumulative_product(x: Tensor, axis: Ints, *, exclusive: int, reverse: int) -> Tensor:
    return scan("mul", x, single("axis", axis), reverse=bool(reverse), exclusive=bool(exclusive))


@operator("LogCumSumExp")
def log_cumulative_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return scan("logaddexp", x, axis)


@operator("TopK")
def top_k(x: Tensor, k: Sizes, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    """The results are always sorted, which `sorted=0` allows."""
    axis, count = normal_axis(axis, x.rank), k if isinstance(k, int) else single("k", k)
    message = f"k is {count}, and must be from 0 to {x.shape[axis]}, the size of axis {axis}"
    require(count >= 0, message)
    require(count <= x.shape[axis], message)
    shape = replaced(x.shape, axis, count)
    if 0 in shape:
        return tabulate(shape, lambda _: 0, x.dtype), tabulate(shape, lambda _: 0, INT64)
    order = Sort(shape, INT64, (x,), axis, bool(largest))
    values = x.reindex(shape, lambda index: replaced(index, axis, order[index].as_index(x.shape[axis], checked=False)))
    return values, order
