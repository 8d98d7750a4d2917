"""Normalizations. A variance is the mean square of centred values, so a large mean costs no accuracy."""

from collections.abc import Sequence

from engine.dtypes import DType
from engine.errors import UnsupportedOperator
from engine.ir.guards import require, same
from engine.ir.scalar import Scalar
from engine.ir.tensor import Indices, Tensor, fold
from engine.ops.operands import broadcast_to, per_channel
from engine.ops.reductions import l1_norm, l2_norm, mean
from engine.ops.registry import normal_axes, normal_axis, operator
from engine.ops.rules import replaced, require_choice, require_min_rank, require_shape, require_sizes


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    centre = mean(x, axes)
    centred = x - centre
    return centre, mean(centred * centred, axes)


def inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / (variance + epsilon).call("sqrt")


def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centre, variance = moments(x, axes)
    return (x - centre) * inverse_root(variance, epsilon)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float, stash_type: DType, outputs: int
) -> list[Tensor]:
    centre, variance = moments(x, range(normal_axis(axis, x.rank), x.rank))
    factor = inverse_root(variance, epsilon)
    y = (x - centre) * factor * broadcast_to("Scale", scale, x.shape)
    y = y if bias is None else y + broadcast_to("B", bias, x.shape)
    return [y, *[statistic.cast(stash_type) for statistic in (centre, factor)[: outputs - 1]]]


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    y = x * inverse_root(mean(x * x, range(normal_axis(axis, x.rank), x.rank)), epsilon)
    return y.cast(scale.dtype.compute) * broadcast_to("scale", scale, x.shape)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    require_min_rank("input", x, 3)
    return standardized(x, range(2, x.rank), epsilon) * per_channel("scale", scale, x) + per_channel("B", bias, x)


def _grouped(x: Tensor, groups: int) -> Tensor:
    require_min_rank("X", x, 2)
    require_sizes("num_groups", [groups], 1)
    require(same(x.shape[1] % groups, 0), f"{x.shape[1]} channels don't divide into {groups} groups")
    return x.reshape(replaced(x.shape, 1, groups, x.shape[1] // groups))


@operator("GroupNormalization")
def group_norm_scaled_by_group(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int) -> Tensor:
    return instance_norm(_grouped(x, num_groups), scale, bias, epsilon=epsilon).reshape(x.shape)


@operator("GroupNormalization", since=21)
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int) -> Tensor:
    y = standardized(_grouped(x, num_groups), range(2, x.rank + 1), epsilon).reshape(x.shape)
    return y * per_channel("scale", scale, x) + per_channel("bias", bias, x)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> Tensor:
    if training_mode or outputs > 1:
        raise UnsupportedOperator("is in training mode, which is not supported")
    require_min_rank("X", x, 1)
    channels = x if x.rank > 1 else x.reshape([x.size, 1])

    def parameter(name: str, values: Tensor) -> Tensor:
        if spatial:
            return per_channel(name, values, channels).cast(x.dtype.compute)
        require_shape(name, values, x.shape[1:])
        return values

    factor = parameter("scale", scale) * inverse_root(parameter("var", variance), epsilon)
    return (x - parameter("mean", centre)) * factor + parameter("B", bias)


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    centre, variance = moments(x, normal_axes(axes or range(x.rank), x.rank))
    return (x - centre) * (1 / (variance.call("sqrt") + epsilon))


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    norm = (l1_norm if require_choice("p", p, (1, 2)) == 1 else l2_norm)(x, [normal_axis(axis, x.rank)])
    return norm.eq(0).where(0, x / norm)


@operator("LRN")
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    require_min_rank("X", x, 2)
    require_sizes("size", [size], 1)

    def square(index: Indices, inner: Indices) -> Scalar:
        value = x[replaced(index, 1, index[1] + inner[0] - (size - 1) // 2)]
        return value * value

    return x * (bias + alpha / size * fold("add", x.shape, [size], square)).call("pow", -beta)
