"""Operators whose output size depends on the data. Here are their rules and types; engine/flow/ computes them."""

from engine.dtypes import INT64
from engine.ir.guards import require, same
from engine.ir.index import Size, Symbol
from engine.ir.tensor import Input, Tensor
from engine.ops.operands import one_element
from engine.ops.registry import Moved, normal_axis, operator
from engine.ops.rules import replaced, require_choice, require_rank

SELECTING = frozenset({"NonZero", "Unique", "Compress", "NonMaxSuppression"})


def _found(*cause: Tensor | str | int | None) -> Size:
    """How many things are found: one symbol for one cause."""
    return Symbol(f"\0{[x.order if isinstance(x, Tensor) else x for x in cause]}")


def _selected(x: Tensor, axis: int | None, count: Size) -> Tensor:
    shape = (count,) if axis is None else replaced(x.shape, normal_axis(axis, x.rank), count)
    return Input(shape, x.dtype, "\0selected")


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return Input((x.rank, _found("non-zero", x)), INT64, "\0places")


@operator("Unique")
def unique(x: Tensor, *, axis: int | None, sorted: int) -> list[Tensor]:
    require_choice("sorted", sorted, (0, 1))
    count = _found("unique", x, axis)
    values = _selected(x, axis, count)
    sizes = {"\0firsts": count, "\0inverse": x.size if axis is None else x.shape[axis], "\0counts": count}
    return [values, *[Input((size,), INT64, name) for name, size in sizes.items()]]


@operator("Compress")
def compress(x: Moved, condition: Tensor, *, axis: int | None) -> Tensor:
    require_rank("condition", condition, 1)
    return _selected(x, axis, _found("non-zero", condition))


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None,
    iou_threshold: Tensor | None,
    score_threshold: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    require_choice("center_point_box", center_point_box, (0, 1))
    require(
        boxes.rank == scores.rank == 3 and all(map(same, boxes.shape, (scores.shape[0], scores.shape[2], 4))),
        f"boxes must be [batch, n, 4] and scores [batch, classes, n]: {list(boxes.shape)} and {list(scores.shape)}",
    )
    numbers = {"max_output_boxes_per_class": most, "iou_threshold": iou_threshold, "score_threshold": score_threshold}
    for name, number in numbers.items():
        if number is not None:
            one_element(name, number)
    return Input((_found("boxes", boxes, scores, *numbers.values()), 3), INT64, "\0boxes")
