"""Softmax and its relatives. Before opset 13 a row is all the axes from `axis` on."""

from collections.abc import Callable

from engine.ir.tensor import Tensor, tabulate
from engine.ops.logarithm import log
from engine.ops.reductions import arg_extreme, greatest, summed
from engine.ops.registry import normal_axis, operator
from engine.ops.shapes import flatten


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [normal_axis(axis, x.rank)]
    weights = (x - greatest(x, axes)).call("exp")
    return weights * (1 / summed(weights, axes))


@operator("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    axes = [normal_axis(axis, x.rank)]
    shifted = x - greatest(x, axes)
    return shifted - log(summed(shifted.call("exp"), axes))


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    if x.shape[normal_axis(axis, x.rank)] == 0:
        return x
    best = arg_extreme("max", x, axis)
    return tabulate(x.shape, lambda index: best.broadcast_at(index).eq(index[axis]).cast(x.dtype.compute))


def _register_flattening(name: str, along_axis: Callable[..., Tensor]) -> None:
    @operator(name)
    def over_trailing_axes(x: Tensor, *, axis: int) -> Tensor:
        if normal_axis(axis, x.rank) == x.rank - 1:
            return along_axis(x, axis=axis)
        return along_axis(flatten(x, axis=axis), axis=1).reshape(x.shape)


_register_flattening("Softmax", softmax)
_register_flattening("LogSoftmax", log_softmax)
_register_flattening("Hardmax", hardmax)
