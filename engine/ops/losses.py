"""Classification losses."""

from engine.dtypes import INT64
from engine.ir.guards import require
from engine.ir.index import Index
from engine.ir.scalar import Scalar, scalar, where
from engine.ir.tensor import Indices, Tensor, tabulate
from engine.ops.registry import operator
from engine.ops.rules import replaced, require_choice, require_min_rank, require_shape
from engine.ops.softmax import log_softmax


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None, *, ignore_index: int | None, reduction: str
) -> Tensor:
    require_min_rank("input", x, 2)
    require_shape("target", target, replaced(x.shape, 1))
    classes = x.shape[1]
    require(classes > 0, f"input is {list(x.shape)}, which has no classes")
    weights = tabulate([classes], lambda _: 1, x.dtype) if weight is None else weight
    require_shape("weight", weights, [classes])

    def ignored(index: Indices) -> Scalar:
        return scalar(False) if ignore_index is None else target[index].cast(INT64).eq(ignore_index)

    def label(index: Indices) -> Index:
        return where(ignored(index), 0, target[index]).as_index(classes, checked=True)

    shares = tabulate(target.shape, lambda index: where(ignored(index), 0, weights[label(index)]))
    losses = tabulate(target.shape, lambda i: where(ignored(i), 0, -x[i[0], label(i), *i[1:]] * shares[i]))
    if require_choice("reduction", reduction, ("none", "sum", "mean")) == "none":
        return losses
    loss, share = (values.reduce("add", range(target.rank), keepdims=False) for values in (losses, shares))
    return loss if reduction == "sum" else loss / share


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor, labels: Tensor, weights: Tensor | None, *, ignore_index: int | None, reduction: str
) -> tuple[Tensor, Tensor]:
    require_min_rank("scores", scores, 2)
    logs = log_softmax(scores, axis=1)
    return negative_log_likelihood(logs, labels, weights, ignore_index=ignore_index, reduction=reduction), logs
